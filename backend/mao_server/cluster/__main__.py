"""Prints the directory of the PostgreSQL binaries, installing them if needed."""

from mao_server.cluster.binaries import find_binaries

print(find_binaries())

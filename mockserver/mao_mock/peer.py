"""Identifies the operating system user at the other end of a loopback TCP connection."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_LOOPBACK_HEX = f"{int.from_bytes(socket.inet_aton('127.0.0.1'), sys.byteorder):08X}"


def is_own_connection(client_port: int, server_port: int) -> bool:
    """Return whether this process's user owns the client's end of the connection."""
    if sys.platform == "linux":
        return is_listed_in_proc(client_port, server_port)
    return is_listed_by_lsof(client_port, server_port)


def is_listed_in_proc(client_port: int, server_port: int) -> bool:
    # A client on an IPv6 socket, such as Java's, has an IPv4-mapped address with the same suffix.
    local, remote = (f"{_LOOPBACK_HEX}:{port:04X}" for port in (client_port, server_port))
    for row in _read_socket_rows():
        if local in row:
            _, row_local, row_remote, _, _, _, _, uid, _, inode, *_ = row.split()
            # A closed socket has no inode, and is listed with uid 0.
            if row_local.endswith(local) and row_remote.endswith(remote) and inode != "0":
                return int(uid) == os.geteuid()
    return False


def _read_socket_rows() -> Iterator[str]:
    # Three passes, because the kernel may skip a row when other sockets close during a read.
    for path in sorted(Path("/proc/net").glob("tcp*")) * 3:
        with path.open() as table:
            yield from table


def is_listed_by_lsof(client_port: int, server_port: int) -> bool:
    command = ["lsof", "-nP", "-Fn", "-a", f"-u{os.geteuid()}", f"-iTCP:{client_port}"]
    names = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    return f"n127.0.0.1:{client_port}->127.0.0.1:{server_port}" in names

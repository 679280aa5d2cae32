"""The server that `mao-agent` starts for one user when none is configured."""

"""Recording and replay of a real server's traffic."""

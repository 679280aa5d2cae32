"""The commands of `mao-agent`."""

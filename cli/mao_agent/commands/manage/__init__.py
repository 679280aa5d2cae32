"""`mao-agent session …` and `mao-agent search`."""

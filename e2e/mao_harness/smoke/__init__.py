"""`mao-e2e smoke`: the scenarios that check a deployed server."""

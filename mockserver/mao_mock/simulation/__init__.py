"""A stateful server that plays a scenario."""

"""Reads the histories of other agents, and uploads them as sessions."""

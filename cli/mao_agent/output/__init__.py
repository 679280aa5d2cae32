"""Renders sessions and their events as terminal text."""

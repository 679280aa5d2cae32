"""Panels are state objects without I/O: they handle keys and render rows."""

"""The session server."""

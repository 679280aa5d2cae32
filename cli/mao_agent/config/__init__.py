"""Command-line options, persisted state and the client's file paths."""

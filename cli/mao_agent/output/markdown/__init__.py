"""Streaming Markdown rendering. Each row is emitted once, at a cost independent of its offset."""

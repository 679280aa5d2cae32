"""Drives the real client through a pseudo-terminal; docs/harness.md is the guide."""

"""The `/history` pager."""

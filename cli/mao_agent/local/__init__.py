"""File and shell tools on the user's machine, and their approval rules.

Call flow: `executor` (deduplication) → `toolbox` (path resolution and approval) → `shell`,
or a `worker` process for `reading`, `file_edits` and `search`.
"""

"""The file changes of each round, and their three-way rewind, redo and merge.

`recording` brackets each writing tool call with a `scan`. `restore` plans and journals an
operation, and `apply` writes it. `store` holds the records, and `git` the file contents.
"""

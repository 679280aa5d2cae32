"""A black-box benchmark of this project, alone or in turn with Mao. See docs/performance.md."""

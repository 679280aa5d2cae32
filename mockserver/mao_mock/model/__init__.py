"""A scripted model with three APIs, for the demo, tests and benchmarks."""

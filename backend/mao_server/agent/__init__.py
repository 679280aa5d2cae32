"""The provider-neutral agent loop. It receives its provider and runtime as arguments."""

"""Isolates a test from the environment variables of the shell that runs it."""

import os


def isolate_environment(monkeypatch, data_directory):
    """Hide the caller's server, token, models, language and data directory."""
    for name in list(os.environ):
        if name.startswith(("MAO_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MAO_LANG", "en")
    monkeypatch.setenv("MAO_DATA_DIR", str(data_directory))

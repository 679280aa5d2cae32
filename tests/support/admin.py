"""Runs `mao-server` commands as subprocesses."""

import os
import subprocess
import sys


def run_mao_server(*arguments, stdin=b"", **env):
    """Return the CompletedProcess. The environment contains only PATH and `env`."""
    result = subprocess.run(
        [sys.executable, "-m", "mao_server", *map(str, arguments)],
        env={"PATH": os.environ["PATH"], **{name: str(value) for name, value in env.items()}},
        input=stdin,
        capture_output=True,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run_successful_command(database_url, *arguments, stdin=b""):
    result = run_mao_server(*arguments, stdin=stdin, MAO_DATABASE_URL=database_url)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_failing_command(database_url, *arguments, stdin=b""):
    result = run_mao_server(*arguments, stdin=stdin, MAO_DATABASE_URL=database_url)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr

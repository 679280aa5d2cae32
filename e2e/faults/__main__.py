"""Mutation tests: inject each bug of bugs.toml into a copy of the client and run its scenario.

A bug is caught only if the scenario fails with the expected message, and passes without the bug.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_scenarios(names, copy_directory):
    """Run scenarios `names` on the mock. `copy_directory` holds the client and failure reports."""
    selection = f"({' or '.join(names)}) and mock"
    command = [sys.executable, "-m", "pytest", "e2e/scenarios", "-q", "--tb=line", "-k", selection]
    env = os.environ | {
        "PYTHONPATH": str(copy_directory),
        "MAO_E2E_REPORTS": str(copy_directory / "reports"),
    }
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def check_bug_detected(bug, copy_directory):
    """Return None if the scenario catches `bug`, otherwise an error message."""
    path = copy_directory / "mao_agent" / bug["file"]
    source = path.read_text()
    if source.count(bug["old"]) != 1:
        return f"{bug['file']} no longer has exactly one {bug['old']!r}; update bugs.toml"
    path.write_text(source.replace(bug["old"], bug["new"]))
    try:
        result = run_scenarios([bug["caught_by"]], copy_directory)
    finally:
        path.write_text(source)
    is_caught = result.returncode == 1 and f"Error: {bug['with']}" in result.stdout
    return None if is_caught else result.stdout


def main():
    bugs = tomllib.loads(Path(__file__).with_name("bugs.toml").read_text())
    missed_count = 0
    with tempfile.TemporaryDirectory() as directory:
        copy_directory = Path(directory)
        shutil.copytree(ROOT / "cli" / "mao_agent", copy_directory / "mao_agent")
        baseline = run_scenarios({bug["caught_by"] for bug in bugs.values()}, copy_directory)
        if baseline.returncode:
            sys.exit(f"{baseline.stdout}\nThe scenarios fail with no bug injected.")
        for name, bug in bugs.items():
            if error := check_bug_detected(bug, copy_directory):
                missed_count += 1
                print(f"{name:<28}NOT CAUGHT by {bug['caught_by']}\n{error}", flush=True)
            else:
                print(f"{name:<28}caught by {bug['caught_by']}: {bug['with']}", flush=True)
    print(f"{len(bugs) - missed_count} of {len(bugs)} injected bugs were caught.")
    sys.exit(1 if missed_count else 0)


if __name__ == "__main__":
    main()

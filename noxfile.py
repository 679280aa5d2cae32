"""The project's checks. Bare `nox` runs lint, types, tests and e2e; `nox -l` lists the rest."""

import os
from pathlib import Path

import nox

# All sessions share the checkout's .venv: one installation instead of one for each.
nox.options.default_venv_backend = "none"
PROGRAMS = Path(__file__).resolve().parent / ".venv" / "bin"
# The plugins that other libraries bring along take longer to load than the smoke tests to run.
FEW_PLUGINS = {"PYTEST_ADDOPTS": "--disable-plugin-autoload -p asyncio -p timeout -p xdist"}


def run(session: nox.Session, program: str, *arguments: str) -> None:
    session.run("scripts/prepare", "dev", log=False)
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    session.run(PROGRAMS / program, *arguments, env={"PATH": path})


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the import rules."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "lint-imports", "--no-cache")


@nox.session
def types(session: nox.Session) -> None:
    """Check the five packages with strict mypy."""
    run(session, "mypy", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the unit, database and contract tests. Arguments after `--` go to pytest."""
    run(session, "pytest", "--numprocesses=auto", "--maxprocesses=8", *session.posargs)


@nox.session
def e2e(session: nox.Session) -> None:
    """Drive the real client through a terminal. Arguments after `--` go to pytest.

    `-- smoke --url URL --token-env VAR` runs the smoke scenarios against a deployed server.
    """
    if session.posargs[:1] == ["smoke"]:
        run(session, "mao-e2e", *session.posargs)
        return
    session.env.update(FEW_PLUGINS)
    options = ["--numprocesses=auto", "--maxprocesses=8", "--junitxml=build/e2e/junit.xml"]
    run(session, "pytest", *options, "-o", "testpaths=e2e", *session.posargs)


@nox.session(name="e2e-record", default=False)
def e2e_record(session: nox.Session) -> None:
    """Record the cassettes again, off the real server. `-- -k NAME` records only some."""
    session.env.update(FEW_PLUGINS)
    run(session, "pytest", "e2e/scenarios", "-m", "cassette", "--mao-record", *session.posargs)


@nox.session(name="e2e-faults", default=False)
def e2e_faults(session: nox.Session) -> None:
    """Plant bugs in a copy of the client, and show the scenario that catches each."""
    session.env.update(FEW_PLUGINS)
    run(session, "python", "-m", "e2e.faults")


@nox.session(default=False)
def screenshot(session: nox.Session) -> None:
    """Draw docs/screenshot.svg from a run of the demo."""
    run(session, "python", "-m", "e2e.screenshot", "docs/screenshot.svg")


@nox.session(default=False)
def deploy(session: nox.Session) -> None:
    """Check nginx, PgBouncer, failover and an 18-to-15 restore. `-- -s --failovers 20`."""
    run(session, "pytest", "tests/deploy", "-o", "python_files=check_*.py", *session.posargs)


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Kill nodes and the database under load, then check that nothing was lost. `-- --help`."""
    run(session, "python", "-m", "e2e.chaos", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure speed and memory, alone or in turn with Mao. `-- --help`."""
    run(session, "python", "-m", "e2e.bench", *session.posargs)


@nox.session(default=False)
def compat(session: nox.Session) -> None:
    """Run each client against the other's server. Takes the same --mao-* options as bench."""
    run(session, "pytest", "e2e/compat", "-o", "python_files=check_*.py", *session.posargs)


@nox.session(default=False)
def messages(session: nox.Session) -> None:
    """Compile the Chinese catalogue."""
    path = "cli/mao_agent/output/locale/zh"
    run(
        session,
        "python",
        "-c",
        f"import polib; polib.pofile('{path}.po').save_as_mofile('{path}.mo')",
    )


@nox.session(default=False)
def pins(session: nox.Session) -> None:
    """Write constraints.txt again. `-- --upgrade` moves to the newest versions."""
    options = ["--universal", "--python-version=3.15", "--no-header", "--no-annotate", "--quiet"]
    sources = ["pyproject.toml", "--all-extras", "--group=dev", "--output-file=constraints.txt"]
    run(session, "uv", "pip", "compile", *options, *sources, *session.posargs)

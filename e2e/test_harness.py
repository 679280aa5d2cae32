"""Tests of the harness: isolation, the pty, failure reports and process cleanup."""

import json
import os
import signal
import socket
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import psutil
import pytest

from mao_harness.replay import run_replay
from tests.support.processes import is_alive

ROOT = Path(__file__).parents[1]
FAILING_TEST = """
def test_fails(sandbox, serve):
    serve()
    sandbox.data.mkdir()
    (sandbox.data / "server.log").write_text("a log line")
    terminal = sandbox.launch()
    terminal.wait_status("ready")
    terminal.submit("hello")
    terminal.wait_for("You said: hello")
    assert "goodbye" in terminal.text
"""
HANGING_TEST = """
import re, signal, sys, time

signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit SIG_IGN

DAEMON = '''
import subprocess, signal
print("pid", subprocess.Popen(["sleep", "600"], start_new_session=True).pid, ".")
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.pause()
'''

def test_hangs(sandbox):
    terminal = sandbox.launch("-c", DAEMON, program=sys.executable)
    daemon = terminal.wait_for(re.compile(r"pid (\\d+) "))[1]
    print("started", terminal.child.pid, daemon, flush=True)
    while True:  # pause() would miss a signal that is delivered to the reader thread
        time.sleep(0.05)
"""


def prepare_pytest_command(directory, source):
    """Write `source` to `directory` and return the pytest command that runs it."""
    (directory / "test_inner.py").write_text(source)
    options = ["-p", "mao_harness.plugin", "--rootdir", directory, "--basetemp", directory / "tmp"]
    return [sys.executable, "-m", "pytest", "-sq", *options, directory / "test_inner.py"]


@pytest.fixture
def inherited_listener(monkeypatch):
    """A loopback listener that every URL in the test process's environment points to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for name in "MAO_BASE_URL", "MAO_AGENT_BASE_URL", "OPENAI_BASE_URL", "http_proxy":
            monkeypatch.setenv(name, url)
        monkeypatch.setenv("MAO_DATABASE_URL", url.replace("http", "postgresql"))
        monkeypatch.setenv("MAO_TOKEN", "production-token")
        monkeypatch.setenv("MAO_MODEL", "production-model")
        yield listener


def test_sandbox_does_not_inherit_server_urls(inherited_listener, sandbox):
    # No server is configured here, so an inherited one would be used.
    result = sandbox.run("ls", "--output-format", "json")
    assert (result.returncode, json.loads(result.stdout)) == (0, [])
    assert "production" not in sandbox.run(program="env").stdout
    inherited_listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        inherited_listener.accept()

    # Control: a client that is given those variables does connect.
    sandbox.launch("ls", env={name: os.environ[name] for name in ("MAO_BASE_URL", "MAO_TOKEN")})
    inherited_listener.settimeout(60)
    inherited_listener.accept()[0].close()


def test_child_has_controlling_terminal_without_forkpty(sandbox):
    sandbox.launch(program="cat")  # starts a reader thread
    script = "trap 'echo SIGWINCH' WINCH; stty size </dev/tty; pwd -P; while sleep 0.1; do :; done"
    with warnings.catch_warnings(record=True, action="always") as caught:
        terminal = sandbox.launch("-c", script, program="/bin/sh", columns=300, rows=17)
    assert not caught
    terminal.wait_for(f"17 300\n{sandbox.workspace.resolve()}")
    terminal.resize(200, 20)
    terminal.wait_for("SIGWINCH")  # sent only to the foreground process group


def test_leaving_the_alternate_screen_restores_the_primary_screen(sandbox):
    script = r"printf 'one\ntw\033[?1049h'; seq 40; read _; printf '\033[?1049lo'"
    terminal = sandbox.launch("-c", script, program="/bin/sh", rows=10)
    terminal.wait_for("40")
    assert "one" not in terminal.text
    terminal.press("enter")
    assert terminal.wait_exit() == 0
    assert terminal.text == "one\ntwo"


def test_failure_report_contains_screen_journal_logs_and_recording(tmp_path):
    process = subprocess.run(
        prepare_pytest_command(tmp_path, FAILING_TEST), cwd=ROOT, capture_output=True, text=True
    )
    [report_directory] = (tmp_path / "build" / "e2e").iterdir()
    assert process.returncode == 1
    assert str(report_directory) in process.stdout
    assert "You said: hello" in (report_directory / "screen-1.txt").read_text()
    assert '"type":"send_message"' in (report_directory / "journal.txt").read_text()
    assert (report_directory / "server.log").read_text() == "a log line"
    header, *events = map(
        json.loads, (report_directory / "terminal-1.cast").read_text().splitlines()
    )
    assert header == {"version": 2, "width": 100, "height": 30}
    assert ["i", "hello"] in [event[1:] for event in events]


@pytest.mark.parametrize("wait", ["terminal", "pipes", "journal"])
def test_replay_mismatch_fails_the_wait_in_progress(sandbox, wait):
    # The program outlives its unexpected request, so only the mismatch can end the wait.
    script = (
        "import os, time, urllib.request as r\n"
        "try: r.urlopen(os.environ['MAO_BASE_URL'] + '/api/v1/sessions?by=other')\n"
        "finally: time.sleep(600)"
    )
    with run_replay(sandbox, ROOT / "e2e/cassettes/s2_switch_by_id.jsonl") as mock:
        launch = partial(sandbox.launch, "-c", script, program=sys.executable)
        waits = {
            "terminal": lambda: launch().wait_for("never"),
            "pipes": lambda: sandbox.run("-c", script, program=sys.executable),
            "journal": lambda: launch() and mock.wait_for(lambda journal: False),
        }
        with pytest.raises(AssertionError, match=r'query\.by: recorded "test", got "other"'):
            waits[wait]()


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["ctrl+c", "kill"])
def test_interrupted_run_leaves_no_processes(tmp_path, stop_signal):
    with subprocess.Popen(
        prepare_pytest_command(tmp_path, HANGING_TEST),
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        pids = next(line for line in process.stdout if line.startswith("started")).split()[1:]
        descendants = [psutil.Process(int(pid)) for pid in pids]
        os.killpg(process.pid, stop_signal)
        process.stdout.read()  # the watchdog holds this pipe open until cleanup is complete
    assert len(descendants) == 2
    assert not any(map(is_alive, descendants))

"""`mao-e2e smoke` against a real server, in an account that has other sessions."""

import signal
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from mao_harness.smoke.runs import PROMPT
from mao_mock.scenario import Session
from mao_mock.upload import upload_scenario
from tests.support.model import generate_marker


@pytest.fixture
def deployment(mao_local_server, account, sandbox):
    """The server. After the test, its sessions must be as they were before."""
    server, api = mao_local_server, mao_local_server.api
    server.reset_account(account.models)
    account.sessions += [Session(f"Other {number}", age="0s") for number in range(20)]
    upload_scenario(account, api.url, api.token)
    sessions = api.list_sessions()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sandbox.connect(f"http://127.0.0.1:{listener.getsockname()[1]}", "inherited-token")
        sandbox.env["SMOKE_TOKEN"] = f"{api.token}\n"
        yield server
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert api.list_sessions() == sessions


def build_arguments(deployment):
    return "smoke", "--url", f"{deployment.api.url}/api", "--token-env", "SMOKE_TOKEN"


def read_junit(sandbox):
    """Return the tag and message of each test case's result; both are empty if it passed."""
    cases = ElementTree.parse(sandbox.workspace / "build/e2e/smoke.xml").iter("testcase")
    return {
        case.get("name"): (case[0].tag, case[0].get("message")) if len(case) else ("", "")
        for case in cases
    }


def test_passes_with_a_markdown_answer(deployment, sandbox):
    deployment.model.add_rule(PROMPT, {"text": "**Sure**, see [this](x):\n```sh\necho 好\n```"})
    result = sandbox.run(*build_arguments(deployment), program="mao-e2e")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "6 of 6 passed" in result.stdout
    assert list(read_junit(sandbox).values()) == [("", "")] * 6


def test_fails_with_the_cause_when_the_model_rejects_the_key(deployment, sandbox):
    deployment.model.add_rule(PROMPT, {"status": 401})
    result = sandbox.run(*build_arguments(deployment), program="mao-e2e")
    assert result.returncode == 1
    results = read_junit(sandbox)
    assert results.pop("s2_switch_by_id") == ("", "")  # it sends no message
    assert [(tag, "HTTP 401" in cause) for tag, cause in results.values()] == [
        ("failure", True)
    ] * 5
    assert result.stdout.count("HTTP 401") == 5
    journal = sandbox.workspace / "build/e2e/smoke-s1_switch_in_the_picker/journal.txt"
    assert "send_message" in journal.read_text()
    assert deployment.api.token not in journal.read_text()


def test_ctrl_c_during_a_run_purges_its_sessions(deployment, sandbox):
    deployment.model.add_rule(PROMPT, {"text": "Late.", "gate": (gate := generate_marker())})
    terminal = sandbox.launch(*build_arguments(deployment), program="mao-e2e")
    deployment.model.wait_for_gate(gate)
    assert len(deployment.api.list_sessions("[smoke ")) == 4
    terminal.press("ctrl+c")
    terminal.child.kill(signal.SIGTERM)  # a second signal must not abort the purge
    assert terminal.wait_exit() == 130
    assert read_junit(sandbox)["run"] == ("error", "Interrupted.")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--url CLOSED --token-env TOKEN", "Connection refused. Check the URL"),
        ("--url MOCK --token-env TOKEN", "rejected the token in TOKEN. Set it"),
        ("--url MOCK --token-env mao_pasted_token", "that --token-env names is not set"),
        ("--url MOCK", "--url needs --token-env"),
        ("--url= --token-env TOKEN", "The server URL is invalid"),
        ("--mao-client absent", "'absent' was not found"),
    ],
)
def test_bad_input_gives_one_line(sandbox, serve, arguments, expected):
    mock = serve("format: mao-scenario/1\ntoken: test-token")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = {"MOCK": mock.url, "CLOSED": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        words = [urls.get(word, word) for word in arguments.split()]
        result = sandbox.run("smoke", *words, program="mao-e2e", env={"TOKEN": "wrong"})
    [line] = (result.stdout + result.stderr).splitlines()
    assert (result.returncode, read_junit(sandbox)["run"][0]) == (2, "error")
    assert expected in line


def test_missing_extra_gives_one_line():
    script = "import sys; sys.modules['pyte'] = None; import mao_harness.__main__ as m; m.main()"
    result = subprocess.run([sys.executable, "-c", script, "smoke"], capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert "(missing: pyte)" in line
    assert "mao-sessions[harness]" in line

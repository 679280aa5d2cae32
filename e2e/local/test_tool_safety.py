"""What the model and its commands can see and change, through a real client and server."""

import base64
import json
import re
import shlex
import sys

from mao_agent.local.grants import Grant, save_grant
from tests.support.model import build_tool_call, embed_replies

# Prints what /proc shows of each process that has its working directory, data or home in argv[1].
DUMP_SCRIPT = """
import psutil, sys
for process in psutil.process_iter(["cmdline", "cwd", "environ"]):
    if sys.argv[1] in str(process.info):
        print(process.info)
"""


def build_dump_calls(sandbox):
    command = shlex.join([sys.executable, "-c", DUMP_SCRIPT, str(sandbox.root)]) + " > dump"
    return [
        build_tool_call("read_file", path="starts-a-worker"),
        build_tool_call("shell", command=command),
    ]


def test_command_reads_no_key_from_client_or_personal_server(sandbox, model):
    settings = sandbox.home / ".config/mao-sessions/config.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text(f'[models.b]\nmodel = "b"\nbase_url = "{model.url}"\napi_key_env = "OTHER"')
    secrets = {
        name: f"hidden-0123456789-{name}" for name in ("OPENAI_API_KEY", "X_API_KEY", "OTHER")
    }
    sandbox.env |= {"OPENAI_BASE_URL": model.url, "MAO_MODEL": "scripted", **secrets}
    sandbox.env["HEADER"] = f"Bearer {secrets['X_API_KEY']}"
    message = embed_replies("go", {"calls": build_dump_calls(sandbox)}, {"text": "Dumped."})
    result = sandbox.run("--local", "--trust", "--yolo", "-p", message)
    assert result.stdout.strip() == "Dumped.", result.stderr
    dump = (sandbox.workspace / "dump").read_text()
    for process_name in "mao-agent", "local.worker", "mao_server.personal", "postgres":
        assert process_name in dump
    assert "hidden-" not in dump


def test_command_reads_no_token_from_client(environment):
    token, calls = environment.user.token, build_dump_calls(environment.sandbox)
    message = environment.script_replies({"calls": calls}, {"text": "Dumped."})
    assert environment.run_print_mode(message, "--yolo", f"--token={token}").returncode == 0
    dump = (environment.workspace / "dump").read_text()
    assert "--token=" in dump
    assert token not in dump


def test_image_from_read_file_reaches_model(environment):
    (environment.workspace / "a.png").write_bytes(data := b"\x89PNG\r\n\x1a\n" + bytes(3 * 2**20))
    reply = {"calls": [build_tool_call("read_file", path="a.png")]}
    message = environment.script_replies(reply, {"text": "Seen."})
    assert environment.run_print_mode(message).returncode == 0
    *_, result, images = environment.model.get_requests(contains=message)[-1]["messages"]
    assert "base64" not in result["content"]
    assert images["content"][-1]["image_url"]["url"].endswith(base64.b64encode(data).decode())


def test_resumed_session_does_not_overwrite_user_edit(environment):
    def build_reply(tool, **arguments):
        return {"calls": [build_tool_call(tool, path="notes", **arguments)]}

    write_reply, file = build_reply("write_file", content="agent"), environment.workspace / "notes"
    environment.run_print_mode(environment.script_replies(write_reply, {"text": "Written."}))
    file.write_text("user")
    replies = write_reply, build_reply("read_file"), build_reply("write_file", content="both")
    message = environment.script_replies(*replies, {"text": "Merged."})
    assert environment.run_print_mode(message, "--continue").returncode == 0
    refusal, read_result, _ = environment.get_tool_results(message)
    assert "read_file" in refusal["error"]
    assert (read_result["content"], file.read_text()) == ("user", "both")


def test_stored_grant_applies_in_print_mode_until_removed(environment, monkeypatch):
    def run_command():
        reply = {"calls": [build_tool_call("shell", command="echo a\necho b")]}
        return environment.run_print_mode(environment.script_replies(reply)).returncode

    sandbox, workspace = environment.sandbox, str(environment.workspace)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(sandbox.home / ".config"))
    save_grant(Grant(workspace, workspace, "echo a\necho b"))
    assert run_command() == 0
    grant_id = re.fullmatch(r"(\w+) .*  \$ echo a\\necho b\n", sandbox.run("grants").stdout)[1]
    assert sandbox.run("grants", "remove", grant_id, "other").returncode == 1
    removed = sandbox.run("--output-format", "json", "grants", "remove", grant_id).stdout
    assert [grant["directory"] for grant in json.loads(removed)] == [workspace]
    assert run_command() == 4

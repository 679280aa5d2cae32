import json

import pytest

from mao_agent.local.ripgrep import find_ripgrep
from tests.support.model import build_tool_call, generate_marker
from tests.support.server import run_sync


class LocalEnvironment:
    """A sandbox with a workspace, connected to a real server and the scripted model."""

    def __init__(self, sandbox, user, model):
        self.sandbox, self.user, self.model = sandbox, user, model
        self.workspace = sandbox.workspace.resolve()
        sandbox.connect(user.url, user.token)
        sandbox.env["PATH"] += f":{find_ripgrep().parent}"  # avoids a download per sandbox

    def script_replies(self, *replies, text="job"):
        """Return a unique message that the model answers with `replies`."""
        self.model.add_rule(message := generate_marker(text), *replies)
        return message

    def script_command(self, command, answer):
        """Return a unique message for which the model runs `command`, then says `answer`."""
        call = build_tool_call("shell", command=command)
        return self.script_replies({"calls": [call]}, {"text": answer})

    def launch_repl(self, *flags, **settings):
        terminal = self.sandbox.launch("--local", "--trust", *flags, **settings)
        terminal.wait_status("ready")
        return terminal

    def run_print_mode(self, message, *flags, **settings):
        return self.sandbox.run("--local", "--trust", *flags, "-p", message, **settings)

    def get_json(self, path, **query):
        return run_sync(self.user.get(path, **query))

    def get_newest_session_id(self):
        return self.get_json("/sessions")[0]["id"]

    def get_tool_results(self, message):
        """Return the tool results in the last model request for `message`."""
        history = self.model.get_requests(contains=message)[-1]["messages"]
        user_index = max(index for index, entry in enumerate(history) if entry["role"] == "user")
        return [json.loads(m["content"]) for m in history[user_index:] if m["role"] == "tool"]

    @staticmethod
    def answer_approval(terminal, key, *expected_texts):
        """Wait for an approval prompt that shows all `expected_texts`, then answer `key`."""
        terminal.wait_until(
            lambda: all(text in terminal.screen for text in (*expected_texts, "y yes")),
            f"an approval with {expected_texts}",
        )
        terminal.press(key, "enter")


@pytest.fixture
def environment(sandbox, server, user, model):
    return LocalEnvironment(sandbox, user, model)

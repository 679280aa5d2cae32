"""The agents that a user would run instead, and ours, each as a new user's installation."""

import json
import time
from abc import ABC, abstractmethod
from urllib.parse import urlsplit

import psutil

from e2e.bench.data import build_scripted_message
from e2e.bench.local_product import CLIENT_PATH
from e2e.bench.terminal import run_and_get_stdout
from mao_harness.cleanup import find_processes
from mao_harness.sandbox import Sandbox
from tests.support.model import build_counted_text, generate_marker

OPTIONS = {
    "--codex": "the path of Codex CLI; its native binary starts faster than npm's launcher",
    "--pi": "the path of pi",
}
_MODEL_NAME = "scripted"
_CODEX_CONFIG = """
model = "{model}"
model_provider = "{model}"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
projects.{workspace}.trust_level = "trusted"

[model_providers.{model}]
name = "{model}"
base_url = "{url}"
wire_api = "responses"

[features]
apps = false
daemon_updates = false
in_app_updates = false
plugins = false
remote_plugin = false
shell_snapshot = false
statsig_gates = false
"""


class Installation(Sandbox, ABC):
    """An agent with its own home directory, configured for the scripted model."""

    name: str
    common_arguments = ()
    print_arguments = ("-p",)
    ready_text = _MODEL_NAME

    def __init__(self, root, program, model):
        super().__init__(root, [program, *self.common_arguments])
        self.model = model
        (temp_directory := root / "tmp").mkdir()
        # The scripted model is the proxy, and forwards nothing, so no request leaves the machine.
        proxy_url = f"http://{urlsplit(model.url).netloc}"
        self.env |= {"HTTPS_PROXY": proxy_url, "NO_PROXY": "127.0.0.1,localhost"}
        self.env["TMPDIR"] = str(temp_directory)  # Codex refuses a home directory inside it
        self.write_config()

    @abstractmethod
    def write_config(self):
        """Select the scripted model, and turn off telemetry and update checks."""

    def run_print_mode(self):
        message = build_scripted_message({"count": 20})
        output = run_and_get_stdout(self, *self.print_arguments, message)
        assert output == build_counted_text(20).strip(), output

    def open_terminal(self):
        terminal = self.launch()
        terminal.wait_for(self.ready_text)
        return terminal

    def send_message(self, terminal):
        """Send one message, and wait for the first words of its answer."""
        question, answer = generate_marker("question"), generate_marker("answer")
        self.model.add_rule(question, {"text": f"{answer}\n\n**Done.**"})
        terminal.paste(question)
        terminal.wait_for(question)
        terminal.press("enter")
        terminal.wait_for(answer)

    def list_processes(self):
        return set(find_processes(self.root))


class LocalInstallation(Installation):
    name = "mao-agent"
    ready_text = "ready"

    def __init__(self, root, model):
        super().__init__(root, CLIENT_PATH, model)

    def write_config(self):
        self.env |= {"MAO_MODEL": _MODEL_NAME, "OPENAI_BASE_URL": self.model.url}

    def stop_server(self):
        run_and_get_stdout(self, "stop", program="mao-server")

    def list_processes(self):
        """Add PostgreSQL, which does not inherit the variable that marks a sandbox's processes."""
        postmaster_pid = (self.data / "postgres/postmaster.pid").read_text().split()[0]
        postmaster = psutil.Process(int(postmaster_pid))
        return super().list_processes() | {postmaster, *postmaster.children()}


class CodexInstallation(Installation):
    name = "Codex"
    print_arguments = "exec", "--skip-git-repo-check"

    def write_config(self):
        workspace = json.dumps(str(self.workspace))
        config = _CODEX_CONFIG.format(model=_MODEL_NAME, url=self.model.url, workspace=workspace)
        (self.home / ".codex").mkdir()
        (self.home / ".codex/config.toml").write_text(config)


class CodexServerInstallation(CodexInstallation):
    """`codex exec` as the client of a running app server, which is its fastest form."""

    name = "Codex --remote"

    def __init__(self, root, program, model):
        super().__init__(root, program, model)
        address = f"unix://{(socket_path := root / 'app.sock')}"
        self.print_arguments += "--remote", address
        server = self.launch("app-server", "--listen", address)
        while not socket_path.exists():
            assert not server.has_exited, server.text
            time.sleep(0.05)


class PiInstallation(Installation):
    name = "pi"
    common_arguments = "--no-extensions", "--no-skills", "--no-prompt-templates", "--no-themes"

    def write_config(self):
        self.env["PI_OFFLINE"] = "1"  # no version check and no catalog refresh
        provider = {"baseUrl": self.model.url, "api": "openai-completions", "apiKey": "none"}
        files = {
            "models.json": {"providers": {"bench": provider | {"models": [{"id": _MODEL_NAME}]}}},
            "settings.json": {
                "defaultProvider": "bench",
                "defaultModel": _MODEL_NAME,
                "enableAnalytics": False,
            },
        }
        (directory := self.home / ".pi/agent").mkdir(parents=True)
        for name, content in files.items():
            (directory / name).write_text(json.dumps(content))


INSTALLATION_TYPES = {"--codex": CodexInstallation, "--pi": PiInstallation}
SERVER_INSTALLATION_TYPES = {"--codex": CodexServerInstallation}

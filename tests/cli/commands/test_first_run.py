"""The set-up dialogue, against model lists that the tests serve on loopback."""

import io
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mao_agent.commands import first_run
from mao_agent.config.options import Options
from mao_agent.config.settings import ModelSettings, get_settings_path, read_settings
from mao_agent.errors import CliError

API_KEY = "sk-right"


class ModelListHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        api_key = self.headers["x-api-key"] or self.headers["Authorization"]
        self.server.requests.append((self.path, api_key))
        status = 307 if "moved" in self.path else 401 if "wrong" in str(api_key) else 200
        models = [{"id": f"model-{number}", "created": number} for number in range(30)]
        self.send_response(status)
        self.send_header("Location", "/v1/models")
        self.end_headers()
        self.wfile.write(json.dumps({"data": models, "echo": api_key}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def provider():
    with HTTPServer(("127.0.0.1", 0), ModelListHandler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_setup(monkeypatch, provider):
    def answer_prompts(*answers):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\n" for line in answers)))
        first_run.run_setup(options := Options())
        return options

    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        ports = unserved.getsockname()[1], provider.server_port
        monkeypatch.setattr(first_run, "LOCAL_PORTS", ports)
        yield answer_prompts


def get_default_model():
    settings = read_settings()
    return settings.models[settings.model]


def test_provider_from_environment_is_saved_without_its_key(run_setup, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    assert run_setup("9", "１", "2", "y").local
    expected = ModelSettings("model-28", "anthropic", provider.url, "ANTHROPIC_API_KEY")
    assert (get_default_model(), read_settings().local) == (expected, True)
    assert provider.requests == [("/v1/models?limit=1000", API_KEY)]
    assert API_KEY not in get_settings_path().read_text()


@pytest.mark.parametrize(
    "address", ["", "{port}", "127.0.0.1:{port}", "http://127.0.0.1:{port}/v1/"]
)
def test_local_server_is_found_and_gets_no_key(run_setup, provider, monkeypatch, address):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/other")
    assert not run_setup("2", address.format(port=provider.server_port), "L-0", "", "").local
    assert get_default_model() == ModelSettings(
        "model-0", "openai-compatible", f"{provider.url}/v1"
    )
    assert set(provider.requests) == {("/v1/models", None)}


def test_refused_key_returns_to_the_menu_and_demo_saves_nothing(
    run_setup, provider, monkeypatch, capsys
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    assert run_setup("1", "3").demo
    output = capsys.readouterr().out
    assert "refused the key in OPENAI_API_KEY" in output
    assert "sk-wrong" not in output
    assert not get_settings_path().exists()


def test_redirect_is_not_followed_and_the_id_can_be_typed(run_setup, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/moved")
    run_setup("1", "typed-id", "n")
    assert get_default_model().model == "typed-id"
    assert [path for path, _key in provider.requests] == ["/moved/models"]


def test_end_of_input_saves_nothing(run_setup):
    with pytest.raises(CliError, match="Nothing was saved"):
        run_setup("1", "", "1")
    assert not get_settings_path().exists()

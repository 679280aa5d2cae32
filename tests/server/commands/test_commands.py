import socket
from dataclasses import replace

import pytest

from mao_server.commands.table import print_table
from tests.support.admin import run_failing_command, run_mao_server, run_successful_command


async def test_user_add_accepts_password_with_bom_and_crlf(user, database_url):
    name = f"艾达 {user.id}"
    add_arguments = "user", "add", name, "--password-stdin"
    run_successful_command(database_url, *add_arguments, stdin="\ufeff pass word\r\n".encode())
    assert "exists" in run_failing_command(database_url, *add_arguments, stdin=b"other password")
    assert await user.post("/auth/login", json={"username": name, "password": " pass word"})
    [token] = run_successful_command(database_url, "token", name).splitlines()
    assert (await replace(user, token=token).get("/users/me"))["username"] == name
    assert name in run_successful_command(database_url, "user", "list")


def test_catalog_commands_add_list_and_remove(fresh_database):
    model_options = (
        "--base-url",
        "http://127.0.0.1:1/v1",
        "--model",
        "x",
        "--api-key-env",
        "MAIN_KEY",
    )
    assert "default is main" in run_successful_command(
        fresh_database, "model", "add", "main", *model_options, "--default"
    )
    *_, last_line = run_successful_command(fresh_database, "model", "list").splitlines()
    settings = ["MAIN_KEY", "auto", "openai-compatible", "-", "default"]
    assert last_line.split()[1:] == ["main", "x", model_options[1], *settings]
    assert "default is scripted" in run_successful_command(
        fresh_database, "model", "remove", "main"
    )
    run_successful_command(fresh_database, "agent", "add", "审查", "--system-prompt", "Review.")
    assert "审查" in run_successful_command(fresh_database, "agent", "list")


def test_table_aligns_columns_by_display_width(capsys):
    print_table(("NAME", "ID"), [("审查员", 1), ("cafe\u0301", 2)])
    assert capsys.readouterr().out.splitlines() == ["NAME    ID", "审查员  1", "cafe\u0301    2"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected_text"),
    [
        (["user", "add", "ada"], b"", "--password-stdin"),
        (["user", "add", "ada", "--password-stdin"], b"\n", "8 to 1024"),
        (["user", "add", "ada", "--password-stdin"], b"x", "8 to 1024"),
        (["user", "add", "ada", "--password-stdin"], "pw".encode("utf-16"), "UTF-8"),
        (["token", "nobody"], b"", "no user 'nobody'"),
    ],
)
def test_invalid_input_reports_cause(database_url, arguments, stdin, expected_text):
    assert expected_text in run_failing_command(database_url, *arguments, stdin=stdin)


def test_serve_reports_port_in_use(database_url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"Port {port} is in use" in run_failing_command(
            database_url, "serve", "--port", port
        )


@pytest.mark.parametrize(
    ("url", "expected_text"),
    [
        ("postgresql://ada:secret@127.0.0.1:{port}/mao", "Cannot reach the database"),
        ("postgresql://ada:a@secret@127.0.0.1:{port}/mao", "percent-encoded"),
        ("postgresql://ada:secret/x@127.0.0.1:{port}/mao", "percent-encoded"),
        ("mysql://ada:secret@127.0.0.1:{port}/mao", "must look like"),
    ],
)
def test_database_url_error_omits_password(url, expected_text):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        message = run_failing_command(
            url.format(port=bound_socket.getsockname()[1]), "serve", "--port", 0
        )
    assert expected_text in message
    assert "secret" not in message


def test_stop_with_nothing_running_creates_no_files(tmp_path):
    assert "Nothing was running" in run_mao_server("stop", MAO_DATA_DIR=tmp_path / "none").stdout
    assert list(tmp_path.iterdir()) == []


def test_model_add_does_not_move_key_to_another_host(fresh_database):
    add_model = "model", "add", "main", "--model", "x", "--base-url"
    old_url, new_url = "http://127.0.0.1:1/v1", "http://localhost:1/v1"
    run_successful_command(fresh_database, *add_model, old_url, "--api-key-env", "OLD_KEY")
    assert "--api-key-env" in run_failing_command(fresh_database, *add_model, new_url)
    assert old_url in run_successful_command(fresh_database, "model", "list")
    run_successful_command(fresh_database, *add_model, new_url, "--api-key-env", "")

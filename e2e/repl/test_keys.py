"""Line editing, history, the command palette, queueing and exit."""

import base64
import re
import signal
import socket
import sys

from tests.support.model import generate_marker


def test_editing_keys_modify_input(launch_repl):
    terminal = launch_repl()
    terminal.type("one two three")
    terminal.press(
        "ctrl+w", "ctrl+a", ">", "ctrl+e", "alt+left", "ctrl+k", "x", "left", "-", "enter"
    )
    terminal.wait_for("You said: >one -x")
    terminal.type("junk")
    terminal.press("ctrl+u")
    terminal.type("a b")
    terminal.press("alt+backspace", "home", "1", "end", "2", "enter")
    terminal.wait_for("You said: 1a 2")


def test_input_typed_before_first_prompt_is_sent(mock, sandbox):
    terminal = sandbox.launch("-c", 'read go; exec "$0" -m mao_agent', sys.executable, program="sh")
    terminal.type("go\rearly\r")
    terminal.wait_for("You said: early")


def test_four_key_sequences_insert_newline(launch_repl, get_sent_messages):
    terminal = launch_repl()
    terminal.press("a", "ctrl+j", "b", "alt+enter", "c", "\\", "enter")
    for line in "```", "d", "```":
        terminal.submit(line)
    terminal.wait_for("You said")
    assert get_sent_messages()[0][1] == "a\nb\nc\n```\nd\n```"


def test_multiline_paste_is_one_message_and_runs_no_command(launch_repl, get_sent_messages):
    terminal = launch_repl(rows=12)
    lines = ["/exit", *(f"line\t{n}" for n in range(48)), "/exit"]
    terminal.paste("\r".join(lines))
    terminal.wait_for("47")
    terminal.press("enter")
    terminal.wait_for("You said")
    terminal.wait_status("ready")
    assert [text for _session, text in get_sent_messages()] == ["\n".join(lines)]


def test_long_paste_shows_placeholder_and_is_sent_in_full(launch_repl, get_sent_messages):
    terminal = launch_repl("resume", "1")
    terminal.type("hold ")
    terminal.paste("x" * 10_001)
    terminal.wait_for("❯ hold [paste 1: 10,001 characters]")
    terminal.press("enter")
    terminal.wait_for("First half")
    assert get_sent_messages() == [(1, "hold " + "x" * 10_001)]


def test_long_input_is_restored_as_placeholder_and_printed_at_exit(launch_repl, mock):
    terminal = launch_repl("resume", "1")
    terminal.submit("hold")
    terminal.wait_for("First half")
    terminal.type("a")
    terminal.paste("x" * 10_001)
    terminal.press("enter")
    terminal.wait_status("1 queued")
    terminal.press("esc")
    terminal.wait_for("❯ [paste 2: 10,002 characters]")
    terminal.press("ctrl+u")
    terminal.wait_gone("[paste")
    terminal.press("up")
    terminal.wait_for("❯ [paste 2: 10,002 characters]")
    terminal.child.kill(signal.SIGTERM)
    terminal.wait_exit()
    assert f"Not sent: a{'x' * 10_001}\r" in terminal.raw


def test_resume_hint_includes_base_url_flag(launch_repl, mock):
    terminal = launch_repl("resume", "1", "--base-url", mock.url)
    terminal.press("ctrl+d")
    terminal.wait_for(f"To come back: mao-agent --base-url {mock.url} resume 1")


def test_empty_answer_shows_notice(launch_repl):
    terminal = launch_repl()
    terminal.submit("silence")
    terminal.wait_for("The model's answer was empty.")


def test_history_persists_and_includes_cleared_draft(launch_repl):
    terminal = launch_repl()
    terminal.submit("remember me")
    terminal.submit("/todo")
    terminal.wait_for("No todos.")
    terminal.type("half written")
    terminal.press("ctrl+c", "up")
    terminal.wait_for("❯ half written")
    terminal.press("ctrl+c", "ctrl+d")
    assert terminal.wait_exit() == 0
    terminal = launch_repl()
    terminal.press("up", "up", "up")
    terminal.wait_for("❯ remember me")


def test_palette_completes_and_runs_commands(launch_repl):
    terminal = launch_repl()
    terminal.type("/")
    terminal.wait_for("Switch session")
    terminal.press("s", "e", "down", "enter")
    terminal.wait_for("not created until its first message")
    terminal.press("/", "m", "o", "tab")
    terminal.submit("beta")
    terminal.wait_status("beta")
    terminal.submit("/help")
    terminal.wait_for("Ctrl+D")


def test_messages_typed_during_run_are_queued(launch_repl, mock, get_sent_messages):
    terminal = launch_repl("resume", "1")
    terminal.submit("hold")
    terminal.wait_for("First half")
    terminal.submit("dropped")
    terminal.wait_status("1 queued")
    terminal.submit("/queue clear")
    terminal.submit("next")
    terminal.wait_for("queued: next")
    mock.release_gate("hold")
    terminal.wait_for("You said: next")
    assert get_sent_messages() == [(1, "hold"), (1, "next")]


def test_esc_clears_draft_then_cancels_run_and_restores_queue(launch_repl, get_sent_messages):
    terminal = launch_repl("resume", "1")
    terminal.submit("hold")
    terminal.wait_for("First half")
    terminal.submit("later")
    terminal.type("draft")
    terminal.wait_for("❯ draft")
    terminal.press("esc")
    terminal.wait_gone("❯ draft")
    terminal.wait_status("working")
    terminal.press("esc")
    terminal.wait_for("Run cancelled.")
    terminal.wait_for("❯ later")
    assert get_sent_messages() == [(1, "hold")]
    assert "⏺ First half" in terminal.text


def test_e8_esc_ctrl_c_and_exit_do_not_cancel_watched_run(launch_repl, mock):
    terminal = launch_repl()
    terminal.submit("/resume 5")
    terminal.wait_for("First half")
    terminal.wait_status("watching")
    terminal.press("esc", "ctrl+c")
    terminal.wait_for("Press Ctrl+C again")
    terminal.press("ctrl+c")
    assert terminal.wait_exit() == 0
    assert "mao-agent resume 5" in terminal.text
    assert not mock.get_journal().sent("cancel")


def test_image_attaches_to_next_message_only(sandbox, server, model):
    (sandbox.workspace / "my shot.png").write_bytes(content := b"\x89PNG\r\n\x1a\n")
    sandbox.connect(server.url, server.create_user().token)
    terminal = sandbox.launch()
    terminal.wait_status("ready")
    terminal.submit("/image nothing.png")
    terminal.wait_for("There is no file nothing.png.")
    terminal.submit(r"/image my\ shot.png")
    terminal.wait_status("1 image")
    terminal.submit(marker := generate_marker())
    terminal.submit("again")
    terminal.wait_for("⏺", count=2)
    uri = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    assert [str(request).count(uri) for request in model.get_requests(marker)] == [1, 1]


def test_invalid_command_prints_one_line_and_repl_continues(launch_repl):
    terminal = launch_repl()
    for line, expected in [
        ("/nonesuch", "Unknown command /nonesuch."),
        ("/resume " + "9" * 30, "not found"),
        ("/promote x", "takes the id"),
        ("/model nonesuch", "nonesuch"),
        ("/retry", "nothing to retry"),
        ("/cancel", "Nothing is running."),
    ]:
        terminal.submit(line)
        terminal.wait_for(re.compile(f"❯ {re.escape(line)}\n.*{re.escape(expected)}.*\n\n"))
    terminal.submit("/etc/hosts is a path")
    terminal.wait_for("You said: /etc/hosts is a path")


def test_failed_run_shows_reason_and_can_be_retried(launch_repl):
    terminal = launch_repl()
    terminal.submit("break")
    terminal.wait_for("Run failed: the model said no")
    terminal.submit("/retry")
    terminal.wait_for("Run failed: the model said no\n/retry runs it again.", count=2)
    assert "again.\n\n❯ /retry" in terminal.text
    launch_repl("--continue").wait_for("/retry runs it again.")


def test_chinese_failure_summary_precedes_server_message(launch_repl):
    terminal = launch_repl(env={"MAO_LANG": "zh"})
    terminal.submit("break")
    terminal.wait_for(expected := "执行失败：模型调用出错。\nthe model said no\n")
    launch_repl("--continue", env={"MAO_LANG": "zh"}).wait_for(expected)


def test_unreachable_server_restores_message_to_input(sandbox):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        sandbox.connect(f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        terminal = sandbox.launch()
        terminal.wait_status("offline")
        terminal.submit("keep this")
        terminal.wait_for("127.0.0.1", count=2)
        terminal.wait_until(lambda: terminal.rows[-2] == "❯ keep this")
    assert "Traceback" not in terminal.text

"""Input that is not a plain key, and terminals in an unusual state."""

import json
import signal
import termios
import tty

from tests.support.model import generate_marker


def test_unbracketed_paste_is_one_draft(launch_repl, get_sent_messages):
    terminal = launch_repl()
    lines = [*(f"line\t{n}" for n in range(10)), "/exit", *(f"more {n}" for n in range(9))]
    terminal.type("\r".join(lines) + "\r")
    terminal.wait_for("  more 8")
    assert not get_sent_messages()
    terminal.press("enter")
    terminal.wait_for("You said")
    assert [text for _session, text in get_sent_messages()] == ["\n".join(lines)]


def test_unbound_keys_keep_draft_and_run_and_shift_enter_adds_line(
    launch_repl, mock, get_sent_messages
):
    terminal = launch_repl("resume", "1")
    terminal.submit("hold")
    terminal.wait_for("First half")
    unbound_keys = ["\x1b[I", "\x1b[99~", "\x1bz", "\x1b#", "\x1b5", "\x1b[15~", *"\x0f\x11\x18\0"]
    for text in [*unbound_keys, "a", *unbound_keys, "\x1b[13;2u", "b", "\x1b[27;2;13~", "c"]:
        terminal.type(text)
    terminal.press("enter")
    terminal.wait_status("1 queued")
    mock.release_gate("hold")
    terminal.wait_for("You said: a")
    assert get_sent_messages() == [(1, "hold"), (1, "a\nb\nc")]
    assert not mock.get_journal().sent("cancel")


def test_raw_mode_is_restored_after_sigstop(launch_repl):
    terminal = launch_repl()
    terminal.child.kill(signal.SIGSTOP)
    modes = termios.tcgetattr(terminal.child.child_fd)
    modes[tty.IFLAG] |= termios.ICRNL  # as a shell resets them when its job stops
    modes[tty.LFLAG] |= termios.ICANON | termios.ECHO
    termios.tcsetattr(terminal.child.child_fd, termios.TCSANOW, modes)
    terminal.child.kill(signal.SIGCONT)
    terminal.wait_until(lambda: terminal.raw.count("\x1b[?2004h") == 2, "a redraw")
    terminal.submit("back")
    terminal.wait_for("You said: back")


def test_dumb_terminal_gets_no_escape_sequence(launch_repl):
    terminal = launch_repl(env={"TERM": "dumb"})
    terminal.press("h", "x", "backspace", "i", "enter")
    terminal.wait_for("⏺ You said: hi")
    terminal.submit("/resume Old")
    terminal.wait_for("❯ #7")
    terminal.press("down", "enter")
    terminal.wait_for("Switched to session #8")
    terminal.press("ctrl+d")
    assert terminal.wait_exit() == 0
    assert "\x1b" not in terminal.raw


def test_ctrl_g_edits_draft_and_failed_editor_keeps_it(launch_repl, get_sent_messages):
    editor = """sh -c 'grep -q again "$0" && exit 3; printf " again\\r\\nline 2\\n" >> "$0"'"""
    terminal = launch_repl(env={"EDITOR": editor})
    terminal.type("once")
    terminal.press("ctrl+g")
    terminal.wait_for("❯ once again\n  line 2")
    terminal.press("ctrl+g")
    terminal.wait_for("exit 3")
    terminal.press("enter")
    terminal.wait_for("You said")
    assert get_sent_messages()[0][1] == "once again\nline 2"


def test_shell_command_and_file_work_in_cloud_session(launch_repl, sandbox, get_sent_messages):
    terminal = launch_repl()
    terminal.submit("!echo saved > a.txt; echo started; until [ -e go ]; do sleep 0.05; done")
    terminal.wait_for("│ started")
    (sandbox.workspace / "go").touch()
    terminal.submit("read @a.txt")
    terminal.wait_for("You said")
    [(_session, text)] = get_sent_messages()
    assert text.endswith("```\nstarted\n```\n\n[Attached: @a.txt]\n```\nsaved\n```")


def test_purge_removes_session_text_from_input_history(sandbox, server, user, model):
    sandbox.connect(user.url, user.token)
    first_secret, second_secret, old_secret = (generate_marker("secret") for _ in range(3))
    assert sandbox.run("-p", old_secret).returncode == 0
    [old_session] = json.loads(sandbox.run("ls", "--output-format", "json").stdout)
    sandbox.env["XDG_STATE_HOME"] = str(sandbox.home / "state")
    (history_path := sandbox.home / "state/mao-sessions/history").parent.mkdir(parents=True)
    history_path.write_text(json.dumps([old_secret, "unrelated"]))  # entries without a session
    terminal = sandbox.launch()
    terminal.wait_status("ready")
    terminal.submit(first_secret)
    terminal.wait_for("⏺")
    terminal.wait_status("ready", "#")
    session_id = terminal.status.split("#")[1].split()[0]
    terminal.type(second_secret)
    terminal.wait_for(second_secret)
    terminal.press("ctrl+c")
    terminal.wait_gone(second_secret)
    for purged_id in old_session["id"], session_id:
        assert sandbox.run("session", "delete", purged_id, "--purge", "--yes").returncode == 0
    assert "secret" not in history_path.read_text()
    terminal.press("up")
    terminal.wait_for("❯ unrelated")

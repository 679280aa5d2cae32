"""Terminal state: cursor, modes, colors and scrollback."""

import re
import signal

import pytest

from mao_mock.scenario import Scenario, Step, Turn


def test_cursor_position_is_stable_while_output_streams(launch_repl, mock):
    terminal = launch_repl()
    terminal.submit("hold")
    terminal.wait_for("First half")
    terminal.type("你好")
    terminal.press("left")
    terminal.wait_until(
        lambda: (
            terminal.cursor
            == (terminal.rows.index("❯ 你好") if "❯ 你好" in terminal.rows else -1, 4)
        )
    )
    mock.release_gate("hold")
    terminal.wait_status("ready")
    terminal.wait_until(lambda: terminal.cursor == (len(terminal.rows) - 2, 4))
    assert terminal.rows[-2] == "❯ 你好"


def test_escape_sequences_are_stripped_from_output(launch_repl):
    terminal = launch_repl()
    terminal.submit("/resume")
    terminal.wait_for("Escapes")
    terminal.type("/Escapes\r")
    terminal.wait_for("#3 · Escapes ──\n❯ asked\n⏺ answered")
    terminal.submit("escapes")
    terminal.wait_for("⏺ red text done")
    assert "31m" not in terminal.text
    output = re.sub(r"\x1b]2;[^\x00-\x1f]* · mao-agent\x07", "", terminal.raw)  # its own title
    assert not re.search(r"\x1b]|\x07|\?1049|eA==", output)
    assert "eA==" not in terminal.raw


def test_no_color_and_ascii_options_restrict_output(launch_repl):
    terminal = launch_repl("--ascii", "resume", "1", env={"NO_COLOR": "1"})
    terminal.submit("break")
    terminal.submit("/side")
    terminal.wait_for("Run failed")
    terminal.submit("/resume Old")
    terminal.wait_for("| > #7")
    assert terminal.raw.isascii()
    codes = {
        code for codes in re.findall(r"\x1b\[([\d;]*)m", terminal.raw) for code in codes.split(";")
    }
    assert codes <= {"0", "1", "2"}


def test_finished_text_is_written_once(serve, sandbox):
    lines = "".join(f"finished {n} .\n" for n in range(60))
    steps = [Step(say=lines), Step(gate="g"), Step(say="end")]
    mock = serve(Scenario("mao-scenario/1", turns=[Turn(steps)]))
    terminal = sandbox.launch("go", rows=12)
    terminal.wait_for("finished 59 .\n")
    terminal.press("x")
    terminal.wait_for("❯ x")
    raw_length = len(terminal.raw)
    mock.release_gate("g")
    terminal.wait_for("  end")
    assert "finished" not in terminal.raw[raw_length:]
    assert re.findall(r"finished (\d+)", terminal.text) == [str(n) for n in range(60)]


def resize_with_reflow(terminal, columns):
    """Resize and reflow the rows, as tmux and most terminals do. pyte would truncate them."""
    rows, (row, column) = terminal.rows, terminal.cursor
    rows_above = sum(max(-(-len(text) // columns), 1) for text in rows[:row])
    terminal.child.kill(signal.SIGSTOP)
    terminal.emulator.reset()
    terminal.resize(columns, terminal.emulator.lines)
    for text in rows:
        terminal.emulator.draw(text)
        terminal.emulator.carriage_return()
        terminal.emulator.linefeed()
    terminal.emulator.cursor_position(rows_above + 1, column + 1)
    terminal.child.kill(signal.SIGCONT)


@pytest.mark.parametrize("terminal_type", ["reflowing", "xterm"])
def test_resize_while_streaming_shows_each_word_once(serve, sandbox, terminal_type):
    def build_word_step(start):
        return Step(say="".join(f"w{number} " for number in range(start, start + 18)))

    steps = [
        Step(say="first line\n"),
        build_word_step(100),
        Step(gate="a"),
        build_word_step(118),
        Step(gate="b"),
    ]
    mock = serve(Scenario("mao-scenario/1", turns=[Turn([*steps, build_word_step(136)])]))
    env = {"XTERM_VERSION": "XTerm(379)"} if terminal_type == "xterm" else {}
    terminal = sandbox.launch("go", columns=120, rows=40, env=env)
    terminal.wait_for(re.compile("w117\n\n❯\nworking.*"))
    terminal.resize(40, 40) if env else resize_with_reflow(terminal, 40)
    mock.release_gate("a")
    terminal.wait_for("w135")
    terminal.resize(120, 40)
    mock.release_gate("b")
    terminal.wait_for("w153")
    terminal.wait_status("ready")
    assert re.findall(r"w(\d+)", terminal.text) == [str(number) for number in range(100, 154)]
    assert terminal.text.count("first line") == terminal.text.count("ready") == 1


def test_thinking_is_shown_only_when_enabled(launch_repl):
    terminal = launch_repl()
    terminal.submit("think")
    terminal.wait_for("public answer")
    assert "private thought" not in terminal.text
    terminal.submit("/thinking")
    terminal.submit("think")
    terminal.wait_for("○ private thought\n\n⏺ public answer")


def test_clear_erases_scrollback_and_ctrl_l_keeps_it(launch_repl):
    terminal = launch_repl(rows=12)
    terminal.submit("/help")
    terminal.wait_for("Ctrl+D")
    terminal.press("ctrl+l")
    terminal.wait_gone("Ctrl+D")
    assert "/promote" in terminal.text
    terminal.submit("/clear")
    terminal.wait_until(lambda: "/promote" not in terminal.text and "ready" in terminal.status)


def test_prompt_is_drawn_before_network_and_markdown_imports(launch_repl):
    before, after = launch_repl(env={"PYTHONPROFILEIMPORTTIME": "1"}).raw.split("❯", 1)
    for module in ("websockets", "http.client", "msgspec", "markdown_it", "pygments.lexers"):
        assert f" {module}\r" not in before
    assert " msgspec\r" in after


def test_sigterm_restores_terminal_modes(launch_repl):
    terminal = launch_repl()
    terminal.child.kill(signal.SIGTERM)
    assert terminal.wait_exit() == 0
    assert terminal.raw.rindex("\x1b[?2004l") > terminal.raw.rindex("\x1b[?2004h")
    assert "ready" not in terminal.text


def test_ctrl_z_suspends_and_resumes_from_panel(launch_repl):
    terminal = launch_repl()
    terminal.submit("/resume")
    terminal.wait_for("10 of 10")
    terminal.press("ctrl+z")  # without job control, the process continues immediately
    terminal.wait_until(lambda: terminal.raw.count("\x1b[?2004h") == 2)
    terminal.press("esc")
    terminal.wait_for("Cancelled.")

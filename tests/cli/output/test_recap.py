import pytest

from mao_agent.output import tools
from mao_agent.output.excerpts import render_diff, render_excerpt
from mao_agent.output.recap import render_recap
from mao_agent.output.styled import get_line_width, get_plain_text
from mao_agent.output.theme import ERROR, SUCCESS
from mao_protocol.events import ToolCallResult
from mao_protocol.objects import INTERRUPTED_METADATA, FileChange, Message
from mao_protocol.step import ToolCallState

DENIED_RESULT = '{"error":"The user denied this call. Do not try it another way."}'


def build_rounds(count, template="{}"):
    roles = (("USER", "q"), ("ASSISTANT", "a"))
    return [
        Message(role, template.format(f"{prefix}{index}"))
        for index in range(count)
        for role, prefix in roles
    ]


def build_call(name, arguments, result, status="success"):
    return ToolCallState("1", name, arguments, ToolCallResult("1", result, status))


def test_d11_recap_shows_last_three_build_rounds():
    rows = [get_plain_text(row) for row in render_recap(build_rounds(5), 80) if row]
    assert rows == ["❯ q2", "⏺ a2", "❯ q3", "⏺ a3", "❯ q4", "⏺ a4"]


@pytest.mark.parametrize(
    "template", ["{}" + "长" * 100_000, "{}" + "\nx" * 9999, "```\n{}" + "x" * 9999]
)
def test_d11_recap_is_bounded_and_ends_with_ellipsis(template):
    rows = render_recap(build_rounds(3, template), 40)
    assert len(rows) <= 31
    assert max(map(get_line_width, rows)) <= 40
    assert get_plain_text(rows[-1]).endswith("…")


def test_recap_with_show_all_does_not_truncate():
    rows = render_recap(build_rounds(5, "{}" + "\nx" * 50), 40, show_all=True)
    assert "".join(map(get_plain_text, rows)).count("x") == 500


def test_recap_counts_tool_results_without_showing_them():
    messages = [
        Message("user", "go\x1b]0;t\x07", images=["data:"]),
        Message("ASSISTANT", "looking", file_changes=[FileChange("a.py")]),
        Message("TOOL", "secret result"),
        Message("ASSISTANT", "\x1b[31mhalf", metadata=INTERRUPTED_METADATA),
    ]
    assert list(map(get_plain_text, render_recap(messages, 80))) == [
        "❯ go",
        "⏺ half",
        "  1 image · 1 tool call · 1 file changed · interrupted",
    ]


@pytest.mark.parametrize(
    ("tool_call", "expected"),
    [
        (
            build_call("shell", '{"command":"a\\nb"}', '{"exit_code":1}', "error"),
            "✗ shell a b · exit 1",
        ),
        (build_call("read_file", '{"path":"a"}', '{"total_lines":2}'), "✓ read_file a · 2 lines"),
        (build_call("x", "{broken", '{"error":"\\u001b[31mno"}', "error"), "✗ x · no"),
        (build_call("shell", "{}", DENIED_RESULT, "error"), "✗ shell · Denied"),
        (build_call("Edit", '{"file_path":"a.py"}', "edited"), "✓ Edit a.py"),
        (build_call("exec_command", '{"cmd":"ls"}', "a.py"), "✓ exec_command ls"),
        (build_call("x", "[]", "plain text"), "✓ x"),
        (ToolCallState("1", "shell", '{"command":"%s"}' % ("y" * 99)), "○ shell " + "y" * 28 + "…"),
    ],
)
def test_call_summary_is_one_row(tool_call, expected):
    assert get_plain_text(tools.render_call_summary(tool_call, 40)) == expected


@pytest.mark.parametrize(
    ("tool_call", "expected"),
    [
        (
            build_call(
                "shell", '{"command":"ls"}', '{"exit_code":0,"output":"1\\n2","completed":true}'
            ),
            ["1", "2"],
        ),
        (
            build_call("read_file", '{"path":"a","limit":1}', '{"content":"x","total_lines":9}'),
            ["limit: 1", "x"],
        ),
        (
            build_call("grep_search", "{}", '{"matches":[{"file":"a","line":2,"content":"x"}]}'),
            ["a:2: x"],
        ),
        (build_call("shell", "{}", DENIED_RESULT, "error"), []),
        (build_call("other", "{}", '{"name":"value"}'), ["name: value"]),
    ],
)
def test_verbose_call_shows_output_without_result_fields(tool_call, expected):
    lines = tools.render_call_output(tool_call, 40, is_verbose=True)
    assert [get_plain_text(line)[2:] for line in lines] == expected


def test_diff_is_colored_and_shows_carriage_return_only_if_line_endings_differ():
    assert [line[-1] for line in render_diff("-old\r\n+new\r\n")] == [
        (ERROR, "old"),
        (SUCCESS, "new"),
    ]
    assert list(map(get_plain_text, render_diff("-a\n+a\r\n"))) == ["-a", "+a\\r"]


@pytest.mark.parametrize("from_end", [False, True])
def test_excerpt_of_one_long_line_is_bounded(from_end):
    excerpt = render_excerpt(render_diff("+" + "长" * 1_000_000), 40, 5, from_end=from_end)
    assert (len(excerpt.rows), excerpt.is_truncated) == (6, True)
    assert max(map(get_line_width, excerpt.rows)) <= 40


def test_file_changes_are_summed_by_path():
    changes = [FileChange("a", lines_added=2), FileChange("a", lines_added=1, lines_deleted=4)]
    assert list(map(get_plain_text, tools.render_file_changes(changes, 40))) == [
        "1 file changed",
        "  a  +3 -4",
    ]

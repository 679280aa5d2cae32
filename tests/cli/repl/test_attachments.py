import pytest
from prompt_toolkit.document import Document

from mao_agent.output.attachments import Attachment, join_attachments, split_attachments
from mao_agent.repl.mentions import find_mentions
from mao_agent.repl.palette import Palette
from mao_agent.repl.routing import parse_shell_command


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("a.py", "example.com", "my notes.md", "说明.md", ".env", "src/calc.py"):
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    ("text", "paths", "missing_paths"),
    [
        ("fix @a.py, (@src/calc.py:12) and @a.py.", ["a.py", "src/calc.py"], []),
        ('read @"my notes.md"', ["my notes.md"], []),
        ("看看@说明.md的内容", ["说明.md"], []),
        ("mail me@example.com or a.b+c@example.com", [], []),
        ("`@a.py` and\n```\n@a.py\n```", [], []),
        ("@property @a.py.bak @\0", [], ["a.py.bak"]),
    ],
)
def test_mention_names_existing_file(workspace, text, paths, missing_paths):
    assert find_mentions(text, workspace) == (paths, missing_paths)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("see @S", "see @src/"),
        ("@src/", "@src/calc.py "),
        ("@my", '@"my notes.md" '),
        ("@", "@a.py "),
        ("@.", "@.env "),
        ("me@ex", None),
    ],
)
def test_palette_completes_path(workspace, text, expected):
    palette = Palette(lambda: workspace)
    palette.update_matches(document := Document(text))
    assert (palette.apply_completion(document).text if palette.matches else None) == expected


@pytest.mark.parametrize("content", ["", "a\n```\nb", "x\n\n[Attached: @b]\n````\ny\n````"])
def test_attachments_round_trip_for_any_content(content):
    attachments = [Attachment("$ ls (exit code 0)", content), Attachment("@a.py", content)]
    assert split_attachments(join_attachments("hi", attachments)) == ("hi", attachments)


@pytest.mark.parametrize("text", ["![logo](a.png)", "!!! urgent", " !ls", "!", "!a\nb"])
def test_message_with_exclamation_mark_is_no_shell_command(text):
    assert parse_shell_command(text) is None

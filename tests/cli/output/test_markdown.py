import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_agent.output.markdown.stream import MarkdownRenderer
from mao_agent.output.styled import get_line_width, get_plain_text
from mao_agent.output.theme import BOLD, DIM, SUCCESS

DOCUMENT = f"""# Plan

{"Some **bold words here** and `a code span` with [a link](http://x.test/a). " * 6}

- one
  - [x] two
1. {"中文段落，**注意：**这里没有空格。" * 16}

> quoted

```python
def f():

    return 1
```
| Name | Count |
|:-----|------:|
| 你好 | 1 |
| b \\| c | 22 |
after
"""


def render_markdown(text, max_width=40, delta_size=None):
    renderer, delta_size = MarkdownRenderer(), delta_size or len(text)
    rendered_rows = []
    for start in range(0, len(text), delta_size):
        rendered_rows += renderer.feed_delta(text[start : start + delta_size], max_width)
        renderer.render_preview(max_width)
    return rendered_rows + renderer.close(max_width)


def render_plain_rows(text, max_width=40):
    return list(map(get_plain_text, render_markdown(text, max_width)))


def get_styled_text(text, style):
    return "".join(
        part for row in render_markdown(text) for styles, part in row if style in styles.split()
    )


@pytest.mark.parametrize("delta_size", [1, 3, 7, 50])
def test_output_is_independent_of_delta_size(delta_size):
    assert list(
        map(get_plain_text, render_markdown(DOCUMENT, delta_size=delta_size))
    ) == render_plain_rows(DOCUMENT)


def test_renders_each_block_type():
    text = render_plain_rows(DOCUMENT)
    assert text[:3] == ["Plan", "", "Some bold words here and a code span"]
    assert {"• one", "  ✓ two", "│ quoted"} <= set(text)
    assert text[-9:] == [
        "def f():",
        "",
        "    return 1",
        "",
        "Name  │ Count",
        "──────┼──────",
        "你好  │     1",
        "b | c │    22",
        "after",
    ]
    assert "*" not in "".join(text)


@pytest.mark.parametrize(
    "text",
    [
        "call __init__ on a_b_c",
        "2 * 3 * 4",
        "<div>x</div>",
        "a | b",
        "#5 is open",
        "items[0]",
        "2*3*4",
        "x**2 + y**2",
        "a/*.py b/*.py",
        r"\(a\) and \[ \{b\} \\ c \]",
        r"\d+\.\d+",
        r"C:\Users\_me\*.txt",
        "    # a comment",
    ],
)
def test_literal_text_is_not_parsed_as_markup(text):
    assert render_plain_rows(text) == [text]


def test_backslash_escape_is_removed_except_in_code_span():
    assert render_plain_rows(r"\*a\* b\_c \$5 `\. \*`") == [r"*a* b_c $5 \. \*"]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("1. ```sh\n   # a\n   ```", ["1.", "# a"]),
        ("> ```\n> *a*\n>\n> > b\n> ```", ["*a*", "", "> b"]),
        ("> ```\n> *a*", ["*a*"]),
        ("```md\n    ```\n    *a*\n    ```\n```", ["    ```", "    *a*", "    ```"]),
    ],
)
def test_nested_code_block_ends_at_matching_fence(block, expected):
    assert render_plain_rows(f"{block}\n**after**") == [*expected, "", "after"]


def test_table_cell_supports_pipe_in_code_span_and_line_breaks():
    table = "|a|b|\n|-|-|\n|`x | y`|one<br>two|\n|`<br>`|z|"
    assert render_plain_rows(table)[2:] == ["x | y │ one", "      │ two", "<br>  │ z"]
    assert render_plain_rows(table, 10) == ["a: x | y", "b: one", "two", "", "a: <br>", "b: z"]


def test_link_shows_url_and_entities_cannot_inject_controls():
    assert render_plain_rows("[docs](http://x.test) a&#13;b&#x202e;c") == [
        "docs (http://x.test) abc"
    ]


def test_preview_includes_candidate_table_header():
    renderer = MarkdownRenderer()
    assert renderer.feed_delta("run ls | wc\nand th", 40) == []
    assert list(map(get_plain_text, renderer.render_preview(40))) == ["run ls | wc", "and th"]


def test_bold_is_parsed_next_to_chinese_punctuation():
    assert get_styled_text("这是**“重点”**内容，**注意：**这里", BOLD) == "“重点”注意："


def test_multiline_strings_and_comments_keep_their_style():
    assert get_styled_text('```py\nx = """a\nif b\nc"""\nif d: e\n```', SUCCESS) == '"""aif bc"""'
    assert get_styled_text("```js\n/* a\nif b\n*/ let c\n```", DIM) == "/* aif b*/"


def test_code_block_is_rendered_verbatim():
    line = "**x** " * 30 + "|"
    assert render_plain_rows(f"````nonesuch\n{line}\n```\n````") == [line, "```"]


@pytest.mark.parametrize("max_width", [20, 38, 78])
def test_wide_table_fits_max_width_and_keeps_all_cells(max_width):
    body = "".join(f"| r{n} | {'很长的说明' * (n % 5)} | v{n} | w |\n" for n in range(40))
    rendered_rows = render_markdown(f"| a | b | c | d |\n|-|-|-|-|\n{body}", max_width)
    assert max(map(get_line_width, rendered_rows)) <= max_width
    text = "".join(map(get_plain_text, rendered_rows))
    assert text.count("很") == 80
    assert all(f"v{n}" in text for n in range(40))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*"*_`|->#[]()\n\n  \\~", "```", "|-|\n", "1. ", "Q", "好"])))
def test_arbitrary_markup_preserves_chinese_characters(fragments):
    text = "x" + "".join(fragments).replace("```", "```\n").replace("~~", "~ ~ ")
    assert "".join(map(get_plain_text, render_markdown(text, 12, delta_size=2))).count(
        "好"
    ) >= text.count("好")


def count_calls(text):
    count = 0

    def increment_count(_frame, _event, _argument):
        nonlocal count
        count += 1

    sys.setprofile(increment_count)
    try:
        render_markdown(text, 80, delta_size=100)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    ("prefix", "unit"),
    [
        ("", "some **words** in one paragraph "),
        ("*open ", "never closed emphasis goes on "),
        ("", "x" * 30),
        ("a", "\u0301" * 30),
        ("```py\n'''\n", "inside one very long string\n"),
        ("```\n", "one endless line of code; "),
        ("|a|b|\n|-|-|\n", "| a cell | and another one |\n"),
    ],
)
def test_call_count_is_linear_and_preview_is_bounded(prefix, unit):
    render_markdown(prefix + unit)  # exclude lazy imports from the count
    assert count_calls(prefix + unit * 400) < 2.4 * count_calls(prefix + unit * 200)
    renderer = MarkdownRenderer()
    renderer.feed_delta(prefix + unit * 400, 80)
    assert len(renderer.render_preview(80)) < 20

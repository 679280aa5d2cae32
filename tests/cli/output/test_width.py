import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prompt_toolkit.utils import get_cwidth

from mao_agent.output.styled import get_line_width, get_plain_text, truncate_line, wrap_line
from mao_agent.output.width import fit_text, truncate_text

FAMILY_EMOJI = "👨\u200d👩\u200d👧"
text_fragments = st.lists(
    st.sampled_from(["a", "word", " ", "好", "，", "e\u0301", FAMILY_EMOJI, "❤\ufe0f", "👍🏽"])
)


@settings(derandomize=True)
@given(text_fragments.map("".join), st.integers(0, 20))
def test_fit_text_has_exact_width_when_measured_per_code_point(text, max_width):
    assert get_cwidth(fit_text(text, max_width)) == max_width
    assert get_line_width(truncate_line([("bold", text), ("", text)], max_width)) <= max_width


@pytest.mark.parametrize(
    ("text", "max_width", "expected"),
    [
        ("你好世界", 8, "你好世界"),
        ("你好世界", 6, "你好…"),
        ("cafe\u0301 noir", 5, "cafe\u0301…"),
        (f"a{FAMILY_EMOJI}bc", 6, "a…"),
        (f"a{FAMILY_EMOJI}bc", 8, "a👨👩👧…"),
    ],
)
def test_truncate_text_keeps_graphemes_intact(text, max_width, expected):
    assert truncate_text(text, max_width) == expected


@settings(derandomize=True)
@given(text_fragments.map("".join), text_fragments.map("".join), st.integers(6, 20))
def test_wrap_line_preserves_text_and_styles(bold_text, plain_text, max_width):
    rows = wrap_line([("bold", bold_text), ("", plain_text)], max_width)
    assert all(
        get_cwidth(get_plain_text(row).rstrip().replace("🏽", "")) <= max_width for row in rows
    )
    wrapped_bold_text = "".join(text for row in rows for style, text in row if style)
    assert wrapped_bold_text.replace(" ", "") == bold_text.replace(" ", "")
    assert "".join(map(get_plain_text, rows)).replace(" ", "") == (bold_text + plain_text).replace(
        " ", ""
    )


def test_chinese_wraps_between_characters_but_not_before_punctuation():
    assert list(map(get_plain_text, wrap_line([("", "a 你好世界，再见")], 10))) == [
        "a 你好世",
        "界，再见",
    ]

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_agent.output.sanitize import (
    StreamSanitizer,
    escape_controls,
    sanitize_line,
    strip_controls,
)

SEQUENCES = [
    "\x1b[31m",
    "\x1b[?1049h",
    "\x9b2J",
    "\x1b]0;title\x07",
    "\x1b]52;c;c2VjcmV0\x1b\\",
    "\x1bP+q544e\x1b\\",
    "\x1b(0",
    "\x1bc",
    "\x08\x07\r\x00",
    "\u202e",
]
control_heavy_text = st.text("\x1b\x9b\x9d\x9c\x07[]()P\\;31m \n\ra好")


@pytest.mark.parametrize("sequence", SEQUENCES)
def test_sequence_is_removed_at_any_split_index(sequence):
    text = f"before{sequence}after"
    for split_index in range(len(text) + 1):
        sanitizer = StreamSanitizer()
        assert (
            sanitizer.feed_delta(text[:split_index]) + sanitizer.feed_delta(text[split_index:])
            == "beforeafter"
        )


@settings(derandomize=True, max_examples=300)
@given(st.lists(control_heavy_text))
def test_stream_output_equals_batch_output_and_has_no_controls(deltas):
    sanitizer = StreamSanitizer()
    output = "".join(map(sanitizer.feed_delta, deltas))
    assert output == strip_controls("".join(deltas))
    assert all(unicodedata.category(character) != "Cc" for character in output.replace("\n", ""))


def test_unterminated_osc_sequence_ends_at_newline():
    assert strip_controls("a\x1b]0;never closed\nnext") == "a\nnext"


def test_sanitize_line_collapses_whitespace():
    assert sanitize_line(" fix\r\n\x1b[1mlogin\t now ") == "fix login now"


def test_escape_controls_preserves_every_character():
    assert escape_controls("ls\x1b]; rm x\r\u202e\nok") == "ls\\x1b]; rm x\\r\\u202e\nok"

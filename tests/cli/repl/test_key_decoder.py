import pytest
from prompt_toolkit.keys import Keys

from mao_agent.repl.key_decoder import ESCAPE_KEY, KeyDecoder


def decode_reads(*chunks):
    """Return the keys, with a paste as `[text]`."""
    decoder = KeyDecoder()
    presses = [press for chunk in chunks for press in decoder.feed_text(chunk)]
    presses += decoder.flush_keys()
    return [[p.data] if p.key == Keys.BracketedPaste else p.key for p in presses]


@pytest.mark.parametrize("read_size", [1, 4, 9, 999])
def test_bracketed_paste_is_one_key_for_any_read_size(read_size):
    body = "你好 ~[201\r" * 20
    text = f"a\x1b[200~{body}\x1b[201~b" * 2
    chunks = [text[start : start + read_size] for start in range(0, len(text), read_size)]
    assert decode_reads(*chunks) == ["a", [body], "b"] * 2


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (["a\r/exit\r"], [["a\r/exit\r"]]),
        (["a\r\nb", "c\r", "\r"], [["a\r\nb"], ["c\r"], Keys.Enter]),
        (["a\n\tb"], [["a\n\tb"]]),
        (["a\r"], ["a", Keys.Enter]),
    ],
)
def test_lines_in_one_read_are_a_paste(chunks, expected):
    assert decode_reads(*chunks) == expected


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ("\x1b[13;2u", [Keys.ControlJ]),
        ("\x1b[27;2;13~", [Keys.ControlJ]),
        ("\x1b[13u", [Keys.Enter]),
        ("\x1b[99;5u", [Keys.ControlC]),
        ("\x1b[32;2u", [" "]),
        ("\x1b[27u", [ESCAPE_KEY]),
        ("\x1b", [ESCAPE_KEY]),
        ("\x1b\x03", [ESCAPE_KEY, Keys.ControlC]),
        ("\x1bb", [Keys.Escape, "b"]),
        ("\x1b\x1b[D", [Keys.Escape, Keys.Left]),
    ],
)
def test_key_sequence_is_decoded(sequence, expected):
    assert decode_reads(sequence) == expected


@pytest.mark.parametrize(
    "sequence",
    [
        *("\x1b[I", "\x1b[O", "\x1b[?62;4c", "\x1b[12;40R", "\x1b[<0;3;4M", "\x1b[M y!", "\x1bOz"),
        *("\x1b[57399u", "\x1b]11;rgb:00/00/00\x07", "\x1bP>|tmux\x1b\\"),
    ],
)
def test_unknown_sequence_is_dropped_wherever_it_is_split(sequence):
    for index in range(1, len(sequence) + 1):
        assert decode_reads("a" + sequence[:index], sequence[index:] + "b") == ["a", "b"]


def test_key_in_later_read_does_not_turn_esc_into_alt():
    assert decode_reads("\x1b", "b") == [ESCAPE_KEY, "b"]

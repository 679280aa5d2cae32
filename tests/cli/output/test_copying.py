"""Code and URLs in an answer are printed exactly as the model wrote them."""

import pytest

from mao_agent.output.markdown.stream import MarkdownRenderer
from mao_agent.output.recap import render_recap
from mao_agent.output.styled import get_plain_text, prefix_rows
from mao_agent.output.theme import ANSWER_PREFIX
from mao_protocol.objects import Message

SCRIPT_LINES = ["cat <<-EOF > Makefile", "all:", "\tcc a.c  ", "", "EOF"]
URL = "https://example.test/_next/_a_/~~b~~/" + "segment/" * 8 + "?a=*1*&amp;b=2"


def render_answer(text, delta_size=7):
    renderer, rows = MarkdownRenderer(), []
    for start in range(0, len(text), delta_size):
        rows += renderer.feed_delta(text[start : start + delta_size], 38)
    return list(map(get_plain_text, prefix_rows(rows + renderer.close(38), ANSWER_PREFIX)))


@pytest.mark.parametrize(
    ("introduction", "prefix"), [("", ""), ("Run:\n", ""), ("1. Run:\n", "   "), ("", "> ")]
)
def test_code_block_has_no_margin_and_keeps_whitespace(introduction, prefix):
    block = "\n".join(prefix + line for line in ["```sh", *SCRIPT_LINES, "```"])
    assert render_answer(introduction + block)[-5:] == SCRIPT_LINES


@pytest.mark.parametrize("url", [URL, URL + "x" * 3000])
@pytest.mark.parametrize("template", ["{}", "See {} now", "- **{}**", "> `{}`", "请打开 {} 查看"])
def test_url_wider_than_terminal_is_one_row(template, url):
    assert url in render_answer(template.format(url))


def test_url_in_table_cell_is_one_row():
    assert URL in render_answer(f"|name|link|\n|-|-|\n|a|{URL}|")


def test_recap_keeps_code_and_urls_intact():
    answer = "\n".join([URL, "```", *SCRIPT_LINES, "```"])
    rows = list(map(get_plain_text, render_recap([Message("ASSISTANT", answer)], 40)))
    assert rows == ["⏺", URL, "", *SCRIPT_LINES]

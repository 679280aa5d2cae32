"""The results of `/search`."""

from collections.abc import Callable

from mao_agent.client.search import SessionSearch
from mao_agent.output.i18n import _
from mao_agent.output.matching import compile_pattern, highlight_matches
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import StyledLine
from mao_agent.output.theme import BOLD, DIM, WARNING
from mao_agent.output.width import get_text_width
from mao_agent.repl.panels.base import CLOSE_KEYS, ListSelection, Panel
from mao_agent.repl.panels.picker import render_session_table
from mao_protocol.objects import SearchHit

_PREFETCH_ROWS = 8


class SearchPanel(Panel[tuple[SearchHit, bool]]):
    """The result is the selected hit, and whether to resume its session instead of reading it."""

    def __init__(
        self, search: SessionSearch, selection: ListSelection, request_page: Callable[[], None]
    ) -> None:
        super().__init__()
        self._search, self._selection, self._request_page = search, selection, request_page
        self.error_message = ""
        self._longest_pattern = compile_pattern([search.longest_term])
        self._terms_pattern = compile_pattern(search.terms)

    def handle_key(self, key: str) -> bool:
        hits = self._search.hits
        if key in (*CLOSE_KEYS, "q"):
            self.set_result(None)
        elif key in ("enter", "r"):
            self.set_result((hits[self._selection.index], key == "r"))
        elif self._selection.handle_key(key, len(hits)):
            self.error_message = ""
            if self._search.cursor and self._selection.index >= len(hits) - _PREFETCH_ROWS:
                self._request_page()
        return True

    def render_title(self) -> StyledLine:
        query = sanitize_line(self._search.query)
        return [(BOLD, _("Sessions that match “{query}”", query=query))]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        hits, item_height = self._search.hits, min(height, 2)
        indexes = self._selection.get_visible_range(len(hits), height // item_height)
        table, rows = render_session_table([hits[index] for index in indexes], width - 2), []
        for index, row in zip(indexes, table, strict=True):
            snippet = self._render_snippet(hits[index], width)
            rows += [self._selection.render_row(index, row), snippet][:item_height]
        return rows

    def render_footer(self, width: int) -> StyledLine:
        if self.error_message:
            return [(WARNING, self.error_message)]
        search = self._search
        total = f"{len(search.hits)}{'+' if search.cursor or search.is_capped else ''}"
        position = _("{number} of {total}", number=self._selection.index + 1, total=total)
        return [(DIM, f"{position} · " + _("Enter read · r resume · Esc close"))]

    def _render_snippet(self, hit: SearchHit, width: int) -> StyledLine:
        """Drop leading words until the longest term is visible at `width`."""
        text = sanitize_line(hit.snippet)
        if match := self._longest_pattern.search(text):
            prefix = text[: match.start()]
            while len(prefix) > 2 and get_text_width(prefix) > (width - 4) // 3:
                prefix = "…" + (prefix.split(" ", 1)[1] if " " in prefix else prefix[2:])
            text = prefix + text[match.start() :]
        [line] = highlight_matches([[(DIM, text)]], self._terms_pattern)
        return [(WARNING, f"    ({_('undone')}) " if hit.rewind_id else "    "), *line]

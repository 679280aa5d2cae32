"""The session picker of `/resume`."""

from collections.abc import Callable

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.states import render_state
from mao_agent.output.styled import StyledLine, get_line_width, pad_line
from mao_agent.output.theme import BOLD, DIM, WARNING
from mao_agent.output.times import format_age
from mao_agent.output.title import format_title
from mao_agent.output.width import fit_text, get_text_width
from mao_agent.repl.panels.base import CLOSE_KEYS, CURSOR_SPAN, ListSelection, Panel, apply_edit_key
from mao_agent.session.search import Candidates
from mao_protocol import limits
from mao_protocol.inbox import get_inbox_state
from mao_protocol.objects import SearchHit, Session

_MIN_TITLE_WIDTH = 20  # other columns are dropped to keep this width


class SessionPicker(Panel[int]):
    """`request_candidates` queries the server by keyword; the result goes to `set_candidates`."""

    def __init__(self, candidates: Candidates, request_candidates: Callable[[str], None]) -> None:
        super().__init__()
        self._candidates, self.keyword, self.error_message = candidates, candidates.keyword, ""
        self._selection = ListSelection()
        self._request_candidates = request_candidates
        self._is_stale = self._is_enter_pending = False

    def set_candidates(self, candidates: Candidates) -> None:
        self._candidates, self._selection = candidates, ListSelection()
        self.error_message, self._is_stale = "", False
        if self._is_enter_pending:
            self._is_enter_pending = False
            self.handle_key("enter")

    def handle_key(self, key: str) -> bool:
        if key in CLOSE_KEYS:
            self.set_result(None)
        elif key == "enter" and self._is_stale:  # the rows belong to an earlier keyword
            self._is_enter_pending = True
        elif key == "enter" and self._candidates.rows:
            self.set_result(self._candidates.rows[self._selection.index].id)
        elif key == "/":
            self.is_editing = True
        elif not self._selection.handle_key(key, len(self._candidates.rows)) and self.is_editing:
            self.is_editing = bool(self.keyword) or key != "backspace"
            self._set_keyword(apply_edit_key(self.keyword, key))
        return True

    def insert_text(self, text: str) -> None:
        self._set_keyword((self.keyword + text)[: limits.KEYWORD_CHARS])

    def _set_keyword(self, keyword: str) -> None:
        if keyword != self.keyword:
            self.keyword, self._is_stale, self._is_enter_pending = keyword, True, False
            self._request_candidates(keyword)

    def render_title(self) -> StyledLine:
        count = len(self._candidates.rows)
        key_hints = _(" ({count} newest · ↑↓ move · Enter open · Esc cancel)", count=count)
        return [(BOLD, _("Switch session")), (DIM, key_hints)]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        if self.error_message or not self._candidates.rows:
            return [[(WARNING, self.error_message or _("No title matches."))]]
        table = render_session_table(list(self._candidates.rows), width - 2)
        indexes = self._selection.get_visible_range(len(table), height)
        return [self._selection.render_row(index, table[index]) for index in indexes]

    def render_footer(self, width: int) -> StyledLine:
        candidates = self._candidates
        total = f"{candidates.total}+" if candidates.is_capped else candidates.total
        count_text = _("{count} of {total}", count=len(candidates.rows), total=total)
        if self.is_editing:
            return [(DIM, f"{count_text} · "), ("", f"/{self.keyword}"), CURSOR_SPAN]
        short_hint = f"{count_text} · " + _("/ narrows")
        full_hint = f"{short_hint} · " + _("shortcut: /resume <id> or /resume keyword")
        return [(DIM, full_hint if get_text_width(full_hint) <= width else short_hint)]


def render_session_table(
    rows: list[Session | SearchHit], width: int, statuses: list[StyledLine] | None = None
) -> list[StyledLine]:
    table = _pad_column([[(DIM, f"#{row.id}")] for row in rows])
    agents = [[(DIM, fit_text(sanitize_line(row.agent_name or ""), 14).rstrip())] for row in rows]
    ages = [[(DIM, format_age(row.updated_at))] for row in rows]
    statuses = statuses or [_render_status(row) for row in rows]
    icons = [[(style, text[:1]) for style, text in status[:1]] for status in statuses]
    for layout in ([agents, ages, statuses], [ages, statuses], [ages, icons], [icons]):
        columns = [_pad_column(column) for column in layout if any(map(get_line_width, column))]
        title_width = width - sum(get_line_width(column[0]) + 2 for column in (table, *columns))
        if title_width >= _MIN_TITLE_WIDTH - 6 * (layout[-1] is icons):
            break
    titles = [format_title(row.title) for row in rows]
    title_width = min(title_width, max(map(get_text_width, titles)))
    for column in ([[("", fit_text(title, title_width))] for title in titles], *columns):
        for line, cell in zip(table, column, strict=True):
            line += [("", "  "), *cell]
    return table


def _pad_column(column: list[StyledLine]) -> list[StyledLine]:
    column_width = max(map(get_line_width, column))
    return [pad_line(cell, column_width) for cell in column]


def _render_status(row: Session | SearchHit) -> StyledLine:
    if state := get_inbox_state(row):
        return [render_state(state)]
    return [(DIM, "▸ " + _("side task"))] if row.session_type == "SIDE_TASK" else []

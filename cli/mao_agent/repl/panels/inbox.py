"""The panel of `/inbox`."""

from typing import Literal

from mao_agent.output.i18n import _
from mao_agent.output.states import render_state
from mao_agent.output.styled import StyledLine, wrap_text
from mao_agent.output.theme import BOLD, DIM, ERROR
from mao_agent.repl.panels.base import CLOSE_KEYS, ListSelection, Panel
from mao_agent.repl.panels.picker import render_session_table
from mao_agent.session.inbox import Inbox, InboxItem
from mao_protocol.inbox import InboxState
from mao_protocol.objects import Session
from mao_protocol.phases import Phase

type Action = Literal["open", "read"]


class InboxPanel(Panel[tuple[Action, Session]]):
    """Rows change while it is open, so the selection follows a session and not an index."""

    delayed_shortcuts = ("r",)

    def __init__(self, inbox: Inbox, index: int = 0) -> None:
        super().__init__()
        self._inbox, self._items = inbox, list[InboxItem]()
        self.selection = ListSelection()
        self.selection.index = index
        self._load_items()

    @property
    def shortcuts(self) -> dict[str, str]:
        return {"r": _("Mark as read")}

    def handle_key(self, key: str) -> bool:
        if key in CLOSE_KEYS:
            self.set_result(None)
        elif key not in ("enter", "r"):
            return self.selection.handle_key(key, len(self._items))
        elif self._items:
            action: Action = "open" if key == "enter" else "read"
            self.set_result((action, self._items[self.selection.index].session))
        return True

    def render_rows(
        self, column_count: int, height: int, footer: StyledLine | None = None
    ) -> list[StyledLine]:
        self._load_items()
        return super().render_rows(column_count, height, footer)

    def _load_items(self) -> None:
        index = self.selection.index
        selected_id = self._items[index].session.id if self._items else None
        self._items = self._inbox.list_items()
        indexes = {item.session.id: index for index, item in enumerate(self._items)}
        self.selection.index = indexes.get(selected_id or 0, max(min(index, len(indexes) - 1), 0))

    def render_title(self) -> StyledLine:
        return [(BOLD, _("Inbox")), (DIM, f" ({len(self._items)}{'+' * self._inbox.has_more})")]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        if not self._items:
            return wrap_text(_("No other session is waiting, unread or running."), width, DIM)
        indexes = self.selection.get_visible_range(len(self._items), height)
        items = [self._items[index] for index in indexes]
        statuses = [_render_status(item) for item in items]
        table = render_session_table([item.session for item in items], width - 2, statuses)
        return list(map(self.selection.render_row, indexes, table, strict=True))

    def render_footer(self, width: int) -> StyledLine:
        hints = [_("Enter open · r mark as read · Esc close")]
        if count := self._inbox.out_of_scope_count:
            hints += [_("{count} in another mode or workspace: ls --running --unread", count=count)]
        return [(DIM, " · ".join(hints))]


def _render_status(item: InboxItem) -> StyledLine:
    style, text = render_state(item.state)
    notes = []
    if item.state is InboxState.APPROVAL and item.is_remote:
        notes.append((DIM, _("another terminal")))
    elif item.state is InboxState.UNREAD and not item.is_remote:
        notes.append((ERROR, _("not sent")))
    elif item.state is InboxState.UNREAD and item.session.phase is Phase.FAILED:
        notes.append((ERROR, _("failed")))
    if item.session.session_type == "SIDE_TASK":
        notes.append((DIM, _("side task")))
    return [(style, text), *((note_style, f" · {note}") for note_style, note in notes)]

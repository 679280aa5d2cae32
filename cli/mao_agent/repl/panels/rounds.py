"""The round picker of `/rewind`."""

from mao_agent.output.attachments import split_attachments
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import StyledLine
from mao_agent.output.theme import BOLD, DIM
from mao_agent.repl.panels.base import CLOSE_KEYS, ListSelection, Panel
from mao_protocol.branches import Round


def format_preview(item: Round) -> str:
    return sanitize_line(split_attachments(item.preview)[0]) or _("(no text)")


class RoundPicker(Panel[int]):
    """The result is a round number. The last round is selected first."""

    def __init__(self, rounds: list[Round]) -> None:
        super().__init__()
        self._rounds, self._selection = rounds, ListSelection()
        self._selection.index = len(rounds) - 1

    def handle_key(self, key: str) -> bool:
        if key in CLOSE_KEYS:
            self.set_result(None)
        elif key == "enter":
            self.set_result(self._selection.index + 1)
        else:
            return self._selection.handle_key(key, len(self._rounds))
        return True

    def render_title(self) -> StyledLine:
        return [(BOLD, _("Rewind to before which round?"))]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        number_width = len(str(len(self._rounds)))
        return [
            self._selection.render_row(
                index,
                [
                    (DIM, f"{index + 1:>{number_width}}  "),
                    ("", format_preview(self._rounds[index])),
                ],
            )
            for index in self._selection.get_visible_range(len(self._rounds), height)
        ]

    def render_footer(self, width: int) -> StyledLine:
        return [(DIM, _("↑↓ select · Enter preview · Esc close"))]

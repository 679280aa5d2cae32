"""Jumps and searches, which load the pages that they need."""

from mao_agent.client.history import HistoryReader
from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError
from mao_agent.output.history import BlockKey
from mao_agent.output.i18n import _
from mao_agent.output.matching import compile_pattern
from mao_agent.repl.pager.viewport import Position, Viewport
from mao_protocol.limits import ID_MAX


class Navigator:
    """Its methods must not run concurrently."""

    def __init__(self, reader: HistoryReader, viewport: Viewport) -> None:
        self._reader, self.viewport = reader, viewport
        self._search_text = ""
        self._last_match: tuple[BlockKey, int] | None = None

    async def load_margins(self) -> None:
        """Load at least one screen on either side of the visible one; a block has a row or more."""
        view, reader = self.viewport, self._reader
        while view.window.next_id and len(view.blocks) - view.top[0] < 2 * view.height:
            view.set_window(await run_in_thread(reader.extend_forward, view.window))
        while view.window.has_earlier and view.top[0] < view.height:
            view.set_window(await run_in_thread(reader.extend_backward, view.window))

    async def show_end(self) -> None:
        self.viewport.set_window(await run_in_thread(self._reader.read_last_window))
        self.viewport.show_end()

    async def show_round(self, number: int) -> None:
        view = self.viewport
        first = view.window.earlier_round_count + 1 + view.window.has_earlier
        if not (view.blocks and first <= number <= view.blocks[-1].round_number):
            view.set_window(await run_in_thread(self._reader.read_round_window, number))
        view.show_round(number)

    async def step_round(self, step: int) -> None:
        """Go to the next round (`step` 1), or to the nearest round start above the top row (-1)."""
        view = self.viewport
        if view.blocks:
            number = view.blocks[view.top[0]].round_number
            is_first_block = not view.top[0] or view.blocks[view.top[0] - 1].round_number < number
            if step < 0 and not (is_first_block and view.top[1] <= 1):  # row 1 is the heading
                step = 0
            if 1 <= number + step <= view.window.round_count:
                await self.show_round(number + step)

    async def show_hit(self, message_id: int | None, terms: list[str]) -> None:
        """Center the longest of `terms` in the message, or else its last match in the window."""
        view = self.viewport
        self._search_text, view.pattern = max(terms, key=len), compile_pattern(terms)
        if message_id is None:
            await self.show_end()
            position = view.find_text(self._search_text, (len(view.blocks), 0), True)
        else:
            view.set_window(await run_in_thread(self._reader.read_message_window, message_id))
            index = view.find_block((message_id, 0))
            position = view.find_text(self._search_text, (index, -1), False)
            if not position or view.blocks[position[0]].message.id != message_id:
                position = index, 0
        if position and view.blocks:
            self._show_match(position)

    async def search_text(self, text: str, is_backward: bool) -> None:
        """Go to the next match, wrapping around. An empty `text` repeats the previous search."""
        view = self.viewport
        if text:
            self._search_text, self._last_match, view.pattern = text, None, compile_pattern([text])
        if not (self._search_text and (visible := view.list_visible_positions())):
            return
        start = (
            (visible[-1][0], visible[-1][1] + 1) if is_backward else (view.top[0], view.top[1] - 1)
        )
        if self._last_match:
            match_position = view.find_block(self._last_match[0]), self._last_match[1]
            start = match_position if match_position in visible else start
        window, top = view.window, view.top
        position = None
        try:
            position = await self._scan_history(start, is_backward)
            position = position or await self._scan_history(None, is_backward)
        finally:
            if not position:
                view.set_window(window)
                view.top = top
        if not position:
            raise CliError(_("Not found: {text}", text=self._search_text))
        self._show_match(position)

    async def _scan_history(self, start: Position | None, is_backward: bool) -> Position | None:
        """Search from `start`, or from an end of the session, to the other end."""
        view, text = self.viewport, self._search_text
        start_id = None
        if start is None and not (view.window.next_id if is_backward else view.window.has_earlier):
            start = (len(view.blocks), 0) if is_backward else (0, -1)
        while True:
            if start:
                if position := view.find_text(text, start, is_backward):
                    return position
                if not (view.window.has_earlier if is_backward else view.window.next_id):
                    return None
                start_id = view.window.messages[0 if is_backward else -1].id
            found_id = await run_in_thread(self._reader.find_message, text, start_id, is_backward)
            if found_id is None:
                return None
            # Leading results were scanned without their calls' arguments, so scan them again.
            step_ids = (message.id for message in view.window.messages if message.role != "TOOL")
            end_id = next(step_ids, start_id) if start_id else ID_MAX
            view.set_window(await run_in_thread(self._reader.read_message_window, found_id))
            start = view.find_block((found_id, 0)), -1
            if is_backward:
                start = sum(block.key[0] < end_id for block in view.blocks), -1

    def _show_match(self, position: Position) -> None:
        self._last_match = self.viewport.blocks[position[0]].key, position[1]
        self.viewport.center_position(position)

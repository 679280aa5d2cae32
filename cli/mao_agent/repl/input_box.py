"""Binds the input box to the foreground session's draft."""

from collections.abc import Callable

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from mao_agent.output.attachments import split_attachments
from mao_agent.output.sanitize import strip_controls
from mao_agent.repl.pastes import PasteRegistry
from mao_agent.session.attachment import Draft


class InputBox:
    def __init__(self, buffer: Buffer, get_draft: Callable[[], Draft]) -> None:
        self._buffer, self._get_draft = buffer, get_draft
        self.pastes = PasteRegistry()
        buffer.on_text_changed += self._save_draft

    def take_text(self) -> str:
        """Clear the input box, and return its text with long pastes expanded."""
        text = self.text
        self._buffer.text = ""  # `reset` alone does not fire `on_text_changed`
        self._buffer.reset()
        return text

    def restore_text(self, text: str) -> None:
        """Insert unsent `text` after earlier restored text, and before what was typed since."""
        draft, (text, attachments) = self._get_draft(), split_attachments(text)
        # Files are read again when `text` is sent.
        draft.command_outputs += [item for item in attachments if item.label.startswith("$")]
        prefix = draft.restored_text if draft.text.startswith(draft.restored_text) else ""
        suffix = draft.text.removeprefix(prefix).removeprefix("\n")
        text = self.pastes.collapse_text(strip_controls(text))
        draft.restored_text = "\n".join(filter(None, [prefix, text]))
        self._buffer.document = Document("\n".join(filter(None, [draft.restored_text, suffix])))

    def suspend_text(self) -> None:
        """Clear the input box until `AttachedSession.restore_draft` is called."""
        self._get_draft().suspend_text(self.take_text())

    def load_draft(self) -> None:
        if (text := self._get_draft().text) != self._buffer.text:
            self._buffer.document = Document(text)

    @property
    def text(self) -> str:
        return self.pastes.expand_labels(self._buffer.text)

    def replace_text(self, text: str) -> None:
        self._buffer.document = Document(self.pastes.collapse_text(text))

    def _save_draft(self, buffer: Buffer) -> None:
        self._get_draft().text = buffer.text

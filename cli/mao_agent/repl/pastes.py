"""Replaces long text in the input box with a label, to keep keystroke latency low."""

from mao_agent.output.i18n import _

_MAX_INLINE_LENGTH = 10_000


class PasteRegistry:
    def __init__(self) -> None:
        self._labels: dict[str, str] = {}

    def collapse_text(self, text: str) -> str:
        if len(text) <= _MAX_INLINE_LENGTH:
            return text
        label = _("[paste {n}: {count:,} characters]", n=len(self._labels) + 1, count=len(text))
        return self._labels.setdefault(text, label)

    def expand_labels(self, input_text: str) -> str:
        for text, label in reversed(self._labels.items()):
            input_text = input_text.replace(label, text)
        return input_text

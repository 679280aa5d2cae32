"""Separates the reasoning of models that open their answer with `<think>…</think>`."""

from typing import Literal

_START_TAG, _END_TAG = "<think>", "</think>"


class ThinkTagSplitter:
    def __init__(self) -> None:
        self.position: Literal["start", "reasoning", "after_tag", "answer"] = "start"
        self._pending = ""  # text that may be the start of a tag

    def split_delta(self, delta: str, *, is_final: bool = False) -> tuple[str, str]:
        """Return the (reasoning, answer) text that is unambiguous after `delta`."""
        text, reasoning, self._pending = self._pending + delta, "", ""
        if self.position == "start":
            head = text.lstrip()
            if head.startswith(_START_TAG):
                self.position, text = "reasoning", head.removeprefix(_START_TAG)
            elif _START_TAG.startswith(head) and len(text) < 100 and not is_final:
                self._pending = text
                return "", ""
            else:
                self.position = "answer"
        if self.position == "reasoning":
            reasoning, end_tag, text = text.partition(_END_TAG)
            if end_tag:
                self.position = "after_tag"
            elif not is_final and _END_TAG.startswith(reasoning[(index := reasoning.rfind("<")) :]):
                reasoning, self._pending = reasoning[:index], reasoning[index:]
        if self.position == "after_tag" and (text := text.lstrip()):
            self.position = "answer"
        return reasoning, text

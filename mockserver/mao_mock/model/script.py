"""Scripted replies, and the directives and rules that select them."""

import hashlib
import json
import re
import struct
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, field

TIMESTAMP_PLACEHOLDER = "<now>"
_DIRECTIVE = re.compile(r"^(?!> ).*?@mock +(?=[\[{])", re.MULTILINE)  # skips quoted lines

type Count = Annotated[int, Meta(ge=0, le=1_000_000)]
type Quirk = Literal[
    "no_index",
    "zero_index",
    "no_id",
    "empty_choices",
    "comments",
    "crlf",
    "bytewise",
    "no_done",
    "no_usage",
    "split_surrogates",
    "invalid_utf8",
    "reasoning_field",
    "reasoning_details",
    "needs_reasoning",
    "signed_calls",
    "no_vision",
]


class StrictStruct(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Rejects unknown fields, so that a typo cannot silently disable a fault."""


class ScriptedToolCall(StrictStruct):
    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)  # a string is sent verbatim

    @property
    def argument_json(self) -> str:
        arguments = self.arguments
        return (
            arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        )


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int


class ScriptedReply(StrictStruct):
    """One model call. The `*_after` fields count chunks of reasoning, text and calls."""

    text: str | list[str] | None = None  # a string is split into words; a list holds exact deltas
    count: Count = 0  # number of generated deltas to append: "w0 ", "w1 " …
    stamped: bool = False  # add the monotonic send time to them: "w0@12.345678 " …
    reasoning: str | list[str] = ""
    calls: list[ScriptedToolCall] = field(default_factory=list)
    refusal: str = ""
    pace_ms: Annotated[float, Meta(ge=0, le=60_000)] = 0
    gate: str | None = None
    gate_after: Count = 0
    prompt_tokens: int | None = None
    cached_tokens: Count = 0  # of the prompt tokens
    reasoning_tokens: Count = 0  # added to the output tokens
    finish_reason: str | None = None
    quirks: frozenset[Quirk] = frozenset()
    status: Annotated[int, Meta(ge=300, le=599)] | None = None
    error: str = "A scripted failure."
    retry_after: float | str | None = None
    too_long: bool = False
    cut_after: Count | None = None
    error_after: Count | None = None  # send `error` as an event of the stream
    times: Count | None = None  # number of attempts that fail; None means all

    def build_deltas(self) -> list[str]:
        if self.text is None and not (self.count or self.reasoning or self.calls or self.refusal):
            return ["Done."]
        timestamp = f"@{TIMESTAMP_PLACEHOLDER}" if self.stamped else ""
        texts = split_deltas(self.text or "") + [f"w{i}{timestamp} " for i in range(self.count)]
        if "split_surrogates" in self.quirks:
            code_units = struct.iter_unpack("<H", "".join(texts).encode("utf-16-le"))
            return [chr(unit) for (unit,) in code_units]
        return texts

    def get_finish_reason(self) -> str:
        return self.finish_reason or ("tool_calls" if self.calls else "stop")

    def count_usage(self, estimated_input_tokens: int) -> Usage:
        """Count one output token for each chunk."""
        chunk_count = len(split_deltas(self.reasoning) + self.build_deltas()) + 3 * len(self.calls)
        input_tokens = estimated_input_tokens if self.prompt_tokens is None else self.prompt_tokens
        return Usage(input_tokens, chunk_count + self.reasoning_tokens)


class Rule(StrictStruct):
    match: str  # a substring of the first line of the last user message
    replies: list[ScriptedReply]  # one for each model call of the turn


class Script(StrictStruct):
    rules: list[Rule]


def split_deltas(text: str | list[str]) -> list[str]:
    if isinstance(text, list):
        return text
    return re.findall(r"\s*[\u3000-\u9fff]{1,3}|\s*[^\s\u3000-\u9fff]+|\s+", text)


def split_in_half(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def sign_reasoning(api_name: str, reasoning: str) -> str:
    digest = hashlib.sha256(reasoning.encode(errors="replace")).hexdigest()
    return f"signed-by-{api_name}-{digest[:16]}"


def find_replies(prompt: str, rules: list[Rule]) -> list[ScriptedReply] | None:
    """Use the directive in `prompt`, else the newest matching rule. Raises ValueError."""
    if match := _DIRECTIVE.search(prompt):
        # Unlike msgspec, `json` accepts the lone surrogates that a script may contain.
        steps, _ = json.JSONDecoder().raw_decode(prompt, match.end())
        return msgspec.convert(steps if isinstance(steps, list) else [steps], list[ScriptedReply])
    first_line = prompt.strip().partition("\n")[0]
    return next((rule.replies for rule in reversed(rules) if rule.match in first_line), None)

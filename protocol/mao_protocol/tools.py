"""Arguments of the local tools, for the server's schemas and the client's validation.

Class names, class docstrings, field names and defaults are sent to the model.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from mao_protocol.wire import decode_json, to_snake_case

# Only the client enforces these constraints; see `remove_client_constraints`.
Count = Annotated[int, Meta(ge=0, le=2**53)]
ShortText = Annotated[str, Meta(max_length=4096)]
CommandText = Annotated[str, Meta(max_length=30_000)]

DEFAULT_LINE_LIMIT = 2000
DEFAULT_HEAD_LIMIT = 100
DEFAULT_OUTPUT_CHARS = 10_000
DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 600_000


class ToolArguments(Struct, forbid_unknown_fields=True):
    """A model expects an argument such as `dry_run` to take effect, so none is ignored."""


class ReadFile(ToolArguments):
    """Read a text file or an image. `offset` is the first line, from 0; `limit` counts lines.

    File tools need `encoding` only for text that is not UTF-8.
    """

    path: ShortText
    offset: Count = 0
    limit: Count = DEFAULT_LINE_LIMIT
    encoding: ShortText = ""


class WriteFile(ToolArguments):
    """Create a file and its directories, or replace a file you have read. Prefer edit_file."""

    path: ShortText
    content: str
    encoding: ShortText = ""


class EditFile(ToolArguments):
    """Replace exact text in a file. `old_string` must occur once, unless `replace_all` is set."""

    path: ShortText
    old_string: str
    new_string: str
    replace_all: bool = False
    encoding: ShortText = ""


class GlobSearch(ToolArguments):
    """Find files by a pattern such as `**/*.py`. Skips what git ignores."""

    pattern: ShortText
    path: ShortText = "."
    head_limit: Count = DEFAULT_HEAD_LIMIT


class GrepSearch(ToolArguments):
    """Search the text of files for a regular expression. Skips what git ignores."""

    pattern: ShortText
    path: ShortText = "."
    glob: ShortText = ""
    ignore_case: bool = False
    context_lines: Count = 0
    max_output_chars: Count = DEFAULT_OUTPUT_CHARS


class Shell(ToolArguments):
    """Run a command in a fresh bash, without input. Calls made together run in order."""

    command: CommandText
    path: ShortText = msgspec.field(default=".", name="workdir")
    timeout_ms: Annotated[int, Meta(le=MAX_TIMEOUT_MS)] = DEFAULT_TIMEOUT_MS


type LocalToolArguments = ReadFile | WriteFile | EditFile | GlobSearch | GrepSearch | Shell

LOCAL_TOOL_TYPES: frozendict[str, type[LocalToolArguments]] = frozendict(
    (to_snake_case(tool_type.__name__), tool_type)
    for tool_type in (ReadFile, WriteFile, EditFile, GlobSearch, GrepSearch, Shell)
)


def decode_arguments(arguments: str) -> dict[str, Any]:
    """Decode a JSON object without its null fields, which models write for omitted arguments."""
    fields = decode_json(arguments, dict[str, Any])
    return {name: value for name, value in fields.items() if value is not None}


def remove_client_constraints(tool_type: type[Struct]) -> type[Struct]:
    """Return a copy of `tool_type` as the server declares it to the model."""
    base_types: dict[Any, type] = {Count: int, ShortText: str, CommandText: str}
    fields = [
        (field.encode_name, base_types.get(field.type, field.type), field.default)
        for field in msgspec.structs.fields(tool_type)
    ]
    namespace = {"__doc__": tool_type.__doc__}
    return msgspec.defstruct(
        tool_type.__name__, fields, bases=(ToolArguments,), namespace=namespace
    )

"""Export and import. Against Mao, export uses only routes that Mao serves."""

import hashlib
import json
import os
import sys
from datetime import datetime
from pathlib import Path
lazy from tempfile import NamedTemporaryFile

import msgspec
from msgspec.structs import asdict, replace

from mao_agent.client.rest import RestClient
from mao_agent.commands.formats import print_json
from mao_agent.commands.manage.markdown import render_markdown
from mao_agent.commands.manage.shared import format_label, list_all_side_tasks, print_result
from mao_agent.config.options import Options
from mao_agent.config.paths import write_private_file
from mao_agent.config.state import StateFile
from mao_agent.errors import INVALID_INPUT_REASONS, TRANSIENT_REASONS, CliError, ExitCode
from mao_agent.output.i18n import _
from mao_protocol.limits import IMPORT_BYTES, MIB
from mao_protocol.objects import Message, RewindExport, Session, SessionExport
from mao_protocol.wire import encode_json
lazy from mao_agent.commands.manage import history_import
lazy from mao_agent.importers.discovery import is_history_file

_MAX_PIPE_MIB = 2 * IMPORT_BYTES // MIB


def export_session(options: Options) -> int:
    document = _build_export(RestClient(options), options.session_id)
    has_md_suffix = (options.output or "").lower().endswith((".md", ".markdown"))
    is_markdown = options.format == "markdown" or (options.format is None and has_md_suffix)
    if options.output and options.output != "-":
        data = render_markdown(document).encode() if is_markdown else _encode_json(document)
        write_private_file(Path(options.output), data)
    elif is_markdown:
        sys.stdout.buffer.write(render_markdown(document).encode())
    else:
        print_json(document, indent=2)
    return ExitCode.OK


def _encode_json(document: SessionExport) -> bytes:
    return msgspec.json.format(encode_json(document), indent=2) + b"\n"


def _build_export(api: RestClient, session_id: int, *, is_nested: bool = False) -> SessionExport:
    session = api.get_session(session_id)
    children = list_all_side_tasks(api, session_id, recursive=False)
    pages = list(api.iter_history_pages(session_id, omit_shared=is_nested))
    return SessionExport(
        "mao-session/1",
        _localize_timestamps(session),
        [_localize_timestamps(message) for page in reversed(pages) for message in page.messages],
        api.list_todos(session_id),
        [_build_export(api, child.id, is_nested=True) for child in children],
        pages[0].shared_message_count,
        _export_rewinds(api, session_id) if session.rewind_count else [],
    )


def _export_rewinds(api: RestClient, session_id: int) -> list[RewindExport]:
    return [
        RewindExport(
            api.get_undone_messages(session_id, rewind.id),
            rewind.previous_message_count,
            rewind.previous_message_time,
        )
        for rewind in api.list_rounds(session_id).rewinds
    ]


def _localize_timestamps[T: (Session, Message)](item: T) -> T:
    """Interpret the naive timestamps in `item` as local time, as Mao's client does."""
    localized = {
        name: value.astimezone()
        for name, value in asdict(item).items()
        if isinstance(value, datetime) and value.tzinfo is None
    }
    return replace(item, **localized) if localized else item


def import_session(options: Options) -> int:
    if options.all:
        return history_import.import_default_paths(options)
    path, is_stdin = Path(options.file), options.file == "-"
    if not (is_stdin or path.is_fifo() or path.is_char_device()):
        return _import_path(options, path)
    # A pipe can be read only once, and identifying the format is a read.
    with NamedTemporaryFile() as copy, sys.stdin.buffer if is_stdin else path.open("rb") as pipe:
        for _index in range(_MAX_PIPE_MIB):
            if not copy.write(pipe.read(MIB)):
                copy.flush()
                return _import_path(options, Path(copy.name))
    raise CliError(
        _("A pipe is limited to {limit} MiB. Name the file instead.", limit=_MAX_PIPE_MIB)
    )


def _import_path(options: Options, path: Path) -> int:
    if path.is_dir() or is_history_file(path):
        return history_import.import_path(options, path)
    return _import_export(options, path)


def _import_export(options: Options, path: Path) -> int:
    try:
        session = _import_once(RestClient(options), _read_document(path))
    except CliError as error:
        if error.reason not in INVALID_INPUT_REASONS:
            raise
        message = _("{file} was not imported: {cause}", file=options.file, cause=error)
        raise CliError(message, error.reason) from None
    text = _("Imported as session {session}", session=format_label(session))
    return print_result(options, session, text)


def _import_once(api: RestClient, document: bytes) -> Session:
    """Keep the idempotency key until the server answers, so that a retry cannot duplicate."""
    key_file = StateFile(f"import-{hashlib.sha256(document).hexdigest()[:16]}", api.server.identity)
    key_file.write_value(key := key_file.read_value() or os.urandom(16).hex())
    try:
        session = api.import_session(document, key)
    except CliError as error:
        if error.reason not in TRANSIENT_REASONS:
            key_file.remove_file()
        raise
    key_file.remove_file()
    return session


def _read_document(path: Path) -> bytes:
    """Return `path` as compact UTF-8 JSON, from any JSON encoding. The server validates it."""
    try:
        with path.open("rb") as file:
            # Twice the server's limit leaves room for indentation.
            content = file.read(2 * IMPORT_BYTES + 1)
        body = _compact_json(content) if len(content) <= 2 * IMPORT_BYTES else content
        if len(body) <= IMPORT_BYTES:
            return body
        cause = _("it is over {limit} MiB.", limit=IMPORT_BYTES // MIB)
    except OSError as error:
        cause = f"{error.strerror}."
    except json.JSONDecodeError as error:
        cause = _(
            "it is not valid JSON at line {line}, column {column} ({cause}).",
            line=error.lineno,
            column=error.colno,
            cause=error.msg.removesuffix(" at"),
        )
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = _("line {line} is not UTF-8. Save the file as UTF-8.", line=line)
    except RecursionError:
        cause = _("its JSON is nested too deeply.")
    except ValueError as error:
        cause = f"{error}."
    raise CliError(cause, "invalid_parameter")


def _compact_json(content: bytes) -> bytes:
    # NaN becomes a string, so that the server rejects it with its JSON path.
    document = json.loads(content, object_pairs_hook=_build_object, parse_constant=str)
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Drop null fields, and reject a duplicate key, which would lose one of its values."""
    fields: dict[str, object] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(_("{name} is given twice in one object", name=repr(name[:80])))
        if value is not None:
            fields[name] = value
    return fields

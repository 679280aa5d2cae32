"""`session import` for other agents' histories: confirmation, progress and the report."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from mao_agent.client.rest import RestClient
from mao_agent.commands.manage.shared import format_label, print_result
from mao_agent.config.options import Options
from mao_agent.errors import CliError, ExitCode
from mao_agent.importers.discovery import Inventory, list_default_paths
from mao_agent.importers.transcript import TOOL_NAMES, Source
from mao_agent.importers.upload import Outcome, Uploader, check_empty_source
from mao_agent.output.confirm import ask_confirmation
from mao_agent.output.i18n import N_, _, ngettext
from mao_agent.output.sanitize import sanitize_line
from mao_protocol.errors import ErrorReason
from mao_protocol.wire import sanitize_text

_COUNT_LABELS = {
    "imported": N_("{count} imported"),
    "updated": N_("{count} updated"),
    "unchanged": N_("{count} unchanged"),
    "deleted": N_("{count} deleted here"),
    "skipped": N_("{count} skipped"),
    "failed": N_("{count} failed"),
}


def import_default_paths(options: Options) -> int:
    paths = list_default_paths()
    if not (existing_paths := [path for path in paths if path.exists()]):
        raise _create_no_history_error(paths)
    return _import_histories(options, existing_paths)


def import_path(options: Options, path: Path) -> int:
    subagents = path.parent / path.stem / "subagents"
    has_subagents = path.is_file() and subagents.is_dir()
    return _import_histories(options, [path, subagents] if has_subagents else [path])


def _create_no_history_error(paths: list[Path]) -> CliError:
    message = _(
        "There is no history of Claude Code, Codex, pi or opencode in {paths}.",
        paths=", ".join(map(str, paths)),
    )
    return CliError(sanitize_text(message))


def _import_histories(options: Options, paths: list[Path]) -> int:
    inventory = Inventory()
    for path in paths:
        inventory.add_path(path)
    sources = list(inventory.sources.values())
    if not (sources or inventory.skipped_files or inventory.failed_files):
        raise _create_no_history_error(paths)
    root_count = sum(not source.parent_origin for source in sources)
    is_single = not options.all and paths[0].is_file() and root_count <= 1
    api = RestClient(options)
    uploader = _create_uploader(api, options)
    outcomes, pending_sources = [], []
    for source in sources:
        if outcome := uploader.check_source(source):
            outcomes.append(outcome)
        else:
            pending_sources.append(source)
    if pending_sources and not (is_single or options.yes or api.server.is_personal):
        # The server records no empty source, so it is pending in every run.
        while pending_sources and (outcome := check_empty_source(pending_sources[-1])):
            outcomes.append(outcome)
            pending_sources.pop()
        if pending_sources:
            _confirm_upload(pending_sources, api.server.url)
    outcomes += _show_progress(uploader.upload_sources(pending_sources), pending_sources)
    return _report_outcomes(api, options, inventory, outcomes, is_single=is_single)


def _create_uploader(api: RestClient, options: Options) -> Uploader:
    try:
        return Uploader(api, restore_deleted=options.restore)
    except CliError as error:
        if error.reason != ErrorReason.NO_SUCH_ROUTE:
            raise
        raise CliError(_("This server cannot import the history of another agent.")) from None


def _confirm_upload(sources: list[Source], url: str) -> None:
    lines = [_("This uploads to {url}, with all tool output and images:", url=url)]
    for tool, name in TOOL_NAMES.items():
        if selected := [source for source in sources if source.origin.startswith(f"{tool}:")]:
            size = sum(source.byte_count for source in selected) / 1e6
            count = ngettext("{count} conversation", "{count} conversations", len(selected))
            lines.append(f"  {name}: {count}, {max(size, 0.1):,.1f} MB")
    print("\n".join(lines), file=sys.stderr)
    if not sys.stdin.isatty():
        raise CliError(_("Nothing was uploaded. Pass --yes to upload without being asked."))
    if not ask_confirmation(_("Upload?")):
        raise CliError(_("Nothing was uploaded."))


def _show_progress(outcomes: Iterable[Outcome], sources: list[Source]) -> Iterator[Outcome]:
    if not (sources and sys.stderr.isatty()):
        yield from outcomes
        return

    def print_line(text: str) -> None:
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    next_time = 0.0
    try:
        print_line(_("Importing {done} of {total}…", done=0, total=len(sources)))
        for count, outcome in enumerate(outcomes, 1):
            if time.monotonic() >= next_time:
                next_time = time.monotonic() + 0.1
                print_line(_("Importing {done} of {total}…", done=count, total=len(sources)))
            yield outcome
    finally:
        print_line("")


def _report_outcomes(
    api: RestClient,
    options: Options,
    inventory: Inventory,
    outcomes: list[Outcome],
    *,
    is_single: bool,
) -> int:
    notes = [*inventory.skipped_files, *inventory.failed_files]
    notes += [(outcome.source.path, note) for outcome in outcomes for note in outcome.notes]
    problems = [{"file": sanitize_text(str(path)), "reason": note} for path, note in sorted(notes)]
    for path, note in sorted(notes):
        print(sanitize_line(sanitize_text(f"{_abbreviate_home(path)}: {note}")), file=sys.stderr)
    roots = [outcome for outcome in outcomes if not outcome.source.parent_origin]
    subagents = Counter(outcome.status for outcome in outcomes if outcome.source.parent_origin)
    counts = Counter[str](outcome.status for outcome in roots)
    counts["skipped"] += len(inventory.skipped_files) + subagents["skipped"]
    counts["failed"] += len(inventory.failed_files) + subagents["failed"]
    subagent_count = subagents["imported"] + subagents["updated"]
    if is_single and roots and roots[0].status == "deleted":
        raise CliError(_("You deleted this session here. Pass --restore to import it again."))
    if is_single and roots and roots[0].session_id:
        session = api.get_session(roots[0].session_id)
        template = {
            "imported": N_("Imported as session {session}"),
            "updated": N_("Updated session {session}"),
        }.get(roots[0].status, N_("Already imported as session {session}"))
        print_result(options, session, _(template, session=format_label(session)))
    else:
        parts = [_(text, count=counts[key]) for key, text in _COUNT_LABELS.items() if counts[key]]
        if subagent_count:
            parts.append(ngettext("{count} subagent", "{count} subagents", subagent_count))
        text = _("Sessions: {counts}", counts=", ".join(parts or [_("{count} imported", count=0)]))
        data = {key: counts[key] for key in _COUNT_LABELS}
        print_result(options, data | {"subagents": subagent_count, "problems": problems}, text)
    has_failed = counts["failed"] or (is_single and not any(item.session_id for item in outcomes))
    return ExitCode.ERROR if has_failed else ExitCode.OK


def _abbreviate_home(path: Path) -> Path:
    return "~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path

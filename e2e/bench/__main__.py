"""Runs the chosen rows for each product in turn, and prints the table as it goes."""

import argparse
import gc
import os
import platform
import resource
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import psutil
import uvloop

from e2e.bench import (
    branching,
    checkpoints,
    fairness,
    file_search,
    history,
    history_import,
    live_sessions,
    mao_product,
    peer_rows,
    peers,
    promotion,
    queries,
    replay,
    report,
    scaling,
    smoke,
    streaming,
    terminal,
)
from e2e.bench.local_product import start_local_product
from e2e.bench.product import populate_databases
from mao_harness.cleanup import ROOT_ENV_VAR, clean_up_on_exit
from tests.support.model import run_scripted_model

# Order matters: `list` needs an empty database, and a process does not return memory it has used.
COMPARED_BENCHMARKS = {
    "idle": queries.measure_idle_memory,
    "list": queries.measure_list,
    "first-delta": streaming.measure_first_delta,
    "streams": streaming.measure_streams,
    "start": terminal.measure_startup,
    "switch": terminal.measure_switch,
    "draw": terminal.measure_rendering,
    "tool": terminal.measure_tool_call,
    "picker": queries.measure_picker,
    "titles": queries.measure_title_search,
    "search": queries.measure_message_search,
    "history": queries.measure_history,
    "promote": promotion.measure_promotion,
    "huge-list": queries.measure_huge_list,
}
POPULATED_ROW_NAMES = "picker", "titles", "search", "history", "promote", "branch", "huge-list"
LOCAL_BENCHMARKS = {
    "branch": branching.measure_branching,
    "adapters": streaming.measure_adapters,
    "import": scaling.measure_import,
    "export": scaling.measure_export,
    "fork": scaling.measure_fork,
    "compaction": scaling.measure_compaction,
    "tool-turn": scaling.measure_tool_turn,
    "file-search": file_search.measure_file_search,
    "checkpoints": checkpoints.measure_checkpoints,
    "pager": history.measure_pager,
    "terms": queries.measure_term_search,
    "markdown": scaling.measure_markdown,
    "personal": scaling.measure_personal_server,
    "smoke": smoke.measure_smoke_run,
    "replay": scaling.measure_replay,
    "live": live_sessions.measure_live_sessions,
    "inbox": live_sessions.measure_inbox,
    "search-burst": fairness.measure_search_burst,
    "import-burst": fairness.measure_import_burst,
    "mismatch": replay.measure_mismatch,
}
DEFAULT_ROW_NAMES = [*COMPARED_BENCHMARKS, *LOCAL_BENCHMARKS, "print", "memory", "history-import"]
ROW_NAMES = [*DEFAULT_ROW_NAMES, "load", "replay-load"]


def parse_arguments():
    parser = argparse.ArgumentParser("nox -s bench --", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", help=f"{', '.join(ROW_NAMES)}; by default all but the last two"
    )
    parser.add_argument("--seed", type=int, default=0, help="seeds the data and the keywords")
    parser.add_argument("--load-seconds", type=int, default=300, help="default: %(default)s")
    for flag, help_text in (mao_product.OPTIONS | peers.OPTIONS | history_import.OPTIONS).items():
        parser.add_argument(flag, help=help_text)
    options = parser.parse_args()
    options.mao_settings = options.mao_url, options.mao_client, options.mao_database
    if any(options.mao_settings) and not all(options.mao_settings):
        parser.error(f"give all of {', '.join(mao_product.OPTIONS)}, or none")
    if unknown_names := [name for name in options.rows if name not in ROW_NAMES]:
        parser.error(f"unknown row {unknown_names[0]}; choose from {', '.join(ROW_NAMES)}")
    if (options.agentsview or "history-import" in options.rows) and not options.history:
        parser.error("the row history-import needs --history")
    options.peer_programs = {}
    for flag in peers.OPTIONS:
        if program := getattr(options, flag.removeprefix("--")):
            if not (path := shutil.which(program)):
                parser.error(f"{flag} {program} is not an executable program")
            options.peer_programs[flag] = os.path.abspath(path)
    if options.load_seconds < 1:
        parser.error("--load-seconds must be at least 1")
    return options


async def run_benchmarks(options, temp_directory):
    """Return the names of the rows that raised an exception."""
    load = partial(streaming.measure_load, seconds=options.load_seconds)
    benchmarks = COMPARED_BENCHMARKS | LOCAL_BENCHMARKS | {"load": load}
    benchmarks["replay-load"] = replay.measure_replay_reliability
    benchmarks["print"] = partial(peer_rows.measure_print_mode, programs=options.peer_programs)
    benchmarks["memory"] = partial(peer_rows.measure_memory, programs=options.peer_programs)
    benchmarks["history-import"] = partial(
        history_import.measure_history_import,
        history_directory=options.history,
        agentsview=options.agentsview,
    )
    async with AsyncExitStack() as stack:
        model = stack.enter_context(run_scripted_model())
        mao = None
        if options.mao_url:
            mao = stack.enter_context(
                mao_product.connect_to_mao(
                    *options.mao_settings, model, temp_directory, options.seed
                )
            )
        local = await stack.enter_async_context(
            start_local_product(model, temp_directory, options.seed)
        )
        print(f"{_describe_machine()}, seed {options.seed}.\n\n{report.HEADER}", flush=True)
        return [
            name
            for name, benchmark in benchmarks.items()
            if name in (options.rows or DEFAULT_ROW_NAMES)
            and not await _run_and_print(
                name, benchmark, local, mao if name in COMPARED_BENCHMARKS else None
            )
        ]


async def _run_and_print(name, benchmark, local, mao):
    try:
        if mao and name in POPULATED_ROW_NAMES:
            await populate_databases(local, mao)
        results = await _collect_measurements(benchmark, local)
        mao_results = await _collect_measurements(benchmark, mao) if mao else []
    except Exception:
        traceback.print_exc()
        return False
    mao_by_label = {result.label: result for result in mao_results}
    for result in results:
        print(report.format_rows(name, result, mao_by_label.get(result.label)), flush=True)
    return True


async def _collect_measurements(benchmark, product):
    gc.collect()
    gc.disable()  # a collection over the generated data would distort a sample
    return [result async for result in benchmark(product)]


def _describe_machine():
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{psutil.cpu_count()} cores, {memory:.0f} GiB, {system}"


def main():
    options, start_time = parse_arguments(), time.monotonic()
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 10_000), hard_limit))
    with (
        tempfile.TemporaryDirectory() as directory,
        clean_up_on_exit(temp_directory := Path(directory).resolve()),
    ):
        os.environ[ROOT_ENV_VAR] = str(temp_directory)
        try:
            failed_names = uvloop.run(run_benchmarks(options, temp_directory))
        except mao_product.MaoSetupError as error:
            sys.exit(str(error))
    print(f"\nTook {time.monotonic() - start_time:.0f} s.")
    if failed_names:
        sys.exit(f"These rows failed: {', '.join(failed_names)}")


main()

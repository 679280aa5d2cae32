"""Importing and searching another agent's history, beside agentsview and ripgrep."""

import json
import os
import secrets
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle
from tempfile import TemporaryFile

import psutil

from e2e.bench.local_product import CLIENT_PATH
from e2e.bench.measure import (
    Measurement,
    collect_samples,
    get_cpu_seconds,
    get_elapsed_ms,
    sample_duration,
    wait_until_idle,
)
from e2e.bench.peers import LocalInstallation
from e2e.bench.product import submit_line
from e2e.bench.terminal import measure_time_to_text, run_and_get_stdout
from mao_agent.local.ripgrep import find_ripgrep

OPTIONS = {
    "--history": "a directory like ~/.claude, for the row `history-import`; it is only read",
    "--agentsview": "the agentsview program, which that row runs too",
}
_RUN_COUNT = 3
_AGENTSVIEW_ENV = {
    "PATH": os.environ["PATH"],
    "AGENTSVIEW_NO_DAEMON": "1",
    "AGENTSVIEW_TELEMETRY_ENABLED": "0",
    "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
}


async def measure_history_import(product, history_directory, agentsview):
    """Each run has a new installation, whose personal server is running when the import starts."""
    if not history_directory:
        return
    projects = os.path.abspath(os.path.join(history_directory, "projects"))
    arguments = "session", "import", projects, "--output-format", "json"
    results, peer_seconds = [], []
    with ExitStack() as stack:
        for _ in range(_RUN_COUNT):
            stack.close()
            root = product.temp_directory / secrets.token_hex(2)
            stack.callback(shutil.rmtree, root)
            client = stack.enter_context(closing(LocalInstallation(root, product.model)))
            stack.callback(client.stop_server)
            peer_env = {"HOME": client.env["HOME"], "CLAUDE_PROJECTS_DIR": projects}
            sync_peer = partial(_run_peer, agentsview, peer_env | _AGENTSVIEW_ENV)
            peer_seconds += [sync_peer() / 1000] if agentsview else []
            results.append(_run_first_import(client, arguments))
        counts, seconds, cpu_seconds, memory_mb = map(list, zip(*results, strict=True))
        peer_samples = {"agentsview": peer_seconds} if agentsview else {}
        yield Measurement(f"Import {counts[0]:,} sessions", seconds, "s", peer_samples=peer_samples)
        yield Measurement("Import: CPU of client, server and database", cpu_seconds, "s")
        yield Measurement("Import: client's peak memory", memory_mb, "MB")

        def import_again():
            assert json.loads(run_and_get_stdout(client, *arguments))["unchanged"] == counts[0]

        samples = await sample_duration(import_again)
        peer_samples = {"agentsview": await sample_duration(sync_peer)} if agentsview else {}
        yield Measurement("Import again, unchanged", samples, peer_samples=peer_samples)
        yield await _measure_search(client, projects)


def _run_first_import(client, arguments):
    """Return the session count, the seconds, all CPU seconds, and the client's peak MB."""
    run_and_get_stdout(client, "ls")
    processes = client.list_processes()
    roots = [process for process in processes if process.parent() not in processes]
    wait_until_idle(*roots)
    initial_cpu, start_time = get_cpu_seconds(*roots), time.perf_counter()
    command, env = [CLIENT_PATH, *arguments], client.build_env()
    with TemporaryFile() as output, subprocess.Popen(command, env=env, stdout=output) as process:
        importer, peak_bytes = psutil.Process(process.pid), 0
        while importer.status() != psutil.STATUS_ZOMBIE:
            peak_bytes = max(peak_bytes, importer.memory_info().rss)
            time.sleep(0.02)
        seconds, usage = time.perf_counter() - start_time, os.wait4(process.pid, 0)[2]
        output.seek(0)
        count = json.load(output)["imported"]
    wait_until_idle(*roots)
    cpu_seconds = get_cpu_seconds(*roots) - initial_cpu + usage.ru_utime + usage.ru_stime
    return count, seconds, cpu_seconds, peak_bytes / 1e6


def _run_peer(program, env):
    start_time = time.perf_counter()
    subprocess.run([program, "sync"], env=env, capture_output=True, check=True)
    return get_elapsed_ms(start_time)


async def _measure_search(client, directory):
    """The keywords are the longest word of each title, shortened so that CJK text yields one."""
    sessions = json.loads(run_and_get_stdout(client, "ls", "--output-format", "json"))
    words = [max(row["title"].rstrip("…").split(), key=len)[:12] for row in sessions[:100]]
    keywords, ripgrep_keywords = cycle(words), cycle(words)
    terminal = client.open_terminal()

    async def search_in_repl():
        submit_line(terminal, f"/search {next(keywords)}")
        elapsed_ms = measure_time_to_text(terminal, "Enter read")
        terminal.type("q")
        terminal.wait_until(lambda: "Enter read" not in terminal.screen, "the panel to close")
        return elapsed_ms

    def run_ripgrep():
        flags = "--files-with-matches", "--ignore-case", "--fixed-strings", "--no-ignore", "--"
        subprocess.check_output([find_ripgrep(), *flags, next(ripgrep_keywords), directory])

    samples = await collect_samples(search_in_repl, min_count=20)
    peer_samples = {"ripgrep": await sample_duration(run_ripgrep)}
    return Measurement("`/search` in it, Enter to rows", samples, peer_samples=peer_samples)

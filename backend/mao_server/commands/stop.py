import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from mao_protocol.discovery import ServerFiles, get_data_directory
from mao_server import cluster
from mao_server.personal.pidfile import terminate_lock_holder

_TIMEOUT_SECONDS = 12


def stop_servers(options: Namespace) -> None:
    data_path = get_data_directory()
    directories = data_path, ServerFiles(data_path, is_demo=True, database_url=None).directory
    stop_directory = partial(_stop_directory, deadline=time.monotonic() + _TIMEOUT_SECONDS)
    with ThreadPoolExecutor() as executor:
        results = list(executor.map(stop_directory, directories))
    print("Stopped." if any(results) else f"Nothing was running in {data_path}.")


def _stop_directory(directory: Path, deadline: float) -> bool:
    was_running = False
    # A server stops its own helper processes; any that remain were orphaned by a kill.
    for pattern in "server*.pid", "helper-*.pid":
        for path in directory.glob(pattern):
            was_running |= terminate_lock_holder(path)
    return cluster.stop_cluster(directory, max(deadline - time.monotonic(), 2)) or was_running

"""`python -m mao_server.personal [--demo]`, the entry point that `mao-agent` spawns."""

import gc
import os
import signal
import sys
lazy from concurrent.futures import ThreadPoolExecutor
lazy from contextlib import nullcontext
lazy from functools import partial

lazy import uvloop

from mao_protocol.imports import enable_lazy_imports
lazy from mao_protocol.discovery import ServerFiles, StartupProgress, get_data_directory
lazy from mao_protocol.environment import mask_secrets
lazy from mao_protocol.errors import ApiError
lazy from mao_protocol.wire import encode_json
lazy from mao_server import cluster
lazy from mao_server.errors import CommandError
lazy from mao_server.personal.demo import prepare_demo
lazy from mao_server.personal.pidfile import acquire_pid_file
lazy from mao_server.personal.replacement import stop_outdated_server
lazy from mao_server.personal.server import run_server


def main() -> None:
    gc.disable()  # imports create no garbage; `asgi_server` enables it when the app is built
    # Our own modules load now, so that an upgrade cannot mix two versions in a running server.
    enable_lazy_imports("mao_server", "mao_protocol")
    mask_secrets()
    is_demo = "--demo" in sys.argv
    external_url = None if is_demo else os.environ.get("MAO_DATABASE_URL", "").strip()
    files = ServerFiles(get_data_directory(), is_demo, external_url)

    def report_progress(progress: StartupProgress) -> None:
        files.progress_file.write_bytes(encode_json(progress))

    def resolve_database_url() -> str:
        on_install = partial(report_progress, StartupProgress("install"))
        return external_url or cluster.ensure_cluster(
            files.directory, on_install, cluster.PERSONAL_OPTIONS
        )

    try:
        if (address := files.read_address()) and address.is_outdated:
            url = resolve_database_url()
            uvloop.run(stop_outdated_server(files, url, is_private=not external_url))
        lock_descriptor = acquire_pid_file(files.pid_file)
        if lock_descriptor is None:
            return  # another process holds the pid file
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped while starting."))
        os.write(lock_descriptor, b"%d" % os.getpid())
        with prepare_demo(files) if is_demo else nullcontext() as demo:
            with ThreadPoolExecutor() as executor:
                url_future = executor.submit(resolve_database_url)
                run_loop, run_main = uvloop.run, run_server  # import while the cluster starts
            run_loop(run_main(files, url_future.result(), is_private=not external_url, demo=demo))
    except (CommandError, ApiError, OSError) as error:
        report_progress(StartupProgress(error=str(error)))
        sys.exit(str(error))


if __name__ == "__main__":
    main()

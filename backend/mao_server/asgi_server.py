"""Runs the app under uvicorn, in this process or in workers that share one port."""

import gc
import multiprocessing
import os
import resource
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory

import uvicorn.server
from litestar import Litestar
from prometheus_client.multiprocess import mark_process_dead
from uvicorn.supervisors.multiprocess import Multiprocess

from mao_protocol import limits
from mao_server.app import Settings, create_app

_WORKER_START_TIMEOUT = 120


class Server(uvicorn.server.Server):
    """Calls `on_ready` once it accepts requests."""

    def __init__(self, app: Litestar, on_ready: Callable[[], object]) -> None:
        super().__init__(_build_config(lambda: app))
        self.app = app
        self._on_ready = on_ready
        # Uvicorn re-raises the signal after a clean shutdown; the exit code must still be 0.
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, lambda *_: setattr(self, "should_exit", True))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()


class _WorkerSupervisor(Multiprocess):
    on_ready: Callable[[], object]

    def init_processes(self) -> None:
        super().init_processes()
        if all(worker.wait_until_ready(_WORKER_START_TIMEOUT) for worker in self.processes):
            self.on_ready()

    def keep_subprocess_alive(self) -> None:
        previous_pids = {worker.pid for worker in self.processes}
        super().keep_subprocess_alive()
        for pid in previous_pids - {worker.pid for worker in self.processes}:
            mark_process_dead(pid)  # type: ignore[no-untyped-call]

    def terminate_all(self) -> None:
        for listener in self.sockets:
            listener.close()  # otherwise new connections queue in the backlog during the drain
        super().terminate_all()


def run_workers(
    settings: Settings, worker_count: int, listener: socket.socket, on_ready: Callable[[], object]
) -> bool:
    """Serve until terminated. Return False if a worker failed to start."""
    with TemporaryDirectory(prefix="mao-metrics-") as metrics_directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
        config = _build_config(partial(_create_worker_app, settings), worker_count)
        supervisor = _WorkerSupervisor(config, [listener])
        supervisor.on_ready = on_ready
        supervisor.run()
    return all((worker.exitcode or 0) <= 0 for worker in supervisor.processes)


def _create_worker_app(settings: Settings) -> Litestar:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    return create_app(settings)


def _build_config(app_factory: Callable[[], Litestar], worker_count: int = 1) -> uvicorn.Config:
    return uvicorn.Config(
        partial(_create_tuned_app, app_factory),
        factory=True,
        workers=worker_count,
        loop="uvloop",
        http="httptools",
        lifespan="on",
        ws_max_size=limits.FRAME_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=None,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        timeout_worker_healthcheck=30,
    )


def _create_tuned_app(app_factory: Callable[[], Litestar]) -> Litestar:
    # The default RLIMIT_NOFILE of 1,024 would cap the number of sockets.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        soft_limit = max(soft_limit, min(hard_limit, 65536))
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    app = app_factory()
    gc.freeze()  # exclude start-up objects from later collections
    gc.enable()
    # With 2,000 sockets a full collection pauses all streams for up to 200 ms. Keep it rare but
    # enabled: each closed socket leaves about 16 KB of cyclic garbage.
    gc.set_threshold(*gc.get_threshold()[:2], 300)
    return app

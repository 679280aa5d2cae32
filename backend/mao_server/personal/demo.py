"""The demo's `mao-mock` subprocesses: the scripted model and the session generator."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mao_protocol.discovery import ServerAddress, ServerFiles, StartupProgress
from mao_protocol.wire import encode_json
from mao_server import cluster
from mao_server.errors import CommandError
from mao_server.personal.pidfile import acquire_pid_file, terminate_lock_holder

# The generated sessions reference these names.
MODELS = "scripted", "scripted-mini"
AGENTS = {
    "Assistant": "You are a helpful assistant.",
    "Reviewer": "You review code, and say what is wrong with it.",
}
_UNSEEDED_MARKER = "unseeded"


@dataclass
class Demo:
    files: ServerFiles
    model_process: subprocess.Popen[str]

    def read_model_url(self) -> str:
        assert self.model_process.stdout
        if url := self.model_process.stdout.readline().strip():
            return url
        raise CommandError(f"The scripted model did not start; see {self.files.log_file}.")

    def seed_sessions(self, address: ServerAddress) -> None:
        marker_file = self.files.directory / _UNSEEDED_MARKER
        if not marker_file.exists():
            return
        self.files.progress_file.write_bytes(encode_json(StartupProgress("seed")))
        workspace = self.files.directory / "workspace"
        (workspace / "web").mkdir(parents=True, exist_ok=True)
        arguments = "--into", f"http://127.0.0.1:{address.port}", "--workspace", str(workspace)
        with _run_helper(self.files, "generate", *arguments, MAO_TOKEN=address.token) as generator:
            generator.communicate()
        if generator.returncode != 0:
            message = f"The demo's sessions could not be generated; see {self.files.log_file}."
            raise CommandError(message)
        marker_file.unlink()


@contextmanager
def prepare_demo(files: ServerFiles) -> Iterator[Demo]:
    for pid_file in files.directory.glob("helper-*.pid"):
        terminate_lock_holder(pid_file)
    pgdata, marker_file = files.directory / "postgres", files.directory / _UNSEEDED_MARKER
    if not pgdata.exists():
        marker_file.touch()
    elif marker_file.exists():
        # Clients cannot connect until seeding completes, so the database has no user data.
        cluster.stop_cluster(files.directory)
        shutil.rmtree(pgdata)
    with _run_helper(files, "model", "--port", "0", "--pace-ms", "15") as model_process:
        yield Demo(files, model_process)


@contextmanager
def _run_helper(files: ServerFiles, *arguments: str, **env: str) -> Iterator[subprocess.Popen[str]]:
    """Run `mao-mock`. It inherits the pid file's lock, so `stop` can find it if it is orphaned."""
    pid_file = files.directory / f"helper-{arguments[0]}.pid"
    while (lock_descriptor := acquire_pid_file(pid_file)) is None:
        pass  # another process is probing the lock
    process = subprocess.Popen(
        [sys.executable, "-Pm", "mao_mock", *arguments],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | env,
        pass_fds=[lock_descriptor],
    )
    os.write(lock_descriptor, b"%d" % process.pid)
    os.close(lock_descriptor)
    with process:
        try:
            yield process
        finally:
            process.kill()

"""Discovery and startup of the data directory's personal server."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
lazy import subprocess
lazy from http.client import HTTPConnection

import msgspec

from mao_agent.client.server import Server, get_configured_server
from mao_agent.config.models import read_models
from mao_agent.config.options import Options
from mao_agent.config.settings import list_key_variables
from mao_agent.errors import CliError
from mao_agent.output.i18n import N_, _
from mao_protocol import discovery
from mao_protocol.discovery import ModelHandover, ServerAddress, ServerFiles, StartupProgress
from mao_protocol.objects import Envelope
from mao_protocol.wire import decode_json, encode_json

_STEP_TIMEOUT_SECONDS = 180  # does not apply to the install step
_REPLACE_INTERVAL_SECONDS = 2
_STEP_MESSAGES = {
    "start": N_("Starting your personal server…"),
    "install": N_("Installing PostgreSQL from conda-forge, once…"),
    "seed": N_("Generating the demo's sessions, once…"),
}
_prestarted_polls: dict[Path, Callable[[], int | None]] = {}  # by pid file


def ensure_server(
    is_demo: bool,
    log: Callable[[str], None],
    process_id: str = "",
    previous: Server | None = None,
    *,
    is_chat: bool = True,
) -> Server:
    """Return the running server. Call before each connection, as a dead server's port is reused.

    The models are handed over unless the server is `previous`, which has them already. An
    outdated server cannot accept them, so with `is_chat` this waits until it can be replaced.
    """
    files = _get_server_files(is_demo)
    try:
        while True:
            address = files.read_address()
            if address and previous and address.token == previous.token:
                return previous
            models = [] if is_demo else read_models()
            if address and address.is_outdated:
                _replace_server(files, is_demo, log, should_wait=is_chat and bool(models))
                address = files.read_address()
            address = address or _start_server(files, is_demo, log)
            if address.is_outdated and models:
                if is_chat:
                    continue
                models = []
            model_ids = _send_models(ModelHandover(process_id, models), address, files)
            if model_ids is not None:
                url, identity = f"http://127.0.0.1:{address.port}", f"personal:{files.address_file}"
                return Server(url, identity, address.token, is_personal=True, model_ids=model_ids)
    except OSError as error:
        message = _(
            "Cannot use the personal server in {directory}: {cause}. "
            "Try `mao-server stop`, or another MAO_DATA_DIR.",
            directory=files.directory,
            cause=error.strerror or error,
        )
        raise CliError(message) from error


def prestart_server(options: Options) -> None:
    """Spawn the personal server if it is selected and stopped, so that it starts during imports.

    `ensure_server` waits for it, and reports any error.
    """
    with suppress(OSError, CliError):
        files = _get_server_files(options.demo)
        if not (get_configured_server(options) or discovery.is_locked(files.pid_file)):
            _prestarted_polls[files.pid_file] = _spawn_server(files, options.demo)


def _get_server_files(is_demo: bool) -> ServerFiles:
    database_url = os.environ.get("MAO_DATABASE_URL", "").strip()
    return ServerFiles(discovery.get_data_directory(), is_demo, database_url)


def _replace_server(
    files: ServerFiles, is_demo: bool, log: Callable[[str], None], should_wait: bool
) -> None:
    """Return when the outdated server is gone or, unless `should_wait`, has an active run."""
    has_reported_wait = False
    while _is_outdated(files):
        poll_process = _spawn_server(files, is_demo)  # exits with 0 if there is an active run
        while _is_outdated(files) and poll_process() is None:
            time.sleep(0.01)
        _check_exit_code(poll_process(), files)
        if not (should_wait and _is_outdated(files)):
            return
        if not has_reported_wait:
            has_reported_wait = True
            log(_("Waiting for a run on the older personal server. mao-server stop ends it now."))
        time.sleep(_REPLACE_INTERVAL_SECONDS)


def _is_outdated(files: ServerFiles) -> bool:
    address = files.read_address()
    return bool(address and address.is_outdated)


def _check_exit_code(exit_code: int | None, files: ServerFiles) -> None:
    if exit_code:
        message = _("The personal server did not start; see {log}.", log=files.log_file)
        raise CliError(_read_progress(files).error or message)


def _start_server(files: ServerFiles, is_demo: bool, log: Callable[[str], None]) -> ServerAddress:
    """Spawn a server and wait for the one that acquires the lock; concurrent ones exit with 0."""
    step, deadline, poll_process = "", 0.0, _prestarted_polls.pop(files.pid_file, None)
    while not (address := files.read_address()):
        _check_exit_code(poll_process() if poll_process else None, files)
        if not discovery.is_locked(files.pid_file) and (not poll_process or poll_process() == 0):
            poll_process = _spawn_server(files, is_demo)
        if (latest_step := _read_progress(files).step) != step:
            step, deadline = latest_step, time.monotonic() + _STEP_TIMEOUT_SECONDS
            log(_(_STEP_MESSAGES[step]))
        if step != "install" and time.monotonic() > deadline:
            raise TimeoutError(_("startup timed out; see {log}", log=files.log_file))
        time.sleep(0.004)
    return address


def _spawn_server(files: ServerFiles, is_demo: bool) -> Callable[[], int | None]:
    data_root = discovery.get_data_directory()
    for directory in data_root, files.directory:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.progress_file.unlink(missing_ok=True)
    # A key variable that no model of this client uses may be named by `mao-server model add`.
    key_variables = list_key_variables() if is_demo else {m.api_key_env for m in read_models()}
    excluded_names = {"MAO_TOKEN", *key_variables}
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    files.log_file.touch(mode=0o600)
    with files.log_file.open("a") as log_file:
        return subprocess.Popen(
            [sys.executable, "-Pm", "mao_server.personal", *(["--demo"] if is_demo else [])],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            cwd="/",
            env=environment | {"MAO_DATA_DIR": str(data_root)},
            start_new_session=True,
        ).poll


def _read_progress(files: ServerFiles) -> StartupProgress:
    try:
        return decode_json(files.progress_file.read_bytes(), StartupProgress)
    except FileNotFoundError, msgspec.DecodeError:
        return StartupProgress()


def _send_models(
    handover: ModelHandover, address: ServerAddress, files: ServerFiles
) -> dict[str, int] | None:
    """Return the id of each model by name, or None if the server at `address` has exited."""
    if not handover.models:
        return {}
    with closing(HTTPConnection("127.0.0.1", address.port, timeout=30)) as connection:
        try:
            connection.connect()
            # If the lock is still held after connecting, the peer is the personal server.
            if files.read_address() != address:
                return None
            headers = {"Authorization": f"Bearer {address.token}"}
            connection.request("PUT", discovery.MODELS_PATH, encode_json(handover), headers)
            response = decode_json(connection.getresponse().read(), Envelope[list[int]])
        except ConnectionError:
            time.sleep(0.1)  # an exiting process may close its socket before it releases the lock
            if files.read_address() == address:
                raise
            return None
    if response.data is None:
        raise CliError(response.message)
    return dict(zip((model.name for model in handover.models), response.data, strict=True))

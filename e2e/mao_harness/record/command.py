"""Records a session, replays it once, and writes the cassette and the test."""

import os
import re
import shutil
import sys
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from mao_harness.api import connect_api
from mao_harness.cleanup import create_watched_directory
from mao_harness.errors import HarnessError
from mao_harness.record.script import Script
from mao_harness.record.session import InteractiveSession
from mao_harness.replay import are_sockets_closed, find_cassette_directory
from mao_harness.sandbox import Sandbox, parse_client_command
from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from mao_mock.secrets import find_environment_secrets

# Like pytest's, this path is longer than the recording's, so text after it wraps differently.
_REPLAY_DIRECTORY_NAME = "replay-of-the-recording-in-a-longer-path"


def record_test(options: Namespace) -> int:
    name = options.name.replace("-", "_")
    if not re.fullmatch(r"\w{1,100}", name) or not f"test_{name}".isidentifier():
        raise HarnessError(f"{name!r} cannot name a test. Use letters, digits and underscores.")
    test_path = options.directory / f"test_{name}.py"
    cassette_path = find_cassette_directory(test_path.absolute(), Path.cwd()) / f"{name}.jsonl"
    for path in test_path, cassette_path:
        if path.exists() and not options.force:
            raise HarnessError(f"{path} exists. Choose another name, or pass --force.")
    if options.files and not options.files.is_dir():
        raise HarnessError(f"{options.files} is not a directory. Pass one to --files.")
    client_command = parse_client_command(options.mao_client)
    api = connect_api(options.upstream, options.token_env)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise HarnessError("Standard input or output is not a terminal. Run `record` in one.")
    for path in test_path, cassette_path:
        path.parent.mkdir(parents=True, exist_ok=True)

    print(f"Recording {api.url} until you leave the client.")
    print("The session is then replayed once, which runs its local tool calls again.\n")
    with create_watched_directory() as root:
        recording_path = root / cassette_path.name
        secrets = [api.token, *find_environment_secrets(os.environ)]
        recorder = Recorder(api.url, recording_path, secrets)
        with closing(Sandbox(root / "record", client_command)) as sandbox:
            script = _record_script(name, options, sandbox, recorder, api.token)
        script.redact_secrets(recorder.redactor)
        shutil.copy(recording_path, cassette_path)  # keeps the mode 0600
        print("\nReplaying…", flush=True)
        try:
            with closing(Sandbox(root / _REPLAY_DIRECTORY_NAME, client_command)) as sandbox:
                script.check_replay(sandbox, cassette_path, recorder.redactor)
        except AssertionError as error:
            print(f"The replay failed, so the test needs editing: {error}", file=sys.stderr)
            return 1
        finally:  # the user's keys are saved also after a failed or interrupted replay
            test_path.write_text(script.render_source(test_path.parent))
            print(f"Wrote {test_path} and {os.path.relpath(cassette_path)}.")
    print(f"The replay passed. Run it with: pytest {test_path}")
    return 0


def _record_script(
    name: str, options: Namespace, sandbox: Sandbox, recorder: Recorder, token: str
) -> Script:
    columns, rows = os.get_terminal_size()
    launch_options: dict[str, Any] = {"columns": columns or 100, "rows": rows or 30}
    if language := os.environ.get("MAO_LANG"):
        launch_options["env"] = {"MAO_LANG": language}
    if options.files:
        sandbox.copy_files(options.files)
    with in_thread(recorder) as proxy:
        sandbox.connect(proxy.url, token)
        terminal = sandbox.launch(*options.arguments, **launch_options)
        actions = InteractiveSession(terminal, proxy).run_until_exit()
        with suppress(TimeoutError):  # the client's last frames may be in transit
            proxy.wait_for(are_sockets_closed, timeout=5)
    return Script(name, options.arguments, launch_options, options.files, actions)

"""The `mao-mock` command. Imports are lazy so that a subcommand loads only what it needs."""

import argparse
import asyncio
import os
import signal
import sys
from pathlib import Path

import msgspec

from mao_mock.backend import Backend, MockConfigError
lazy from mao_mock.child import run_command
lazy from mao_mock.control import serve_backend
lazy from mao_mock.exportfile import load_account
lazy from mao_mock.generate import generate_scenario
lazy from mao_mock.model.command import run_model
lazy from mao_mock.recording import cassette
lazy from mao_mock.recording.record import Recorder
lazy from mao_mock.recording.replay import Replayer
lazy from mao_mock.recording.rerecord import save_cassette
lazy from mao_mock.secrets import find_environment_secrets
lazy from mao_mock.simulation.simulation import Simulation
lazy from mao_mock.upload import upload_scenario

_EXAMPLE = """\
example:
  mao-mock generate -o account.yaml && mao-mock serve account.yaml --port 9081
  MAO_BASE_URL=http://127.0.0.1:9081 MAO_TOKEN=any mao-agent
  mao-mock replay chat.jsonl -- mao-agent -p hello"""


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mao-mock",
        description="A mock session server that scripts, records and replays.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    serve = commands.add_parser("serve", help="serve a scenario or an exported session")
    serve.add_argument("file", type=Path, help="a scenario, or the JSON of `session export`")
    serve.add_argument("--no-cursors", action="store_true", help="emulate Mao's own server")
    serve.set_defaults(run=_serve_scenario)

    record = commands.add_parser("record", help="write a real server's traffic to a cassette")
    record.add_argument("cassette", type=Path)
    record.add_argument("--upstream", required=True, metavar="URL")
    record.add_argument("--force", action="store_true", help="replace an existing cassette")
    record.set_defaults(run=_record_cassette)

    replay = commands.add_parser(
        "replay",
        help="replay a cassette",
        usage="%(prog)s CASSETTE [options] [-- COMMAND ...]",
    )
    replay.add_argument("cassette", type=Path)
    replay.add_argument("command", nargs="*", help="run this client, and fail on any mismatch")
    replay.add_argument("--pace", choices=["instant", "recorded"], default="instant")
    replay.set_defaults(run=_replay_cassette)

    generate = commands.add_parser("generate", help="generate a sample account")
    generate.add_argument("--sessions", type=int, default=477, metavar="N", help="default: 477")
    generate.add_argument("--seed", type=int, default=0)
    generate.add_argument("--workspace", default="/srv/shop", help="workspace of LOCAL sessions")
    target = generate.add_mutually_exclusive_group()
    target.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: stdout")
    target.add_argument("--into", metavar="URL", help="import into this server, as MAO_TOKEN")
    generate.set_defaults(run=_generate_account)

    model = commands.add_parser("model", help="a scripted OpenAI and Anthropic endpoint")
    add_option = model.add_argument
    add_option("--script", type=Path, metavar="FILE", help="rules and replies, in TOML")
    add_option("--api-key-env", metavar="VAR", help="require the API key in this variable")
    add_option("--context-window", type=int, metavar="N", help="reject requests over N tokens")
    add_option("--pace-ms", type=float, default=0, metavar="MS", help="delay between demo chunks")
    model.set_defaults(run=lambda args: run_model(args))  # the lambda keeps the import lazy

    for server in serve, record, replay, model:
        server.add_argument("--port", type=int, default=0, help="default: 0, any free port")
    return parser


def _serve_scenario(args: argparse.Namespace) -> int:
    scenario, export = load_account(args.file)
    return _run_backend(Simulation(scenario, export, cursors=not args.no_cursors), args.port)


def _record_cassette(args: argparse.Namespace) -> int:
    if args.cassette.exists() and not args.force:
        raise MockConfigError(f"{args.cassette} exists. Pass --force to overwrite it.")
    secrets = find_environment_secrets(os.environ)
    if not args.cassette.is_file():
        return _run_backend(Recorder(args.upstream, args.cassette, secrets), args.port)
    recording = args.cassette.with_name(f"{args.cassette.name}.new")
    status = _run_backend(Recorder(args.upstream, recording, secrets), args.port)
    if status:
        print(f"Kept {args.cassette}. The failed recording is {recording}.", file=sys.stderr)
        return status
    if not save_cassette(recording, args.cassette):
        print(f"Kept {args.cassette}: only ids and timing differ.", file=sys.stderr)
    recording.unlink()
    return 0


def _replay_cassette(args: argparse.Namespace) -> int:
    lines = cassette.load_cassette(args.cassette)
    replayer = Replayer(lines, is_paced=args.pace == "recorded", is_terse=bool(args.command))
    if not args.command:
        return _run_backend(replayer, args.port)
    status = asyncio.run(run_command(replayer, args.port, args.command))
    # Whatever follows the first mismatch is its consequence.
    return _report_problems(replayer.get_mismatches()[:1] or replayer.get_problems()) or status


def _run_backend(backend: Backend, port: int) -> int:
    async def serve_until_signal() -> None:
        stop_event = asyncio.Event()
        for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        async with serve_backend(backend, port) as url:
            print(url, flush=True)
            await stop_event.wait()

    asyncio.run(serve_until_signal())
    return _report_problems(backend.get_problems())


def _report_problems(problems: list[str]) -> int:
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


def _generate_account(args: argparse.Namespace) -> int:
    token = os.environ.get("MAO_TOKEN", "").strip()
    if args.into and not token:
        raise MockConfigError("Set MAO_TOKEN to a token of the account to import into.")
    if not 0 <= args.sessions <= 100_000:
        raise MockConfigError("--sessions must be between 0 and 100000.")
    scenario = generate_scenario(args.sessions, args.seed, args.workspace)
    if args.into:
        print(f"Imported {len(upload_scenario(scenario, args.into, token))} sessions.")
    elif args.output:
        args.output.write_bytes(msgspec.yaml.encode(scenario))
    else:
        sys.stdout.buffer.write(msgspec.yaml.encode(scenario))
    return 0


def main() -> None:
    args = _build_parser().parse_args()
    try:
        sys.exit(args.run(args))
    except (MockConfigError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            sys.exit(f"mao-mock: {error.filename}: {error.strerror}")
        sys.exit(f"mao-mock: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

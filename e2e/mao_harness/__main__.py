"""The `mao-e2e` command. Imports are lazy, so that a missing extra is reported in one line."""

import argparse
import sys
from pathlib import Path

from mao_harness.errors import HarnessError, check_extra_installed
from mao_harness.interrupts import install_interrupt_handler
lazy from mao_harness.record.command import record_test
lazy from mao_harness.smoke.command import run_smoke

_EXAMPLES = """\
examples:
  mao-e2e smoke --url https://mao.example.com --token-env SMOKE_TOKEN
  mao-e2e record weekly_report --upstream https://mao.example.com
  pytest -p mao_harness.plugin"""


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mao-e2e",
        description="Test a deployed server, or turn a client session into a test.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    smoke = commands.add_parser("smoke", help="run the smoke scenarios against a server")
    add_option = smoke.add_argument
    add_option("--url", help="the server; without it, the mock. MAO_BASE_URL is never read")
    add_option("--token-env", metavar="VAR", help="the variable that holds a token for --url")
    add_option(
        "--model",
        action="append",
        default=[],
        metavar="NAME",
        help="default: the server's default; a second one is for the session switched to",
    )
    add_option(
        "--timeout",
        type=_parse_seconds,
        default=120,
        metavar="SECONDS",
        help="the limit for each of the model's answers; default: %(default)s",
    )
    add_option(
        "--junit",
        type=Path,
        default="build/e2e/smoke.xml",
        metavar="FILE",
        help="default: %(default)s",
    )
    smoke.set_defaults(run=lambda options: run_smoke(options))  # the lambda keeps the import lazy

    record = commands.add_parser("record", help="use the client, and get a cassette and a test")
    add_option = record.add_argument
    add_option("name", metavar="NAME", help="writes test_NAME.py and cassettes/NAME.jsonl")
    add_option("arguments", nargs="*", metavar="ARG", help="after `--`: the client's arguments")
    add_option("--upstream", required=True, metavar="URL", help="the server to record")
    add_option("--token-env", default="MAO_TOKEN", metavar="VAR", help="default: %(default)s")
    add_option("--directory", type=Path, default="e2e", metavar="DIR", help="default: %(default)s")
    add_option("--files", type=Path, metavar="DIR", help="copy DIR into the client's workspace")
    add_option("--force", action="store_true", help="replace an existing test and cassette")
    record.set_defaults(run=lambda options: record_test(options))

    for command in smoke, record:
        command.add_argument("--mao-client", metavar="COMMAND", help="default: mao-agent")
    return parser


def _parse_seconds(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 3600):
        raise argparse.ArgumentTypeError("must be a whole number from 1 to 3600")
    return int(text)


def main() -> None:
    options = _build_parser().parse_args()
    install_interrupt_handler()
    try:
        check_extra_installed()
        if not __debug__:
            raise HarnessError("Assertions are disabled. Unset PYTHONOPTIMIZE and omit -O.")
        sys.exit(options.run(options))
    except (HarnessError, OSError) as error:
        print(f"mao-e2e: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("mao-e2e: Interrupted.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()

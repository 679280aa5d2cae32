"""The `mao-mock model` command."""

import argparse
import os
import socket
import sys

import msgspec
import uvloop
from aiohttp import web

from mao_mock.model.app import ScriptedModel
from mao_mock.model.script import Script


def run_model(args: argparse.Namespace) -> None:
    model = ScriptedModel(context_window=args.context_window, pace_ms=args.pace_ms)
    if variable := args.api_key_env:
        model.api_key = os.environ.get(variable) or sys.exit(f"{variable} is not set.")
    if args.script:
        try:
            text = args.script.read_text(encoding="utf-8-sig")
            model.rules = msgspec.toml.decode(text, type=Script).rules
        except (OSError, ValueError, msgspec.DecodeError) as error:
            sys.exit(f"Cannot read the script {args.script}: {error}")
    try:
        listener = socket.create_server(("127.0.0.1", args.port), backlog=1024)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {args.port}: {error}. Try --port 0.")
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    web.run_app(
        model.create_app(),
        sock=listener,
        backlog=1024,
        print=None,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        loop=uvloop.new_event_loop(),
    )

import asyncio
import errno
import os
import socket
from argparse import Namespace
from functools import partial

from mao_server.commands.database import resolve_database_url
from mao_server.db.connection import open_database
from mao_server.db.migrate import apply_migrations
from mao_server.errors import CommandError

# Lazy, so that an unavailable port or database is reported before Litestar is imported.
lazy from mao_server.app import Settings, create_app
lazy from mao_server.asgi_server import Server, run_workers


def run_server(options: Namespace) -> None:
    with _create_listener(options.host, options.port) as listener:
        url = resolve_database_url()
        asyncio.run(_migrate_database(url))
        settings = Settings(url, options.drain_seconds, options.log_level)
        host = f"[{options.host}]" if ":" in options.host else options.host
        print_url = partial(print, f"http://{host}:{listener.getsockname()[1]}", flush=True)
        if options.workers == 1:
            Server(create_app(settings), print_url).run([listener])
        elif not run_workers(settings, options.workers, listener, print_url):
            raise CommandError("A worker failed; see the log above.")


async def _migrate_database(url: str) -> None:
    async with open_database(url):
        await apply_migrations()


def _create_listener(host: str, port: int) -> socket.socket:
    if not host:
        raise CommandError("--host is empty. To listen on every interface, give 0.0.0.0.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CommandError(f"Port {port} is in use. Choose another with --port.") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        message = f"Cannot listen on {host}:{port}: {cause}. Check --host and --port."
        raise CommandError(message) from None

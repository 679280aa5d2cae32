from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from mao_server.accounts.tokens import authenticate_token

Connection = ASGIConnection[Any, Any, Any, Any]


def get_bearer_token(connection: Connection) -> str:
    for name, value in connection.scope["headers"]:
        if name == b"authorization" and value[:7].lower() == b"bearer ":
            return value[7:].decode("latin-1").strip()
    return ""


async def require_login(connection: Connection, handler: BaseRouteHandler) -> None:
    connection.scope["auth"] = await authenticate_token(get_bearer_token(connection))

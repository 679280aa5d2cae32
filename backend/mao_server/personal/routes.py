"""The personal server's additions: the model configuration route and the origin guard."""

from litestar import put
from litestar.config.app import AppConfig
from litestar.handlers import BaseRouteHandler
from litestar.params import JSONBody

from mao_protocol.discovery import MODELS_PATH, ModelHandover
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import Envelope
from mao_server.accounts.guard import Connection, require_login
from mao_server.accounts.tables import Account
from mao_server.personal.handover import accept_handover
from mao_server.web import WireRequest, build_envelope


def add_personal_routes(config: AppConfig) -> AppConfig:
    config.guards.append(_reject_browser_requests)
    config.route_handlers += _put_models, _reject_outdated_client
    return config


async def _reject_browser_requests(connection: Connection, handler: BaseRouteHandler) -> None:
    """A browser sends an Origin header or, after DNS rebinding, a non-loopback Host header."""
    host = connection.headers.get("host", "").partition(":")[0]
    if "origin" in connection.headers or host not in ("127.0.0.1", "localhost"):
        message = "The personal server rejects browser requests."
        raise ApiError(ErrorReason.FORBIDDEN_ORIGIN, message)


@put(MODELS_PATH, guards=[require_login], include_in_schema=False)
async def _put_models(request: WireRequest, data: JSONBody[ModelHandover]) -> Envelope[list[int]]:
    if await Account.exists().where(Account.id != request.auth.user_id, Account.disabled.eq(False)):
        raise ApiError(
            ErrorReason.INVALID_PARAMETER,
            "This database has other users, who would get your models too. Unset MAO_MODEL and "
            "remove the models of config.toml, or use another database (MAO_DATABASE_URL, "
            "MAO_DATA_DIR).",
        )
    return build_envelope(await accept_handover(request.auth.user_id, data))


@put("/api/personal/model", guards=[require_login], include_in_schema=False)
async def _reject_outdated_client() -> None:
    """A REPL of version 0.1.0 that was open during the upgrade prints this error."""
    raise ApiError(
        ErrorReason.INVALID_PARAMETER,
        "mao-sessions was upgraded. Exit, and continue with `mao-agent --continue`.",
    )

from litestar import get, post
from litestar.params import JSONBody

from mao_protocol.bodies import Credentials, RefreshRequest
from mao_protocol.objects import Envelope, LoginResult, User
from mao_server.accounts import signin, tokens, users
from mao_server.accounts.guard import get_bearer_token
from mao_server.web import WireRequest, build_envelope


@post("/auth/login", status_code=200, security=[{}])
async def log_in(request: WireRequest, data: JSONBody[Credentials]) -> Envelope[LoginResult]:
    address = request.client.host if request.client else ""
    return build_envelope(await signin.log_in(data.username, data.password, address))


@post("/auth/refresh", status_code=200, security=[{}])
async def refresh_login(data: JSONBody[RefreshRequest]) -> Envelope[LoginResult]:
    return build_envelope(await signin.refresh_login(data.refresh_token))


@post("/auth/logout", status_code=200, security=[{}])
async def log_out(request: WireRequest) -> Envelope[None]:
    """Revoke the login of the bearer token, which may be an access token or a refresh token."""
    await tokens.revoke_login(get_bearer_token(request))
    return build_envelope(None)


@get("/users/me")
async def get_current_user(request: WireRequest) -> Envelope[User]:
    return build_envelope(await users.fetch_user(request.auth.user_id))


PUBLIC_ROUTES = [log_in, refresh_login, log_out]
ROUTES = [get_current_user]

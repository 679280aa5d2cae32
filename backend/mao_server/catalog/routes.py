from litestar import get
from litestar.params import FromQuery

from mao_protocol.objects import Agent, Envelope, Model
from mao_server.catalog import queries
from mao_server.web import build_envelope


@get("/agents")
async def list_agents(keyword: FromQuery[str] = "") -> Envelope[list[Agent]]:
    """List agents: the default first, then newest first."""
    substring = keyword.strip().casefold()
    agents = await queries.list_agents()
    return build_envelope([agent for agent in agents if substring in agent.name.casefold()])


@get("/models/active")
async def list_models() -> Envelope[list[Model]]:
    return build_envelope(await queries.list_models())


ROUTES = [list_agents, list_models]

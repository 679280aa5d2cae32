"""The backend that serves a scenario."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mao_mock.backend import Backend, GateRegistry, HttpRequest, HttpResponse, SocketConnection
from mao_mock.scenario import Scenario
from mao_mock.simulation.account import Account
from mao_mock.simulation.dispatcher import CommandDispatcher
from mao_mock.simulation.hub import Hub
from mao_mock.simulation.routes import RouteContext, dispatch_request
from mao_protocol.errors import ApiError
from mao_protocol.objects import SessionExport


class Simulation(Backend):
    """With `cursors` False, emulate Mao: no frame numbers, no replay and no list paging."""

    def __init__(
        self, scenario: Scenario, export: SessionExport | None = None, *, cursors: bool = True
    ) -> None:
        super().__init__()
        self._export = export
        self._hub = Hub(Account(scenario, export), cursors)
        self._responses: dict[tuple[str, str], HttpResponse] = {}  # by path and idempotency key

    @asynccontextmanager
    async def run_lifespan(self, gates: GateRegistry) -> AsyncIterator[None]:
        self._dispatcher = CommandDispatcher(self._hub, gates)
        yield

    def reset_state(self, gates: GateRegistry) -> None:
        self._dispatcher.abort_runs()
        self._responses.clear()
        self._hub = Hub(Account(self._hub.account.scenario, self._export), self._hub.has_cursors)
        self._dispatcher = CommandDispatcher(self._hub, gates)

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        key = request.entry.path, request.headers.get("Idempotency-Key", "")
        context = RouteContext(self._hub, self._hub.account, request)
        try:
            response = self._responses.get(key) or HttpResponse.from_data(dispatch_request(context))
        except ApiError as error:
            return HttpResponse.from_error(error.reason, error.message)
        if key[1] and self._hub.has_cursors:
            self._responses[key] = response
        return response

    async def handle_connection(self, connection: SocketConnection) -> None:
        await self._dispatcher.handle_connection(connection)

import io
import re

import aiohttp
import jsonschema_rs
import pytest

from mao_protocol import limits


async def test_api_reference_serves_its_own_assets(server):
    async with aiohttp.ClientSession(server.url, raise_for_status=True) as http:
        page = await (await http.get("/api/docs")).text()
        assets = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert len(assets) == 3
        for asset in assets:
            assert asset.startswith("/api/")
            assert len(await (await http.get(asset)).read()) > 10_000
        schema = await (await http.get("/api/docs/openapi.json")).json()
    assert "post" in schema["paths"]["/api/v1/sessions/{id}/promote-side-task"]


@pytest.fixture
async def document(server):
    async with aiohttp.request("GET", f"{server.url}/api/docs/openapi.json") as response:
        return await response.json()


def test_operation_ids_are_short_and_stable(document):
    """Generated clients use these ids as method names."""
    ids = {operation["operationId"] for p in document["paths"].values() for operation in p.values()}
    assert all(re.fullmatch("[a-z][A-Za-z]{,30}", operation_id) for operation_id in ids)
    assert ids >= {
        *("logIn", "refreshLogin", "logOut", "getCurrentUser", "listAgents", "listModels"),
        *("listSessions", "searchSessions", "postSession", "importDocument", "getSession"),
        *("patchSession", "removeSession", "markRead", "archiveSession", "unarchiveSession"),
        *("listMessages", "listTodos", "patchTodo", "removeTodo", "listSideTasks"),
        *("listSubagents", "promoteSession", "checkLiveness", "checkReadiness"),
    }


@pytest.mark.parametrize(
    ("body", "is_authenticated", "expected_status", "expected_reason"),
    [
        ("{}", True, 200, None),
        ('{"agentId": 999999}', True, 200, "agent_not_found"),
        ("{", True, 400, "malformed_request"),
        ("{}", False, 401, "unauthenticated"),
        (None, True, 413, "too_large"),
    ],
)
async def test_response_matches_documented_schema(
    document, user, body, is_authenticated, expected_status, expected_reason
):
    headers = {"Authorization": f"Bearer {user.token}"} if is_authenticated else {}
    data = io.BytesIO(body.encode() if body else b" " * (limits.BODY_BYTES + 1))
    url = f"{user.url}/api/v1/sessions"
    # With `Connection: close`, a rejection that precedes the end of the body can become a reset.
    async with (
        aiohttp.ClientSession() as client,
        client.post(url, data=data, headers=headers) as response,
    ):
        envelope = await response.json()
    assert (response.status, envelope.get("reason")) == (expected_status, expected_reason)
    responses = document["paths"]["/api/v1/sessions"]["post"]["responses"]
    schema = responses[str(expected_status)]["content"]["application/json"]["schema"]
    validator = jsonschema_rs.validator_for(schema | {"components": document["components"]})
    validator.validate(envelope)
    assert not validator.is_valid(envelope | {"code": 2001, "reason": "unknown_reason"})

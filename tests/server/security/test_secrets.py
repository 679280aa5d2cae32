"""No API key, token or password appears in a response, the log or the database."""

import json

import aiohttp
import psutil

from mao_server.accounts import users
from mao_server.db.engine import open_pools
from tests.server.security import examples
from tests.support.model import generate_marker
from tests.support.server import fetch_rows

API_KEY = "sk-model-key-0123456789abcdef"
PASSWORD = "account-password-0123456789"
DATABASE_PASSWORD = "database-password-0123456789"


async def test_secrets_are_not_leaked(fresh_database, start_server, user_factory, model):
    await fetch_rows(fresh_database, "UPDATE model SET api_key_env = 'MODEL_KEY'")
    url = fresh_database.replace("@", f":{DATABASE_PASSWORD}@", 1)
    server = start_server(url, env={"MODEL_KEY": API_KEY})
    user, responses = user_factory(server), []
    async with open_pools(fresh_database):
        await users.add_user("ada", PASSWORD)
    login = await user.post("/auth/login", json={"username": "ada", "password": PASSWORD})
    secrets = (
        API_KEY,
        PASSWORD,
        DATABASE_PASSWORD,
        user.token,
        login["accessToken"],
        login["refreshToken"],
    )

    async def record_response(method, path, body=None, token=user.token):
        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.request(
            method, server.url + path, data=body, headers=headers
        ) as response:
            responses.append(f"{response.headers} {await response.text()}")

    # Providers echo a rejected API key in their error message.
    session_id, socket = (await user.create_session())["id"], await user.open_socket()
    for status in (401, 400, 500):
        fault = {"status": status, "error": f"Incorrect API key: {API_KEY}", "retryAfter": 0}
        model.add_rule(message := generate_marker(), fault)
        assert (await socket.run_turn(session_id, message))[-1]["data"]["phase"] == "FAILED"
    assert "Incorrect API key" in str(socket.frames)
    await socket.send_frame("auth", token=[user.token])
    await socket.drain_frames()
    responses.append(str(socket.frames))
    for route in (*examples.PUBLIC_ROUTES, *examples.USER_ROUTES, *examples.SESSION_ROUTES):
        if route.startswith("GET"):
            path = route[4:].format(id=session_id, rewind_id=1, path="x", file_path="x")
            await record_response("GET", f"{path}?keyword=a&token={user.token}")
    for body in (
        {"username": "ada", "password": [PASSWORD]},
        {"username": "eve", "password": PASSWORD},
    ):
        await record_response("POST", "/api/v1/auth/login", json.dumps(body))
        await record_response("POST", "/api/v1/auth/login", json.dumps(body)[:-1])
    await record_response(
        "POST", "/api/v1/auth/refresh", json.dumps({"refreshToken": login["accessToken"]})
    )
    await record_response("GET", "/api/v1/users/me", token=login["refreshToken"])
    await fetch_rows(fresh_database, "ALTER TABLE todo RENAME TO broken")
    await record_response("GET", f"/api/v1/sessions/{session_id}/todos")
    assert '"reason":"internal"' in responses[-1]

    outputs = {
        "a reply": str(responses),
        "the command line": str(psutil.Process(server.pid).cmdline()),
    }
    server.stop()
    outputs |= {
        "the log": server.log_path.read_text(),
        "the database": await dump_database(fresh_database),
    }
    assert "Traceback" in outputs["the log"]
    assert [
        (name, secret) for name, text in outputs.items() for secret in secrets if secret in text
    ] == []


async def dump_database(database_url):
    [[dump]] = await fetch_rows(
        database_url, "SELECT schema_to_xml('public', true, false, '')::text"
    )
    return dump

"""backend/deploy/nginx.conf in front of two nodes. Only its ports and paths are changed."""

import shutil
import ssl
import subprocess
from pathlib import Path

import aiohttp
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tests.deploy.postgres import find_free_port
from tests.support.api import Socket, join_text_deltas, wait_until
from tests.support.model import build_counted_text, embed_replies, generate_marker

SITE_CONFIG_PATH = Path(__file__).parents[2] / "backend/deploy/nginx.conf"
MAIN_CONFIG_TEMPLATE = """
daemon off; master_process off; pid {directory}/nginx.pid; events {{}}
http {{
    client_body_temp_path {directory}; proxy_temp_path {directory}; fastcgi_temp_path {directory};
    uwsgi_temp_path {directory}; scgi_temp_path {directory}; access_log off;
    {site}
}}"""
CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
    " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
)


@pytest.fixture
def nodes(start_server, database_url):
    return [start_server(database_url), start_server(database_url)]


@pytest.fixture
def proxy(nodes, tmp_path):
    """The proxy's address, and a TLS context that trusts its certificate."""
    nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    assert nginx, "This check needs nginx."
    subprocess.run(CERTIFICATE_COMMAND.split(), cwd=tmp_path, check=True, capture_output=True)
    address = f"127.0.0.1:{find_free_port()}"
    site_config = SITE_CONFIG_PATH.read_text()
    for original, replacement in {
        "127.0.0.1:9080": nodes[0].url.removeprefix("http://"),
        "127.0.0.1:9081": nodes[1].url.removeprefix("http://"),
        "listen 443": f"listen {address}",
        "/etc/mao": str(tmp_path),
        "/var/log/nginx": str(tmp_path),
    }.items():
        assert original in site_config
        site_config = site_config.replace(original, replacement)
    (tmp_path / "nginx.conf").write_text(
        MAIN_CONFIG_TEMPLATE.format(directory=tmp_path, site=site_config)
    )
    command = [nginx, "-c", tmp_path / "nginx.conf", "-e", tmp_path / "error.log"]
    with subprocess.Popen(command) as process:
        yield address, ssl.create_default_context(cafile=tmp_path / "certificate.pem")
        process.terminate()


async def test_stream_resumes_after_owner_node_stops(nodes, proxy, user_factory, model, tmp_path):
    address, ssl_context = proxy
    user, gate = user_factory(nodes[0]), generate_marker()
    session_id = (await user.create_session())["id"]

    async def fetch_status(path, method="GET", **options):
        headers = {"Authorization": f"Bearer {user.token}", "X-Forwarded-For": "192.0.2.7"}
        async with aiohttp.ClientSession(headers=headers) as http:
            try:
                url = f"https://{address}{path}"
                return (await http.request(method, url, ssl=ssl_context, **options)).status
            except aiohttp.ClientConnectorError:
                return None

    async def open_socket():
        url = f"wss://{address}/api/ws/stream?token={user.token}"
        return Socket(await connect(url, ssl=ssl_context, proxy=None))

    await wait_until(lambda: fetch_status("/api/ready"))
    assert [await fetch_status("/api/v1/agents") for _ in range(4)] == [200] * 4
    assert all("/api/v1/agents" in node.log_path.read_text() for node in nodes)
    assert await fetch_status("/metrics") == 404
    large_document = {
        "format": "mao-session/1",
        "messages": [{"role": "USER", "content": "x" * 3_000_000}],
    }
    assert await fetch_status("/api/v1/sessions/import", "POST", json=large_document) == 200

    first_socket = await open_socket()
    execution_id = await first_socket.send_message(
        session_id, embed_replies("go", {"count": 20, "gate": gate, "gateAfter": 5})
    )
    await first_socket.read_until_type("content_delta")

    async def find_run_owners():
        return [node for node in nodes if "mao_live_runs 1" in await scrape_metrics(node)]

    [owner] = await wait_until(find_run_owners)
    owner.process.terminate()
    with pytest.raises(ConnectionClosed, match="1012"):
        await first_socket.read_until_type("never")
    seq = max(frame.get("seq", 0) for frame in first_socket.frames)
    second_socket = await open_socket()
    await second_socket.send_frame(
        "subscribe", sessionId=session_id, after={"executionId": execution_id, "seq": seq}
    )
    model.release_gate(gate)
    await second_socket.read_until_run_end(session_id)

    assert join_text_deltas(first_socket.frames + second_socket.frames) == build_counted_text(20)
    assert owner.process.wait(60) == 0
    assert [await fetch_status("/api/v1/agents") for _ in range(4)] == [200] * 4
    await second_socket.connection.close()
    logs = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    assert "GET /api/ws/stream 101" in logs
    assert user.token not in logs
    assert "192.0.2.7" not in logs


async def scrape_metrics(node):
    async with aiohttp.request("GET", f"{node.url}/metrics") as response:
        return await response.text()

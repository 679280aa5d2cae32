"""What one user's burst of heavy requests costs the server and the other users."""

import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from e2e.bench import data
from e2e.bench.measure import Measurement, monitor_memory
from e2e.bench.rest import unwrap_envelope
from mao_protocol.wire import encode_json

SEARCH_COUNT = 100
IMPORT_COUNT = 24


def _send_until_admitted(product, user, *request):
    with product.connect_api(user) as api:
        while True:
            response = api.send_request(*request)
            if msgspec.json.decode(response).get("reason") != "server_busy":
                return unwrap_envelope(response)


def _sample_list_during_burst(product, listing_user, bursting_user, request_count, *request):
    samples = []
    with product.connect_api(listing_user) as api, ThreadPoolExecutor(request_count) as pool:
        futures = [
            pool.submit(_send_until_admitted, product, bursting_user, *request)
            for _ in range(request_count)
        ]
        while not samples or not all(future.done() for future in futures):
            assert len(api.get("/sessions", limit=20)["items"]) == 20
            samples.append(api.elapsed_ms)
            time.sleep(0.01)
    for future in futures:
        future.result()
    return samples


async def measure_search_burst(product):
    users = await product.load_account(477), await product.load_account(900, message_count=100)
    request = "GET", "/sessions/search?keyword=%7B%7D"  # no match, and too short for an index
    samples = _sample_list_during_burst(product, *users, SEARCH_COUNT, *request)
    yield Measurement(f"A list during another user's {SEARCH_COUNT} searches", samples)
    yield Measurement("The slowest of those", [max(samples)])


async def measure_import_burst(product):
    users = await product.load_account(477), await product.create_user()
    body = encode_json(data.generate_conversation(product.seed, 13_900))
    label = f"{IMPORT_COUNT} imports of {len(body) / 1e6:.0f} MB at once"
    with monitor_memory(product.server) as readings:
        request = "POST", "/sessions/import", body
        samples = _sample_list_during_burst(product, *users, IMPORT_COUNT, *request)
    yield Measurement(f"Server memory above idle, {label}", [max(readings) - readings[0]], "MB")
    yield Measurement("Another user's list meanwhile", samples)

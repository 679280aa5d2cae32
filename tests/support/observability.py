"""Reads a server's metrics and log."""

import json

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import wait_until


async def fetch_url(url, **headers):
    async with aiohttp.request("GET", url, headers=headers) as response:
        return response.status, response.headers, await response.text()


async def sum_metric(server, name, **labels):
    *_, text = await fetch_url(f"{server.url}/metrics")
    samples = (
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    )
    return sum(
        sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


async def wait_for_log_lines(server, **fields):
    async def find_lines():
        complete_lines = server.log_path.read_text().split("\n")[:-1]
        return [line for line in map(json.loads, complete_lines) if fields.items() <= line.items()]

    return await wait_until(find_lines)

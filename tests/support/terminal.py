"""A mock server in a thread, for client tests."""

import asyncio

from mao_mock.handle import in_thread
from mao_mock.scenario import parse_scenario
from mao_mock.simulation.simulation import Simulation


def serve_scenario(scenario, cursors=True):
    return in_thread(
        Simulation(parse_scenario(f"format: mao-scenario/1\n{scenario}"), cursors=cursors)
    )


async def wait_for_journal(mock, predicate, after=0):
    return await asyncio.to_thread(mock.wait_for, predicate, after)

"""Reliability of replay under CPU load, and the time that a mismatch takes to fail."""

import asyncio
import gc
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import starmap
from unittest.mock import patch

from e2e.bench.measure import Measurement, collect_samples, get_elapsed_ms
from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from tests.mock import generated_sessions as sessions

SESSION_COUNT, REPLAYS_PER_SESSION, CONCURRENT_REPLAYS = 50, 20, 4


async def measure_mismatch(product):
    """Time `mao-mock replay -- mao-agent -p` from start to exit, with another prompt."""
    user, cassette_path = await product.create_user(), product.temp_directory / "mismatch.jsonl"
    with product.create_client(user) as sandbox:
        with in_thread(Recorder(product.url, cassette_path)) as proxy:
            sandbox.url_arguments = "--base-url", proxy.url
            assert sandbox.run("-p", "recorded").returncode == 0
        command = sys.executable, "-m", "mao_mock", "replay", cassette_path, "--", product.program

        async def take_sample():
            start_time = time.perf_counter()
            result = subprocess.run(
                [*command, "-p", "other"], env=sandbox.env, input="", capture_output=True, text=True
            )
            assert result.returncode == 1
            assert 'content: recorded "recorded", got "other"' in result.stderr
            return get_elapsed_ms(start_time)

        yield Measurement(
            "A replay with a mismatch, start to exit", await collect_samples(take_sample)
        )


async def measure_replay_reliability(product):
    """Replay generated sessions in shuffled timing, beside one busy process per core."""
    gc.enable()
    # One user each, because a user's sockets get the list updates of all their sessions.
    tokens = [(await product.create_user()).token for _ in range(SESSION_COUNT)]
    directories = dict.fromkeys(["XDG_STATE_HOME", "XDG_CONFIG_HOME"], str(product.temp_directory))
    with ExitStack() as stack:
        for _ in range(os.process_cpu_count()):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        stack.enter_context(patch.dict(os.environ, directories))
        stack.enter_context(sessions.delay_tool_calls(product.seed))
        # The client is written for asyncio's own event loop, and this thread runs uvloop.
        failures = await asyncio.to_thread(asyncio.run, _collect_failures(product, tokens))
    replay_count = SESSION_COUNT * REPLAYS_PER_SESSION
    assert not failures, "\n".join([f"{len(failures)} of {replay_count} failed:", *failures])
    yield Measurement(f"{replay_count:,} replays under CPU load", [replay_count], "passed")


async def _collect_failures(product, tokens):
    url, semaphore = product.url.removesuffix("/api"), asyncio.Semaphore(CONCURRENT_REPLAYS)
    failures = []

    async def check_session(seed, token):
        turns, path = sessions.generate_turns(seed), product.temp_directory / f"seed-{seed}.jsonl"
        async with semaphore:
            expected = await sessions.record_session(turns, url, token, path)
            for timing_seed in range(REPLAYS_PER_SESSION):
                outcome, problems = await sessions.replay_session(turns, path, timing_seed)
                if problems or outcome != expected:
                    failures.append(f"seed {seed}, timing {timing_seed}: {problems[:2] or outcome}")

    await asyncio.gather(*starmap(check_session, enumerate(tokens, product.seed * len(tokens))))
    return failures

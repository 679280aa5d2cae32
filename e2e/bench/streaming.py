"""Turns over the socket, against the scripted model."""

import asyncio
import time
from array import array
from contextlib import AsyncExitStack
from functools import partial

from e2e.bench import baselines
from e2e.bench.data import build_empty_session, build_scripted_message
from e2e.bench.measure import (
    Measurement,
    collect_samples,
    compute_percentile,
    get_cpu_seconds,
    get_elapsed_ms,
    monitor_memory,
)
from e2e.bench.sockets import open_subscription
from mao_protocol.commands import Ping
from mao_protocol.providers import PROVIDER_DEFAULTS
from tests.support.model import build_counted_text

RUN_COUNT = 50
LOAD_RUN_COUNT, LOAD_SOCKETS_PER_USER, LOAD_PACE_MS = 200, 10, 20
LOAD_TURN_SECONDS, LOAD_RAMP_SECONDS = 10, 10


async def measure_first_delta(product):
    samples = await _sample_first_delta(product)
    async with open_subscription(product, await product.create_user()) as socket:
        floor = await baselines.measure_query(product, baselines.ACCEPT, socket.session_id)
    yield Measurement("Send to first delta, instant model", samples, floor=floor)


async def _sample_first_delta(product):
    user, message = await product.create_user(), build_scripted_message({"count": 3})

    async def take_sample():
        async with open_subscription(product, user) as socket:
            await socket.send_message(message)  # so that the timed turn has a history
            await socket.read_answer()
            await asyncio.sleep(0.02)  # both servers clean up after a run's last frame
            start_time = time.perf_counter()
            await socket.send_message(message)
            first = await socket.read_until("content_delta")
            elapsed = get_elapsed_ms(start_time)
            assert first["delta"] + await socket.read_answer() == build_counted_text(3)
        return elapsed

    return await collect_samples(take_sample, min_count=30)


async def measure_adapters(product):
    async with AsyncExitStack() as stack:
        set_provider = partial(product.sql.execute, "UPDATE model SET provider = $1")
        stack.push_async_callback(set_provider, "openai-compatible")
        sockets = await _open_run_sockets(product, stack)
        for name in PROVIDER_DEFAULTS:
            await set_provider(name)
            await _stream_concurrently(product, sockets, 500, 0)
            yield Measurement(f"{name}: send to first delta", await _sample_first_delta(product))
            for label, delta_count, pace_ms in ("unpaced", 2000, 0), ("20 ms apart", 100, 20):
                _, cpu_seconds = await _stream_three_times(product, sockets, delta_count, pace_ms)
                samples = [seconds * 1e6 / RUN_COUNT / delta_count for seconds in cpu_seconds]
                yield Measurement(f"{name}: CPU per delta, {label}", samples, "µs")


async def _open_run_sockets(product, stack):
    """Use one user per run, because Mao sends each frame to all of a user's sockets."""
    users = [await product.create_user() for _ in range(RUN_COUNT)]
    return [await stack.enter_async_context(open_subscription(product, user)) for user in users]


async def measure_streams(product):
    async with AsyncExitStack() as stack:
        sockets = await _open_run_sockets(product, stack)
        await _stream_concurrently(product, sockets, 500, 0)
        with monitor_memory(product.server) as readings:
            _, unpaced = await _stream_three_times(product, sockets, 2000, 0)
            seconds, paced = await _stream_three_times(product, sockets, 100, 20)
    yield Measurement("50 runs × 2,000 deltas, unpaced: CPU", unpaced, "s")
    yield Measurement("50 runs × 100 deltas, 20 ms apart", seconds, "s")
    yield Measurement("The same: CPU", paced, "s")
    yield Measurement("Server memory, streaming", [max(readings)], "MB")


async def _stream_three_times(product, sockets, delta_count, pace_ms):
    runs = [await _stream_concurrently(product, sockets, delta_count, pace_ms) for _ in range(3)]
    return zip(*runs, strict=True)


async def _stream_concurrently(product, sockets, delta_count, pace_ms):
    """Run one turn on each socket; return wall seconds and server plus database CPU seconds."""
    cpu, start_time = get_cpu_seconds(product.server, product.database), time.perf_counter()
    for socket in sockets:
        await socket.send_message(build_scripted_message({"count": delta_count, "paceMs": pace_ms}))
    answers = await asyncio.gather(*(socket.read_answer() for socket in sockets))
    seconds = time.perf_counter() - start_time
    assert set(answers) == {build_counted_text(delta_count)}
    await asyncio.sleep(0.3)  # include the server's work after the last frame
    return seconds, get_cpu_seconds(product.server, product.database) - cpu


async def measure_load(product, seconds):
    """Give 200 users 10 sockets each: one runs turns continuously and all send heartbeats."""
    delays = array("d")
    async with AsyncExitStack() as stack:
        sockets, session_ids = [], []
        for _ in range(LOAD_RUN_COUNT):
            user, ids = await product.create_user_with_sessions(
                *[build_empty_session("load")] * (seconds // LOAD_TURN_SECONDS + 3)
            )
            session_ids.append(ids)
            for _ in range(LOAD_SOCKETS_PER_USER):
                sockets.append(await stack.enter_async_context(open_subscription(product, user)))
        senders = sockets[::LOAD_SOCKETS_PER_USER]
        async with asyncio.TaskGroup() as group:
            background = [
                group.create_task(_discard_frames(s)) for s in set(sockets) - set(senders)
            ]
            background.append(group.create_task(_send_heartbeats(sockets)))
            turns = [
                group.create_task(_run_turns(socket, session_ids[index], index, seconds, delays))
                for index, socket in enumerate(senders)
            ]
            await asyncio.sleep(LOAD_RAMP_SECONDS)
            cpu = get_cpu_seconds(product.server, product.database)
            with monitor_memory(product.server) as readings:
                await asyncio.sleep(seconds)
            cpu = get_cpu_seconds(product.server, product.database) - cpu
            await asyncio.wait(turns)
            for task in background:
                task.cancel()
    window_size = len(readings) // 5
    early_peak, late_peak = (
        max(readings[window_size : 2 * window_size]),
        max(readings[-window_size:]),
    )
    label = f"2,000 sockets, 200 runs at 50 deltas/s, {seconds} s"
    yield Measurement(f"{label}: added delay", delays)
    yield Measurement("The same: p99", [compute_percentile(delays, 99)])
    yield Measurement("The same: CPU in use", [cpu / seconds], "cores")
    yield Measurement("The same: server memory", [late_peak], "MB")
    yield Measurement("The same: memory, last fifth over second", [late_peak / early_peak], "×")


async def _run_turns(socket, session_ids, index, seconds, delays):
    """Use a new session for each turn, so that the history size stays constant."""
    delta_count = LOAD_TURN_SECONDS * 1000 // LOAD_PACE_MS
    deadline = time.monotonic() + LOAD_RAMP_SECONDS + seconds
    await asyncio.sleep(index / LOAD_RUN_COUNT * LOAD_RAMP_SECONDS)
    while time.monotonic() < deadline:
        socket.session_id = session_ids.pop()
        await socket.send_message(
            build_scripted_message({"count": delta_count, "paceMs": LOAD_PACE_MS, "stamped": True})
        )
        words = []
        async with asyncio.timeout(120):
            async for delta in socket.iter_deltas():
                now = time.monotonic()
                for stamped_word in delta.split():
                    word, _, sent_at = stamped_word.partition("@")
                    words.append(word)
                    delays.append((now - float(sent_at)) * 1000)
        assert words == build_counted_text(delta_count).split()


async def _discard_frames(socket):
    while True:
        await socket.connection.recv(decode=False)


async def _send_heartbeats(sockets):
    """Ping on each socket every 5 s, like the real client."""
    while True:
        for start in range(100):
            for socket in sockets[start::100]:
                await socket.send_command(Ping())
            await asyncio.sleep(0.05)

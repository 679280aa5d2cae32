"""Local-only benchmarks, at a base size and at 10 times that size to show the scaling."""

import json
import time
from contextlib import closing
from copy import copy
from functools import partial

from e2e.bench import data, terminal
from e2e.bench.measure import Measurement, collect_samples, get_elapsed_ms, sample_duration
from e2e.bench.promotion import assert_history_copied
from e2e.bench.rest import Connection
from e2e.bench.sockets import open_subscription
from mao_harness.sandbox import Sandbox
from mao_mock.handle import in_thread
from mao_mock.recording import cassette
from mao_mock.recording.record import Recorder
from mao_mock.recording.replay import Replayer
from mao_protocol.commands import CreateSideSession, SidePrompt
from mao_protocol.discovery import ServerAddress, ServerFiles
from mao_protocol.wire import decode_json
from tests.support.model import build_counted_text


async def _measure_scaling(label, size, sample_at_size, product, *, unit="ms"):
    base = Measurement(label.format(size), await sample_at_size(product, size), unit)
    yield base
    large = Measurement(label.format(10 * size), await sample_at_size(product, 10 * size), unit)
    yield large
    yield Measurement("Ten times over usual", [large.median / base.median], "×")


async def _sample_import(product, size):
    document = data.generate_conversation(product.seed, size)
    with product.connect_api(await product.create_user()) as api:

        async def take_sample():
            return api.post("/sessions/import", document)["id"], api.elapsed_ms

        ids, samples = zip(*await collect_samples(take_sample, min_count=3), strict=True)
        assert_history_copied(api, ids[-1], document)
    return samples


async def _sample_export(product, size):
    document = data.generate_conversation(product.seed, size)
    user, [session_id] = await product.create_user_with_sessions(document)
    outputs = []
    with product.create_client(user) as client:
        samples = await sample_duration(
            lambda: outputs.append(
                terminal.run_and_get_stdout(client, "session", "export", session_id)
            )
        )
    for output in outputs:
        exported = [message["content"] for message in json.loads(output)["messages"]]
        assert exported == [message.content for message in document.messages]
    return samples


async def _sample_fork(product, size):
    document = data.generate_conversation(product.seed, size)
    user, [parent] = await product.create_user_with_sessions(document)
    prompt = SidePrompt(data.build_scripted_message({"count": 3}), context_mode="fork")
    async with open_subscription(product, user, parent) as socket:

        async def take_sample():
            start_time = time.perf_counter()
            await socket.send_command(CreateSideSession(parent, prompt))
            created = await socket.read_until("side_session_created")
            elapsed = get_elapsed_ms(start_time)
            assert await socket.read_answer() == build_counted_text(3)
            return created["sideSessionId"], elapsed

        ids, samples = zip(*await collect_samples(take_sample, min_count=3), strict=True)
    with product.connect_api(user) as api:
        assert_history_copied(api, ids[-1], document)
    return samples


async def _sample_compaction(product, size):
    document = data.generate_conversation(product.seed, size)

    async def take_sample():
        user, [session_id] = await product.create_user_with_sessions(document)
        async with open_subscription(product, user, session_id) as socket:
            start_time = time.perf_counter()
            await socket.send_message(data.build_scripted_message({"count": 3}))
            assert (await socket.read_until("compaction_end"))["savedTokens"] > 0
            elapsed = get_elapsed_ms(start_time)
            assert await socket.read_answer() == build_counted_text(3)
        return elapsed

    return await collect_samples(take_sample, min_count=2)


async def _sample_tool_turn(product, size):
    intervals = await terminal.measure_tool_call_intervals(product, size)
    return [sum(intervals) / len(intervals) * size]


async def _sample_markdown(product, size):
    """Render `size` deltas, split evenly between a code block, a table and a paragraph."""
    words = build_counted_text(size // 3).split()
    code = "\n".join(
        f"print({first}, {second})" for first, second in zip(words[::2], words[1::2], strict=False)
    )
    table = "\n".join(f"| {word} | *{word}* |" for word in words[::5])
    text = f"```python\n{code}\n```\n\n| a | b |\n|---|---|\n{table}\n\n{' '.join(words)}"
    return [await terminal.measure_render_cpu(product, text, pace_ms=1)]


async def _sample_replay(product, size):
    """Time loading and replaying a cassette of `size` turns."""
    user, proxied_product = await product.create_user(), copy(product)
    cassette_path = product.temp_directory / f"{size}.jsonl"

    async def run_turns(backend):
        with in_thread(backend) as mock:
            proxied_product.url = f"{mock.url}/api"
            async with open_subscription(proxied_product, user) as socket:
                for _ in range(size):
                    await socket.send_message(data.build_scripted_message({"count": 20}))
                    assert await socket.read_answer() == build_counted_text(20)
                    with proxied_product.connect_api(user) as api:
                        assert api.get(f"/sessions/{socket.session_id}")["phase"] == "COMPLETED"

    async def take_sample():
        start_time = time.perf_counter()
        await run_turns(Replayer(cassette.load_cassette(cassette_path)))
        return get_elapsed_ms(start_time)

    await run_turns(Recorder(product.url, cassette_path))
    return await collect_samples(take_sample, min_count=3)


async def measure_personal_server(product):
    """Time `mao-agent ls` on the personal server: first, cold and warm start."""
    with closing(Sandbox(product.temp_directory / "personal")) as sandbox:

        async def time_warm_start():
            start_time = time.perf_counter()
            terminal.run_and_get_stdout(sandbox, "ls")
            return get_elapsed_ms(start_time)

        async def time_cold_start():
            terminal.run_and_get_stdout(sandbox, "stop", program="mao-server")
            return await time_warm_start()

        yield Measurement("Personal server, first start ever", [await time_warm_start()])
        loaded_count = 0
        for size in 477, 4770:
            address = decode_json(
                ServerFiles(sandbox.data, False, None).address_file.read_bytes(), ServerAddress
            )
            with Connection(f"http://127.0.0.1:{address.port}/api", address.token) as api:
                for document in data.generate_account(product.seed, 4770)[loaded_count:size]:
                    api.post("/sessions/import", document)
            loaded_count = size
            samples = await collect_samples(time_cold_start, min_count=3)
            yield Measurement(f"Cold start and `ls`, {size:,} sessions", samples)
            samples = await collect_samples(time_warm_start)
            yield Measurement(f"Warm start and `ls`, {size:,} sessions", samples)
            title = document.session.title
            assert title[:12] in terminal.run_and_get_stdout(sandbox, "ls", title)


measure_replay = partial(_measure_scaling, "Replay a cassette of {:,} turns", 20, _sample_replay)
measure_import = partial(_measure_scaling, "Import {:,} messages of 1 KB", 1000, _sample_import)
measure_export = partial(_measure_scaling, "`session export`, {:,} messages", 1000, _sample_export)
measure_fork = partial(_measure_scaling, "Fork {:,} messages", 1000, _sample_fork)
measure_compaction = partial(
    _measure_scaling, "Compact {:,} messages, instant model", 1000, _sample_compaction
)
measure_tool_turn = partial(_measure_scaling, "A turn of {:,} tool calls", 10, _sample_tool_turn)
measure_markdown = partial(
    _measure_scaling, "Drawing {:,} deltas of Markdown: CPU", 1000, _sample_markdown, unit="s"
)

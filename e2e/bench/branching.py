"""Rewind, redo and fork of a long session in a populated database."""

from e2e.bench import data
from e2e.bench.measure import Measurement, collect_samples
from e2e.bench.promotion import assert_history_copied

_MESSAGE_COUNT = 10_000


async def measure_branching(product):
    await product.populate_database()
    document = data.generate_conversation(product.seed, _MESSAGE_COUNT)
    user, [session_id] = await product.create_user_with_sessions(document)
    await product.analyze_tables()
    path, fork_ids, redo_samples = f"/sessions/{session_id}", [], []
    with product.connect_api(user) as api:

        async def sample_fork():
            fork_ids.append(api.post(f"{path}/fork")["id"])
            return api.elapsed_ms

        async def sample_rewind():
            api.post(f"{path}/rewind", {"round": 1})
            rewind_ms = api.elapsed_ms
            assert api.get(f"{path}/messages")["messages"] == []
            api.post(f"{path}/redo")
            redo_samples.append(api.elapsed_ms)
            return rewind_ms

        fork_samples = await collect_samples(sample_fork)
        rewind_samples = await collect_samples(sample_rewind)
        for copy_id in session_id, fork_ids[-1]:
            assert_history_copied(api, copy_id, document)
    yield Measurement(f"Fork {_MESSAGE_COUNT:,} messages", fork_samples)
    yield Measurement(f"Rewind {_MESSAGE_COUNT:,} messages", rewind_samples)
    yield Measurement(f"Redo {_MESSAGE_COUNT:,} messages", redo_samples[-len(rewind_samples) :])

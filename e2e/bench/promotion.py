"""Side task promotion in a populated database."""

from e2e.bench import baselines, data
from e2e.bench.measure import Measurement, collect_samples


async def measure_promotion(product):
    await product.populate_database()
    for size in 20, 1000, 10_000:
        samples, floor = await _sample_promotion(
            product, data.generate_conversation(product.seed, size)
        )
        yield Measurement(f"Promote {size:,} messages", samples, floor=floor)


async def _sample_promotion(product, document):
    user, [parent_id, side_task_id] = await product.create_user_with_sessions(
        data.build_empty_session("parent"), document
    )
    await product.analyze_tables()
    with product.connect_api(user) as api:

        async def take_sample():
            nonlocal side_task_id
            # Each copy is the next source, so checking the last one checks them all.
            await product.attach_side_tasks([(side_task_id, parent_id)])
            source_id, side_task_id = (
                side_task_id,
                api.post(f"/sessions/{side_task_id}/promote-side-task")["id"],
            )
            assert side_task_id != source_id
            return api.elapsed_ms

        samples = await collect_samples(take_sample)
        assert_history_copied(api, side_task_id, document)
        todos = api.get(f"/sessions/{side_task_id}/todos")
        assert [todo["content"] for todo in todos] == [todo.content for todo in document.todos]
    return samples, await baselines.measure_query(product, baselines.COPY, side_task_id)


def assert_history_copied(api, session_id, document):
    """Assert that the history of `session_id` starts with the messages of `document`."""
    path = f"/sessions/{session_id}/messages"
    page = api.get(path, roundLimit=50)
    messages = page["messages"]
    while page["hasMore"]:
        page = api.get(path, roundLimit=50, beforeMessageId=page["nextBeforeMessageId"])
        messages[:0] = page["messages"]
    actual = [
        (m["content"], [c["patchContent"] for c in m.get("fileChanges", ())]) for m in messages
    ]
    expected = [
        (m.content, [c.patch_content for c in m.file_changes or ()]) for m in document.messages
    ]
    assert actual[: len(expected)] == expected

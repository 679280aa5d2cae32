import asyncio


def build_chunk(text, base_digest="", **fields):
    document = {"format": "mao-session/1", "messages": [{"role": "USER", "content": text}]}
    return {
        "origin": "pi:a",
        "document": document,
        "baseDigest": base_digest,
        "digest": text,
    } | fields


async def test_concurrent_chunks_are_stored_once(user):
    for chunks, statuses in (
        ([build_chunk("a")] * 2, ["current", "current"]),
        ([build_chunk("b", "a"), build_chunk("c", "a")], ["conflict", "current"]),
    ):
        states = await asyncio.gather(*(user.post("/imports", json=chunk) for chunk in chunks))
        assert sorted(state["status"] for state in states) == statuses
    [state] = await user.get("/imports")
    messages = await user.fetch_history(state["sessionId"])
    assert [message["content"] for message in messages] == ["a", state["digest"]]


async def test_an_origin_belongs_to_one_user(user, user_factory):
    other_user = user_factory()
    state = await user.post("/imports", json=build_chunk("a"))
    assert await other_user.get("/imports") == []
    await other_user.post("/imports", json=build_chunk("b", "a", replace=True))
    await other_user.post("/imports", json=build_chunk("c", origin="pi:b", parentOrigin="pi:a"))
    assert await user.get("/imports") == [state]
    assert await user.get(f"/sessions/{state['sessionId']}/subagents") == []

import pytest

from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from mao_mock.recording.rerecord import save_cassette
from tests.support.api import User
from tests.support.model import build_tool_call


@pytest.fixture
def record_scenario(user_factory, server, model, tmp_path):
    """A function that records a turn of a new user, and returns whether the cassette changed."""

    async def record_and_save(answer=("It is ", "done."), renamed_index=0):
        model.add_rule("rerecord", {"calls": [build_tool_call("task_list")]}, {"text": answer})
        with in_thread(Recorder(server.url, tmp_path / "new.jsonl")) as proxy:
            user = User(proxy.url, user_factory(server).token, 0, "")
            ids = [(await user.create_session(title="Same"))["id"] for _ in range(2)]
            socket = await user.open_socket()
            await socket.run_turn(ids[0], "rerecord")
            await user.fetch_history(ids[0])
            await user.patch(f"/sessions/{ids[renamed_index]}", json={"title": "New"})
        socket.abort_connection()
        return save_cassette(tmp_path / "new.jsonl", tmp_path / "cassette.jsonl")

    return record_and_save


async def test_unchanged_scenario_leaves_cassette_untouched(record_scenario, tmp_path):
    assert await record_scenario()
    content = (tmp_path / "cassette.jsonl").read_bytes()
    assert not await record_scenario(answer=["It ", "is ", "done."])
    assert (tmp_path / "cassette.jsonl").read_bytes() == content


@pytest.mark.parametrize("change", [{"answer": "It failed."}, {"renamed_index": 1}])
async def test_changed_scenario_replaces_cassette(record_scenario, tmp_path, change):
    await record_scenario()
    assert await record_scenario(**change)
    assert (tmp_path / "cassette.jsonl").read_bytes() == (tmp_path / "new.jsonl").read_bytes()

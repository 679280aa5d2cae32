import pytest

from tests.mock import generated_sessions as sessions


# Each of these seeds drops a connection. The `replay-load` benchmark runs 50 seeds.
@pytest.mark.parametrize("seed", [3, 17, 58])
async def test_generated_session_replays_in_shuffled_timing(user, tmp_path, seed):
    turns, cassette_path = sessions.generate_turns(seed), tmp_path / "session.jsonl"
    with sessions.delay_tool_calls(seed):
        recorded_outcome = await sessions.record_session(turns, user.url, user.token, cassette_path)
        assert turns[-1].connection_count > 1
        for timing_seed in range(3):
            outcome, problems = await sessions.replay_session(turns, cassette_path, timing_seed)
            assert not problems, "\n".join(problems)
            assert outcome == recorded_outcome

"""Generates LOCAL sessions, records them off a real server, and replays them in shuffled timing."""

import asyncio
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from mao_agent.local.approval import Decision
from mao_agent.local.toolbox import Toolbox
from mao_agent.session.inbox import Inbox
from mao_agent.session.updates import SideTaskEnded
from mao_harness.replay import are_sockets_closed
from mao_mock.handle import in_thread
from mao_mock.recording.cassette import load_cassette
from mao_mock.recording.record import Recorder
from mao_mock.recording.replay import Replayer
from mao_protocol.transcript import AnswerText, RunEnded
from tests.cli.session.recorder import open_client
from tests.support.model import build_tool_call, embed_replies

FILE_NAMES = "a.txt", "b.txt", "c.txt", "d.txt"
_MAX_DELAY = 0.03
_DELAYED_FRAMES = "tool_execute", "tool_call_result", "session_status", "session_snapshot"


@dataclass
class Turn:
    prompt: str
    side_prompt: str | None  # runs at the same time as `prompt`
    cut_after: int | None  # the number of server frames after which the connection drops
    connection_count: int = 0  # at the end of the turn; set while recording


def generate_turns(seed):
    rng = random.Random(seed)

    def generate_call():
        name = f"{rng.choice(['allowed', 'denied'])}-{rng.randrange(10**6)}"
        return rng.choice(
            [
                build_tool_call("read_file", path=rng.choice(FILE_NAMES)),
                build_tool_call("read_file", path=rng.choice([*FILE_NAMES, "missing.txt"])),
                build_tool_call("glob_search", pattern="*.txt"),
                build_tool_call("shell", command=f"pwd; echo {name} $$"),
                build_tool_call("write_file", path=f"{name}.out", content=name),
            ]
        )

    def generate_prompt():
        calls = [generate_call() for _ in range(rng.randint(2, 5))]
        return embed_replies("go", {"calls": calls}, {"count": rng.randint(1, 5)})

    def generate_turn(*, has_side_task):
        side_prompt = generate_prompt() if has_side_task else None
        return Turn(generate_prompt(), side_prompt, rng.choice([None, *[rng.randint(1, 45)] * 2]))

    return [generate_turn(has_side_task=False), generate_turn(has_side_task=True)]


def delay_tool_calls(seed):
    """Return a context manager in which every tool call starts and ends after a random delay."""
    rng, run_call = random.Random(seed), Toolbox.run_call

    async def run_delayed_call(*arguments):
        await asyncio.sleep(rng.uniform(0, _MAX_DELAY))
        result = await run_call(*arguments)
        await asyncio.sleep(rng.uniform(0, _MAX_DELAY))
        return result

    return patch.object(Toolbox, "run_call", run_delayed_call)


async def record_session(turns, server_url, token, cassette_path):
    """Return the outcome. A second proxy, behind the recorder, drops the connections."""
    with (
        in_thread(Recorder(server_url, cassette_path.with_suffix(".upstream"))) as network,
        in_thread(Recorder(network.url, cassette_path)) as recorder,
    ):
        return await _run_session(turns, recorder.url, token, random.Random(0), network)


async def replay_session(turns, cassette_path, seed):
    """Return the outcome and the replay's problems. `seed` selects the delays."""
    rng, loop = random.Random(seed), asyncio.get_running_loop()
    replayer = Replayer(
        load_cassette(cassette_path), on_mismatch=lambda _: loop.call_soon_threadsafe(task.cancel)
    )
    with in_thread(replayer) as mock:
        for target in *({"frame": name} for name in _DELAYED_FRAMES), {"path": "*/messages"}:
            seconds, times = rng.uniform(0, _MAX_DELAY), rng.randint(1, 3)
            mock.fault("delay", seconds=seconds, times=times, **target)
        task = asyncio.create_task(_run_session(turns, mock.url, "any-token", rng))
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        await asyncio.to_thread(mock.wait_for, are_sockets_closed)
    return outcome, replayer.get_problems()


async def _run_session(turns, url, token, rng, network=None):
    """Return the main session's answers, its runs' phases, and the files that tools wrote."""

    async def request_approval(approval):
        await asyncio.sleep(rng.uniform(0, _MAX_DELAY))
        return Decision.NO if "denied" in approval.subject else Decision.YES

    with tempfile.TemporaryDirectory() as directory:
        workspace = Path(directory).resolve()
        for name in FILE_NAMES:
            (workspace / name).write_text(f"The text of {name}\n")
        options = {"local": True, "trust": True, "permission_level": "READ_ONLY"}
        async with open_client(url, token, workspace=str(workspace), **options) as client:
            client.request_approval = request_approval
            # The inbox sends `subscribe_inbox` after each reconnect.
            Inbox(client.chat.registry, client.chat.transport, lambda: None)
            for turn in turns:
                await _run_turn(client, turn, network)
        texts = zip(client.get_session_ids(AnswerText), client.get_texts(AnswerText), strict=True)
        answer = "".join(text for session_id, text in texts if session_id == client.session_id)
        phases = [update.run.phase for update in client.get_updates(RunEnded)]
        return answer, phases, sorted(path.name for path in workspace.glob("*.out"))


async def _run_turn(client, turn, network):
    if network and turn.cut_after:
        network.fault("drop_socket", after=turn.cut_after)
    run_count = len(client.get_updates(RunEnded))
    if turn.side_prompt:
        await client.chat.side_tasks.start_task(turn.side_prompt)
    client.send_message(turn.prompt)
    await client.wait_for_run(run_count + 1)
    if turn.side_prompt:
        await client.wait_until(lambda: client.get_updates(SideTaskEnded))
    if network:
        network.clear_faults()
        cuts = [entry for entry in network.get_journal() if entry.kind == "close"]
        turn.connection_count = len(cuts) + 1
    channel = client.chat.foreground.channel
    await client.wait_until(
        lambda: client.connection_count == turn.connection_count and channel.is_synchronized
    )

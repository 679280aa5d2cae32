"""Seeded random sequences of new sessions, switches, approvals, cancels and dropped sockets.

Job N has the tag `<N>` in its message, answer, command and tool result, so that anything shown or
stored can be traced to the session that it was sent to.
"""

import asyncio
import json
import random
import re
from collections import defaultdict
from contextlib import ExitStack

import pytest

from mao_agent.local.approval import Decision
from mao_agent.session.updates import StatusChanged
from mao_harness.live import LiveScenario
from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from mao_mock.scenario import Scenario, Step, Tool, Turn
from mao_mock.simulation.simulation import Simulation
from tests.cli.session.recorder import RecordingClient
from tests.support.api import wait_until

JOB_COUNT, STEP_COUNT = 12, 70


def build_turn(job):
    call = Tool("shell", json.dumps({"command": f"echo '<{job}>' | tee -a log"}))
    steps = [Step(say=f"start <{job}>"), Step(gate=str(job)), Step(tool=call)]
    return Turn([*steps, Step(say=f"end <{job}>")], when=f"job <{job}>")


SCENARIO = Scenario("mao-scenario/1", turns=[build_turn(job) for job in range(JOB_COUNT)])


def find_jobs(value):
    return [int(job) for job in re.findall(r"<(\d+)>", repr(value))]


class RandomUser(RecordingClient):
    def __init__(self, seed, mock, release_gate, token, **options):
        super().__init__(mock.url, token, **options)
        self.rng, self.mock, self.release_gate = random.Random(seed), mock, release_gate
        self.owner_ids = {}  # by job
        self.shown_jobs = defaultdict(set)  # by the session that was in the foreground
        self.prompts = {}  # the open approvals, with their answers
        self.approved_jobs, self.cancelled_jobs = set(), set()

    def show_update(self, session_id, update):
        if not isinstance(update, StatusChanged):
            self.shown_jobs[self.session_id].update(find_jobs(update))

    async def request_approval(self, approval):
        self.shown_jobs[self.session_id].update(find_jobs(approval.subject))
        self.prompts[approval] = asyncio.Future()
        try:
            return await self.prompts[approval]
        finally:
            del self.prompts[approval]

    async def send_job(self):
        if (job := len(self.owner_ids)) < JOB_COUNT:
            self.send_message(f"job <{job}>")
            await self.chat.operations.wait_until_empty()
            self.owner_ids[job] = self.session_id

    async def start_session(self):
        await self.chat.open_new_session()
        await self.send_job()

    async def switch_at_random(self):
        await self.open_session(self.rng.choice(list(self.owner_ids.values())))

    async def open_session(self, session_id):
        if session_id != self.session_id:
            await self.chat.side_tasks.open_session(session_id)

    async def release_job(self):
        own_jobs = [job for job, owner_id in self.owner_ids.items() if owner_id == self.session_id]
        for job in (*own_jobs[:1], self.rng.choice(list(self.owner_ids))):
            self.release_gate(str(job))

    async def answer_prompts(self):
        for approval, answer in self.prompts.items():
            if not answer.done():
                [job] = find_jobs(approval.subject)
                assert approval.session_id == self.owner_ids[job] == self.session_id
                is_approved = self.rng.random() < 0.8
                self.approved_jobs |= {job} if is_approved else set()
                answer.set_result(Decision.YES if is_approved else Decision.NO)

    async def cancel_run(self):
        if self.chat.sender.cancel_run():
            self.cancelled_jobs |= {
                j for j, id_ in self.owner_ids.items() if id_ == self.session_id
            }

    async def drop_socket(self):
        self.mock.fault("drop_socket", after=self.rng.randrange(4))

    async def run_steps(self, can_drop):
        weights = {
            self.start_session: 2,
            self.send_job: 1,
            self.switch_at_random: 4,
            self.release_job: 2,
            self.answer_prompts: 3,
            self.cancel_run: 0.4,
            self.drop_socket: can_drop,
        }
        await self.send_job()
        for action in self.rng.choices(list(weights), list(weights.values()), k=STEP_COUNT):
            await action()
            await asyncio.sleep(self.rng.choice((0, 0, 0.002, 0.01)))  # varies the interleaving

    async def finish_runs(self):
        async def is_idle():
            await self.answer_prompts()
            channel = self.chat.foreground.channel
            return not (channel.is_busy or channel.is_watching or channel.queue)

        self.mock.clear_faults()
        for job in self.owner_ids:
            self.release_gate(str(job))
        for session_id in sorted(set(self.owner_ids.values())):
            await self.open_session(session_id)
            await wait_until(is_idle)


@pytest.fixture
def backend(request, target, tmp_path):
    """Return a mock or proxy that injects faults, a function that opens a gate, and a token."""
    with ExitStack() as stack:
        if target == "server":
            user = request.getfixturevalue("server").create_user()
            live = LiveScenario(SCENARIO, user.url, user.token, request.getfixturevalue("model"))
            proxy = stack.enter_context(in_thread(Recorder(user.url, tmp_path / "cassette.jsonl")))
            yield proxy, live.release_gate, user.token
        else:
            mock = stack.enter_context(in_thread(Simulation(SCENARIO, cursors=target == "mock")))
            yield mock, mock.release_gate, "token"


@pytest.mark.parametrize(("target", "seed"), [("server", 0), ("mock", 1), ("mock", 2), ("mao", 3)])
async def test_nothing_reaches_another_session(
    backend, target, seed, workspace, local_options, monkeypatch
):
    monkeypatch.setattr("mao_agent.client.websocket._MAX_DELAY_SECONDS", 0)
    user = RandomUser(seed, *backend, **local_options)
    try:
        await user.chat.start_session()
        await user.run_steps(can_drop=target != "mao")  # Mao does not resend a lost tool request
        await user.finish_runs()
        histories = {id_: user.rest.get_history(id_) for id_ in set(user.owner_ids.values())}
    finally:
        await user.chat.close()

    assert len(histories) > 2
    assert not user.shown_jobs[0]
    for session_id, history in histories.items():
        own_jobs = {job for job, owner_id in user.owner_ids.items() if owner_id == session_id}
        assert user.shown_jobs[session_id] == own_jobs
        assert set(find_jobs(history)) <= own_jobs
        answered_jobs = find_jobs([m.content for m in history if m.content.startswith("end")])
        assert own_jobs - user.cancelled_jobs <= set(answered_jobs)
        assert answered_jobs == sorted(set(answered_jobs))
    executed_jobs = find_jobs((workspace / "log").read_text())
    assert len(executed_jobs) == len(set(executed_jobs))
    assert user.approved_jobs - user.cancelled_jobs <= set(executed_jobs) <= user.approved_jobs

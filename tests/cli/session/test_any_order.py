"""A model of the screen state, checked after random sequences of switches, faults and turns."""

import asyncio
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from mao_agent.errors import CliError
from mao_agent.session import subscription
from mao_agent.session.updates import SessionOpened
from mao_protocol import events
from mao_protocol.objects import Todo
from mao_protocol.phases import Phase
from mao_protocol.transcript import RunEnded
from tests.cli.session.recorder import RecordingClient, open_client
from tests.support.terminal import serve_scenario, wait_for_journal

SESSIONS = 1, 2, 3
TURNS = "turns: [{when: held, steps: [{say: 'You said: '}, {gate: held}, {say: held}]}]\n"
SCENARIO = f"{TURNS}models: [m1, m2, m3]\nsessions:\n" + "".join(
    f"  - {{id: {n}, title: s{n}, model: m{n}, todos: [{{content: todo {n}}}],"
    f" history: [{{user: first, assistant: 'You said: first'}}]}}\n"
    for n in SESSIONS
)
FAILING_PATHS = ("*/sessions/?", "*/messages")
RECOVERABLE_FAULTS = ("drop_socket", "broken_frame")


class SwitchingMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack, self.message_numbers = ExitStack(), count()
        self.foreground_id = 0  # unstored
        self.sent_texts = {n: ["first"] for n in SESSIONS}
        self.run_ids = []
        self.client = None

    @initialize(has_cursors=st.booleans())
    def connect_client(self, has_cursors):
        self.mock = self.stack.enter_context(serve_scenario(SCENARIO, has_cursors))
        self.run_async = self.stack.enter_context(asyncio.Runner()).run
        self.run_async(self._start_client())

    async def _start_client(self):
        self.client = RecordingClient(self.mock.url)
        self.chat = self.client.chat
        await self.chat.start_session()

    def teardown(self):
        with self.stack:
            if self.client:
                assert self.run_async(self.chat.close()) == []

    @rule(
        target_id=st.sampled_from((*SESSIONS, 99)),
        failing_path=st.sampled_from((None, *FAILING_PATHS)),
    )
    def switch_session(self, target_id, failing_path):
        if failing_path:
            self.mock.fault("status", status=500, method="GET", path=failing_path, times=9)
        must_fail = bool(failing_path) or target_id in (99, self.foreground_id)
        assert self.run_async(self._try_switch(target_id)) is not must_fail
        self.mock.clear_faults()

    @rule(target_id=st.sampled_from(SESSIONS))
    def switch_without_snapshot(self, target_id):
        self.run_async(self._wait_until_synchronized())
        self.mock.fault("missing_snapshot")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(subscription, "_SNAPSHOT_TIMEOUT", 0.01)
            mark = self.mock.get_journal_length()
            is_subscribing = target_id != self.foreground_id
            assert not self.run_async(self._try_switch(target_id))
        if is_subscribing:
            self.run_async(
                wait_for_journal(self.mock, lambda journal: journal.sent("unsubscribe"), mark)
            )
        self.mock.clear_faults()

    @rule(target_id=st.sampled_from(SESSIONS), after=st.integers(0, 2))
    def switch_with_dropped_socket(self, target_id, after):
        self.mock.fault("drop_socket", after=after)
        must_fail = target_id == self.foreground_id
        assert self.run_async(self._try_switch(target_id)) is not must_fail
        self.mock.clear_faults()

    @rule(fault=st.sampled_from((None, *RECOVERABLE_FAULTS)), after=st.integers(1, 10))
    def send_message(self, fault, after):
        text, previous_text = f"message {next(self.message_numbers)}", self.client.answer_text
        if fault and self.foreground_id:
            self.mock.fault(fault, after=after)
        self.run_ids.append(self.run_async(self.client.run_turn(text)).id)
        self.mock.clear_faults()
        self.foreground_id = self.foreground_id or self.client.session_id
        self.sent_texts.setdefault(self.foreground_id, []).append(text)
        assert self.client.answer_text == f"{previous_text}You said: {text}"

    @rule(
        target_id=st.sampled_from(SESSIONS),
        fault=st.sampled_from((None, *RECOVERABLE_FAULTS)),
        after=st.integers(1, 6),
    )
    def watch_other_clients_run(self, target_id, fault, after):
        previous_text = self.client.answer_text
        self.mock.close_gate("held")
        self.run_async(self._watch_run(target_id, fault, after))
        self.mock.clear_faults()
        assert self.client.answer_text == f"{previous_text}You said: held"

    async def _watch_run(self, target_id, fault, after):
        async with open_client(self.mock.url, resume=target_id) as other:
            await self._wait_until_synchronized()
            other.send_message("held")
            await other.wait_until(lambda: other.answer_text)
            self.sent_texts[target_id].append("held")
            await self._try_switch(target_id)
            await self.client.wait_until(lambda: self.chat.foreground.channel.is_watching)
            if fault:
                self.mock.fault(fault, after=after)
            self.mock.release_gate("held")
            self.run_ids.append((await self.client.wait_for_run(len(self.run_ids) + 1)).id)
            await other.wait_for_run()
            self.mock.clear_faults()

    @rule(session_id=st.sampled_from(SESSIONS), event_index=st.integers(0, 3))
    def push_late_frame(self, session_id, event_index):
        run_id = self.run_ids[0] if self.run_ids else "forgotten"
        event = (
            events.ContentDelta("late", execution_id=run_id),
            events.TodoUpdated([Todo("late")], execution_id=run_id),
            events.SessionStatus(Phase.FAILED, execution_id=run_id),
            events.ContextWindow(9, 9, execution_id=run_id),
        )[event_index]
        self.mock.push_frame(events.Frame(session_id, event, 5).encode())

    async def _try_switch(self, target_id):
        try:
            await self.client.switch_session(target_id)
        except CliError:
            return False
        self.foreground_id = target_id
        assert self.client.last_session_id == target_id
        recap = [
            m.content for m in self.client.get_updates(SessionOpened)[-1].recap if m.role == "USER"
        ]
        assert recap == self.sent_texts[target_id][-3:]
        return True

    async def _wait_until_synchronized(self):
        await self.client.connect_socket()
        await self.client.wait_until(
            lambda: not self.foreground_id or self.chat.foreground.channel.is_synchronized
        )

    @invariant()
    def check_state_belongs_to_foreground_session(self):
        self.run_async(self._wait_until_synchronized())
        attached, is_seeded = self.chat.foreground, self.foreground_id in SESSIONS
        assert (attached.id, attached.is_stored) == (self.foreground_id, bool(self.foreground_id))
        assert attached.model_name == (f"m{self.foreground_id}" if is_seeded else "m1")
        expected_todos = [f"todo {self.foreground_id}"] * is_seeded
        assert [todo.content for todo in attached.view.todos] == expected_todos
        assert attached.last_reply == (
            f"You said: {self.sent_texts[self.foreground_id][-1]}" if self.foreground_id else ""
        )
        assert attached.view.phase != "FAILED"
        assert set(self.chat.registry.sessions) == {self.foreground_id} - {0}
        assert len(self.client.get_updates(RunEnded)) == len(self.run_ids)
        assert (self.chat.foreground.channel.is_busy, self.client.returned_texts) == (False, [])

    @invariant()
    def check_each_message_is_stored_once(self):
        for session_id, texts in self.sent_texts.items():
            history = self.client.rest.get_history(session_id)
            assert [message.content for message in history if message.role == "USER"] == texts


def test_d9_state_is_consistent_after_random_switches_faults_and_late_frames(monkeypatch):
    monkeypatch.setattr("mao_agent.client.websocket._MAX_DELAY_SECONDS", 0)
    run_state_machine_as_test(
        SwitchingMachine,
        settings=settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=20,
            stateful_step_count=20,
            suppress_health_check=list(HealthCheck),
        ),
    )

"""Steps that follow a run of any model, whose answer and duration are unknown."""

import re
from typing import Any

import msgspec

from mao_harness.scenario_context import ScenarioContext
from mao_harness.terminal import Terminal
from mao_mock.journal import Journal
from mao_protocol.objects import Session
from mao_protocol.phases import TERMINAL_PHASES, Phase

PROMPT = "Reply with one short sentence. Use no tools."


def send_prompt(stage: ScenarioContext, terminal: Terminal, session_id: int) -> None:
    """Send PROMPT, and check that its answer is stored in `session_id` and displayed."""
    journal_offset = stage.mock.get_journal_length()
    terminal.submit(PROMPT)
    assert wait_for_run(stage, journal_offset) == session_id, "another session got the message"
    wait_for_answer(stage, terminal, session_id)


def wait_for_run(stage: ScenarioContext, journal_offset: int, gate: str = "") -> int | None:
    """Return the session id of the next run to complete, or None if the proxy holds at `gate`."""

    def find_outcomes(journal: Journal) -> list[Any]:
        # A side task that ends before the client subscribes to it has only a snapshot.
        statuses = journal.get_received_frames("session_status", "session_snapshot")
        outcomes = [frame for frame in statuses if frame["data"]["phase"] in TERMINAL_PHASES]
        return outcomes or [None for e in journal if e.kind == "hold" and e.gate == gate]

    try:
        outcome, *_ = stage.mock.wait_for(find_outcomes, journal_offset, stage.run_timeout)
    except TimeoutError:
        raise AssertionError(f"the run did not end within {stage.run_timeout:g} s") from None
    if outcome is None:
        return None
    session_id, phase = int(outcome["sessionId"]), outcome["data"]["phase"]
    assert phase == Phase.COMPLETED, (
        f"the run ended as {phase}: {_get_failure_cause(stage, session_id)}"
    )
    return session_id


def _get_failure_cause(stage: ScenarioContext, session_id: int) -> str:
    if errors := stage.journal().get_received_frames("error"):
        return str(errors[-1]["data"]["message"])
    session = msgspec.convert(stage.get(f"/sessions/{session_id}"), Session)
    return session.last_error or "the server gave no cause"


def wait_for_answer(stage: ScenarioContext, terminal: Terminal, session_id: int) -> None:
    """Check that `session_id` ends with an answer to PROMPT, and wait until it is displayed."""
    messages = get_messages(stage, session_id)
    prompts, (role, answer) = [text for role, text in messages if role == "USER"], messages[-1]
    assert prompts[-1].endswith(PROMPT), "the message was not stored"
    assert role == "ASSISTANT", "the answer was not stored"
    assert answer.strip(), "the model's answer is empty"
    words = re.findall(r"[^\W_]+", answer)

    def is_displayed() -> bool:
        # Markdown rendering wraps lines and hides some words, such as a code block's language.
        text = re.sub(r"\s", "", terminal.text).partition(PROMPT.replace(" ", ""))[2]
        return 2 * sum(word in text for word in words) >= len(words)

    terminal.wait_until(is_displayed, f"the answer {answer[:60]!r} on the screen")
    terminal.wait_status("ready", f"#{session_id}")


def get_messages(stage: ScenarioContext, session_id: int) -> list[tuple[str, str]]:
    """Return the role and content of each message."""
    messages = stage.get(f"/sessions/{session_id}/messages")["messages"]
    return [(message["role"], message.get("content", "")) for message in messages]

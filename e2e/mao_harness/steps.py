"""Session titles of the default account, and steps shared by several scenarios."""

import pytest

from mao_harness.scenario_context import ScenarioContext
from mao_harness.terminal import Terminal

LOGIN_TITLE = "Fix the login bug"
REPORT = "Weekly report"
ORDERS_TITLE = "Tune the orders query"
CHINESE_TITLE = "修复baseUrl登录问题"
SESSIONS_PATH = "/api/v1/sessions"

# For scenarios with absolute paths, which cannot be replayed elsewhere.
without_cassette = pytest.mark.parametrize("target", ["mock", "server"])


def get_session_ids(frames: list[dict[str, int]]) -> list[int]:
    return [frame["sessionId"] for frame in frames]


def say(terminal: Terminal, text: str, answer: str = "Noted, thank you.") -> None:
    terminal.submit(text)
    terminal.wait_for(answer)
    terminal.wait_status("ready")


def switch_session(stage: ScenarioContext, terminal: Terminal, title: str) -> None:
    terminal.submit(f"/resume {stage.ids[title]}")
    terminal.wait_for(f"Switched to session #{stage.ids[title]} · {title}")
    terminal.wait_status("ready", f"#{stage.ids[title]}")

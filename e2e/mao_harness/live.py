"""Loads a scenario into a real server: imports its sessions and scripts the model's replies."""

import uuid
from typing import Any

from mao_harness.api import ApiClient
from mao_harness.local_server import ScriptedModel
from mao_mock.scenario import Scenario, Turn
from mao_mock.upload import upload_scenario
from mao_protocol import commands, events


class LiveScenario:
    def __init__(self, scenario: Scenario, url: str, token: str, model: ScriptedModel) -> None:
        self._model, self._gate_suffix = model, uuid.uuid4().hex
        for turn in reversed(scenario.turns):  # the model tries its newest rule first
            model.add_rule(turn.when, *self._build_replies(turn))
        for session, imported in zip(
            scenario.sessions, upload_scenario(scenario, url, token), strict=True
        ):
            if session.running:
                _send_message(ApiClient(url, token), imported.id, session.running)

    def release_gate(self, gate: str) -> None:
        self._model.release_gate(self._qualify_gate(gate))

    def _qualify_gate(self, name: str) -> str:
        """Make `name` unique: the model is shared between tests and released gates stay open."""
        return f"{name}-{self._gate_suffix}"

    def _build_replies(self, turn: Turn) -> list[dict[str, Any]]:
        replies: list[dict[str, Any]] = [{"text": []}]
        for step in turn.steps:
            reply = replies[-1]
            if step.say is not None:
                reply["text"].append(step.say)
            elif step.gate is not None and "gate" not in reply:
                reply |= {"gate": self._qualify_gate(step.gate), "gateAfter": len(reply["text"])}
            elif step.todos is not None:
                items = [{"content": todo.content, "status": todo.status} for todo in step.todos]
                reply["calls"] = [{"name": "task_create", "arguments": {"items": items}}]
                replies.append({"text": []})
            elif step.tool and not step.tool.result:
                reply["calls"] = [{"name": step.tool.name, "arguments": step.tool.arguments}]
                replies.append({"text": []})
            elif step.fail is not None and not reply["text"]:
                reply |= {"status": 400, "error": step.fail}
            else:
                raise ValueError(f"Step {step} is not supported on the real server")
        return replies


def _send_message(api: ApiClient, session_id: int, text: str) -> None:
    """Send `text` on a separate connection and disconnect once it is acknowledged."""
    with api.open_socket() as socket:
        socket.send(commands.SendMessage(session_id, commands.Prompt(text)).encode())
        for raw_frame in socket:
            event = (frame := events.decode_frame(raw_frame)) and frame.event
            assert not isinstance(event, events.Error), event
            if isinstance(event, events.UserMessageSaved):
                return

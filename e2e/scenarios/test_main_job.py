"""End to end with no configuration: personal server, private PostgreSQL and a scripted model."""

import re

from e2e.scenarios.steps import say
from tests.support.model import generate_marker


def test_chat_switch_and_promotion_persist_across_restart(sandbox, model):
    sandbox.env |= {"OPENAI_BASE_URL": model.url, "MAO_MODEL": "scripted"}
    gate, side_prompt, follow_up = (
        generate_marker("gate"),
        generate_marker("Any shortcut"),
        generate_marker("Take it"),
    )
    answer = {"text": ["Three stops.", " Then home."], "gate": gate, "gateAfter": 1}
    model.add_rule("Plan the trip", answer)
    model.add_rule("Pack the bags", {"text": "Two are enough."})
    model.add_rule(side_prompt, {"text": "The night train."})
    model.add_rule(follow_up, {"text": "Booked."})

    terminal = sandbox.launch()
    terminal.wait_status("ready")
    terminal.submit("Plan the trip")
    terminal.wait_for("Three stops.")  # the gate holds back the rest of the answer
    model.release_gate(gate)
    terminal.wait_for("Three stops. Then home.")
    terminal.wait_status("ready")
    trip_id = re.search(r"#\d+", terminal.status)[0]
    terminal.press("ctrl+d")
    assert terminal.wait_exit() == 0

    terminal = sandbox.launch()
    terminal.wait_status("ready")
    say(terminal, "Pack the bags", "Two are enough.")
    terminal.submit("/resume")
    terminal.wait_for(re.compile(f"❯ {trip_id} +Plan the trip"))
    terminal.press("enter")
    terminal.wait_for(f"Switched to session {trip_id}")
    terminal.submit(f"/side {side_prompt}")
    terminal.wait_for(re.compile(r"Side task #\d+ finished"))
    terminal.submit("/promote")
    terminal.wait_for("Promote side task #")
    terminal.press("y", "enter")
    promoted_id = terminal.wait_for(re.compile(r"Promoted side task #\d+ to session (#\d+)"))[1]
    terminal.wait_status("ready", promoted_id)
    say(terminal, follow_up, "Booked.")
    history = [
        "Plan the trip",
        "Three stops. Then home.",
        side_prompt,
        "The night train.",
        follow_up,
    ]
    [request] = model.get_requests(contains=follow_up)
    assert [
        message["content"] for message in request["messages"] if message["role"] != "system"
    ] == history
    terminal.press("ctrl+d")
    assert terminal.wait_exit() == 0

    assert sandbox.run("stop", program="mao-server").returncode == 0
    terminal = sandbox.launch("--continue")
    terminal.wait_status("ready", promoted_id)
    for text in *history, "Booked.":
        terminal.wait_for(text)
    terminal.submit("/resume")
    terminal.wait_for("2 of 2")
    terminal.wait_for("Pack the bags")

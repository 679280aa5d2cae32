"""Many live sessions in one client, and the inbox of a large account."""

import re
import time

import psutil

from e2e.bench.measure import Measurement, collect_samples, get_cpu_seconds, get_memory_mb
from e2e.bench.terminal import measure_time_to_text
from mao_protocol.limits import INBOX_UNREAD
from tests.support.model import build_counted_text, generate_marker

SESSION_COUNT = 50
_WORD_COUNT, _PACE_MS = 4000, 25
_ECHO_KEYS = "ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ"  # occur nowhere else on the screen


async def measure_live_sessions(product):
    gate, question = generate_marker("gate"), generate_marker("live")
    text = re.sub(r"((?:\S+ ){40})", r"\1\n\n", build_counted_text(_WORD_COUNT))
    product.model.add_rule(question, {"gate": gate, "text": text, "paceMs": _PACE_MS})
    user = await product.create_user()
    with product.create_client(user) as client:
        product.wait_ready(terminal := client.launch())
        process, readings = psutil.Process(terminal.child.pid), []
        for count in range(SESSION_COUNT + 1):  # one in the foreground
            terminal.submit(f"/new {question}")
            terminal.wait_status("working", f"{count} running" if count else "#")
            readings.append(get_memory_mb(process))
        memory = (readings[-1] - readings[0]) / SESSION_COUNT
        yield Measurement("Client: memory per idle live session", [memory], "MB")
        product.model.release_gate(gate)
        label = f"{SESSION_COUNT} live sessions streaming {1000 // _PACE_MS} deltas/s"
        switches = [_measure_switch(terminal) for _ in range(15)]
        yield Measurement(f"{label}: switch", switches)
        echoes = [_measure_echo(terminal, key) for key in _ECHO_KEYS]
        yield Measurement(f"{label}: key echo", echoes)
        initial_cpu = get_cpu_seconds(process)
        time.sleep(2)
        yield Measurement(f"{label}: CPU", [(get_cpu_seconds(process) - initial_cpu) * 50], "%")
        terminal.wait_status("working", f"{SESSION_COUNT} running")
        terminal.press("ctrl+u")
    running_runs = "UPDATE run SET cancel_requested = true WHERE owner = $1 AND ended_at IS NULL"
    await product.sql.execute(running_runs, user.id)


def _measure_switch(terminal):
    terminal.type("\x1bi")
    terminal.wait_until(lambda: "Inbox (" in terminal.screen, "the inbox")
    terminal.press("down", "enter")
    elapsed = measure_time_to_text(terminal, "Switched to session")
    terminal.wait_until(lambda: "Inbox (" not in terminal.screen, "the session")
    return elapsed


def _measure_echo(terminal, key):
    terminal.type(key)
    return measure_time_to_text(terminal, key)


async def measure_inbox(product):
    """Measure a typical inbox, and one that exceeds `INBOX_UNREAD`."""
    await product.populate_database()
    user = await product.load_account(47_700)
    set_unread = "UPDATE session SET unread = $2 WHERE owner = $1 AND id % $3 = 0"
    with product.connect_api(user) as api:

        async def take_sample():
            inbox = api.get("/sessions/inbox", unreadLimit=INBOX_UNREAD)
            assert len(inbox["items"]) == min(unread_count, INBOX_UNREAD)
            return api.elapsed_ms

        for modulus in 2600, 10:
            status = await product.sql.execute(set_unread, user.id, True, modulus)
            unread_count = int(status.split()[-1])
            samples = await collect_samples(take_sample)
            yield Measurement(f"Inbox, 47,700 sessions, {unread_count:,} unread", samples)
    await product.sql.execute(set_unread, user.id, False, 10)

"""Rows that compare our personal installation with other agents, in alternating runs."""

import secrets
import time
from contextlib import ExitStack, closing, contextmanager

from e2e.bench.measure import Measurement, get_elapsed_ms, get_proportional_memory_mb
from e2e.bench.peers import INSTALLATION_TYPES, SERVER_INSTALLATION_TYPES, LocalInstallation
from tests.support.model import generate_marker

_RUN_COUNT = 9
_TERMINAL_COUNT = _SESSION_COUNT = 5
_SETTLE_SECONDS = 1
_PRICED_MODEL_NAME = "gpt-5"  # our price subprocess stays for a minute after each of its calls


async def measure_print_mode(product, programs):
    """A peer that uses no server has one figure for both rows."""
    types = [*INSTALLATION_TYPES.items(), *SERVER_INSTALLATION_TYPES.items()]
    with _install_agents(product, programs, types) as (local, *peers):
        warm_samples, cold_samples, peer_samples = [], [], {peer.name: [] for peer in peers}
        for agent in local, *peers:
            agent.run_print_mode()  # creates its database and caches
        for _ in range(_RUN_COUNT):
            local.stop_server()
            cold_samples.append(_time_print_mode(local))
            for peer in peers:
                peer_samples[peer.name].append(_time_print_mode(peer))
            warm_samples.append(_time_print_mode(local))
    yield Measurement("`-p`, server running", warm_samples, peer_samples=peer_samples)
    server_names = {peer_type.name for peer_type in SERVER_INSTALLATION_TYPES.values()}
    peer_samples = {name: peer_samples[name] for name in peer_samples if name not in server_names}
    yield Measurement("`-p`, server and database stopped", cold_samples, peer_samples=peer_samples)


def _time_print_mode(agent):
    start_time = time.perf_counter()
    agent.run_print_mode()
    return get_elapsed_ms(start_time)


async def measure_memory(product, programs):
    """One agent runs at a time. The peers' one terminal has one session."""
    labels = f"1 terminal, ours with {_SESSION_COUNT} live sessions", f"{_TERMINAL_COUNT} terminals"
    with _install_agents(product, programs, INSTALLATION_TYPES.items()) as (local, *peers):
        local.run_print_mode()
        local.stop_server()  # after a first start, the server also holds the migration code
        readings = {agent: _measure_terminals(agent) for agent in (local, *peers)}
        local.env["MAO_MODEL"] = _PRICED_MODEL_NAME
        priced_readings = _measure_terminals(local)
    for index, label in enumerate(labels):
        peer_samples = {peer.name: [readings[peer][index]] for peer in peers}
        for work, samples in (
            (f"Memory of {label}", [readings[local][index]]),
            ("The same, with a priced model", [priced_readings[index]]),
        ):
            yield Measurement(work, samples, "MB", peer_samples=peer_samples)


def _measure_terminals(agent):
    """Return the memory with one terminal and with five, each after an answer."""
    agent.send_message(first_terminal := agent.open_terminal())
    gate = generate_marker("gate")
    if isinstance(agent, LocalInstallation):
        _start_live_sessions(agent, first_terminal, gate)
    readings = [_read_memory(agent)]
    agent.model.release_gate(gate)
    for _ in range(_TERMINAL_COUNT - 1):
        agent.send_message(agent.open_terminal())
    readings.append(_read_memory(agent))
    agent.close()
    return readings


def _start_live_sessions(agent, terminal, gate):
    """Leave runs waiting for the model until `gate` is released."""
    agent.model.add_rule(question := generate_marker("live"), {"gate": gate, "text": "Done."})
    for background_count in range(_SESSION_COUNT):
        terminal.submit(f"/new {question}")
        terminal.wait_status("working", f"{background_count} running" if background_count else "#")


def _read_memory(agent):
    time.sleep(_SETTLE_SECONDS)
    return get_proportional_memory_mb(agent.list_processes())


@contextmanager
def _install_agents(product, programs, types):
    """Yield our installation, then one for each (flag, type) whose flag is in `programs`."""
    root, model = product.temp_directory / secrets.token_hex(2), product.model
    with ExitStack() as stack:
        agents = [stack.enter_context(closing(LocalInstallation(root / "ours", model)))]
        for index, (flag, installation_type) in enumerate(types):
            if flag in programs:
                agent = installation_type(root / str(index), programs[flag], model)
                agents.append(stack.enter_context(closing(agent)))
        yield agents

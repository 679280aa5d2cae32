"""Client benchmarks, each against its own server. Timestamps come from the pty recording."""

import json
import shutil
import subprocess
import time
from itertools import chain, cycle, pairwise

import psutil

from e2e.bench import baselines, data
from e2e.bench.local_product import LocalProduct
from e2e.bench.measure import (
    Measurement,
    collect_samples,
    get_cpu_seconds,
    get_elapsed_ms,
    get_memory_mb,
    sample_duration,
)
from e2e.bench.product import submit_line
from tests.support.model import build_counted_text, build_tool_call, generate_marker

# For each tool, the arguments of the call with a given index in its turn.
_TOOL_ARGUMENTS = {
    "read_file": lambda index: {"path": "note.txt"},
    "write_file": lambda index: {"path": f"created/{index}.txt", "content": f"text {index}\n"},
    "edit_file": lambda index: {
        "path": "note.txt",
        "old_string": f"milk {index}.",
        "new_string": f"milk {index + 1}.",
    },
    "shell": lambda index: {"command": "cat note.txt"},
}


async def measure_startup(product):
    floor = await baselines.measure_interpreter(product)
    with product.create_client(await product.create_user()) as client:

        async def take_sample():
            terminal = client.launch()
            prompt = measure_time_to_text(terminal, "❯")
            is_local = isinstance(product, LocalProduct)
            ready = measure_time_to_text(terminal, "ready") if is_local else None
            product.wait_ready(terminal)
            memory = get_memory_mb(psutil.Process(terminal.child.pid))
            exit_client(terminal)
            return prompt, ready, memory

        def run_print_mode():
            message = data.build_scripted_message({"count": 20})
            assert run_and_get_stdout(client, "-p", message) == build_counted_text(20).strip()

        prompt, ready, memory = zip(*await collect_samples(take_sample, min_count=9), strict=True)
        yield Measurement("Client: first prompt", prompt, floor=floor)
        if all(ready):  # Mao's client has no ready indicator
            yield Measurement("Client: connected and ready", ready, floor=floor)
        yield Measurement("Client: memory", memory, "MB")
        yield Measurement("Client: `-p`", await sample_duration(run_print_mode), floor=floor)
    newest_title = data.sort_newest_first(data.generate_account(product.seed, 477))[0].session.title
    with product.create_client(await product.load_account(477)) as client:

        def list_sessions():
            assert newest_title[:12] in run_and_get_stdout(client, "ls")

        samples = await sample_duration(list_sessions)
        yield Measurement("Client: `ls`, 477 sessions", samples, floor=floor)


async def measure_switch(product):
    for size in 20, 10_000:
        documents = [data.generate_conversation(product.seed, count) for count in (size, size + 2)]
        user, ids = await product.create_user_with_sessions(*documents)
        markers = [document.messages[-1].content.split()[0] for document in documents]
        with product.create_client(user) as client:
            product.wait_ready(client.launch("resume", ids[1]))
            samples = await _sample_switches(product, client, cycle(zip(ids, markers, strict=True)))
        yield Measurement(f"Switch to a session of {size:,} messages", samples)


async def _sample_switches(product, client, targets):
    async def switch_in_place():
        (session_id, marker), terminal = next(targets), client.terminals[-1]
        submit_line(terminal, f"/resume {session_id}")
        elapsed = measure_time_to_text(terminal, marker)
        terminal.wait_status("ready", f"#{session_id}")
        return elapsed

    async def switch_by_restart():
        session_id, marker = next(targets)
        start_time = time.perf_counter()
        exit_client(client.terminals[-1])
        elapsed = get_elapsed_ms(start_time)
        terminal = client.launch("resume", session_id)
        elapsed += measure_time_to_text(terminal, marker)
        product.wait_ready(terminal)
        return elapsed

    take_sample = switch_in_place if isinstance(product, LocalProduct) else switch_by_restart
    return await collect_samples(take_sample, min_count=9)


async def measure_rendering(product):
    seconds = await measure_render_cpu(product, build_counted_text(2000), pace_ms=5.5)
    yield Measurement("Drawing 2,000 deltas over 11 s: CPU", [seconds], "s")


async def measure_render_cpu(product, text, pace_ms):
    """Return the client's CPU seconds while `text` streams at one word per `pace_ms`."""
    question = generate_marker("draw")
    product.model.add_rule(question, {"text": f"{text}\n\nFinis.", "paceMs": pace_ms})
    with product.create_client(await product.create_user()) as client:
        terminal = client.launch()
        product.wait_ready(terminal)
        process = psutil.Process(terminal.child.pid)
        initial_cpu = get_cpu_seconds(process)
        submit_line(terminal, question)
        deadline = time.monotonic() + 90
        while "Finis." not in terminal.screen:  # checking after every write is too slow
            assert time.monotonic() < deadline, terminal.screen
            time.sleep(0.2)
        seconds = get_cpu_seconds(process) - initial_cpu
        assert text.split()[-1] in terminal.text
    return seconds


async def measure_tool_call(product):
    for tool in _TOOL_ARGUMENTS:
        intervals = await measure_tool_call_intervals(product, 20, tool)
        yield Measurement(f"`{tool}`, with its model call", intervals)


async def measure_tool_call_intervals(product, count, tool="read_file"):
    """Return the milliseconds between the results of `tool`, in turns of `count` calls."""
    question = generate_marker(tool)
    calls = [build_tool_call(tool, **_TOOL_ARGUMENTS[tool](index)) for index in range(count)]
    product.model.add_rule(question, *[{"calls": [call]} for call in calls], {"text": "done"})
    with product.create_client(await product.create_user()) as client:
        note, created_directory = client.workspace / "note.txt", client.workspace / "created"
        command = [client.program, "-p", question, "--local", *product.trust_workspace(client)]
        command += ["--output-format", "stream-json", "--include-tool-io", *client.url_arguments]
        command += ["--approve-rule", "shell:cat note.txt"]

        async def take_sample():
            shutil.rmtree(created_directory, ignore_errors=True)
            shutil.rmtree(client.data / "checkpoints", ignore_errors=True)  # has the same contents
            note.write_text("remember the milk 0.\n")
            with subprocess.Popen(
                command,
                cwd=client.workspace,
                env=client.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            ) as process:
                lines = [(time.perf_counter(), line) for line in process.stdout]
            events = [(timestamp, json.loads(line)) for timestamp, line in lines]
            results = [item for item in events if item[1].get("status") == "result"]
            assert (process.returncode, len(results)) == (0, count), lines[-1:]
            if tool == "write_file":
                assert len(list(created_directory.iterdir())) == count
            elif tool == "edit_file":
                assert note.read_text() == f"remember the milk {count}.\n"
            else:
                assert all("remember the milk" in event["result"] for _, event in results)
            return [(later[0] - earlier[0]) * 1000 for earlier, later in pairwise(results)]

        return list(chain.from_iterable(await collect_samples(take_sample, min_count=2)))


def measure_time_to_text(terminal, text):
    """Return the milliseconds from the last input (or the launch) to the output of `text`."""

    def find_elapsed_ms():
        input_time, written = 0, ""
        events = [json.loads(line) for line in terminal.render_asciicast().splitlines()[1:]]
        input_indexes = [
            index for index, (_, event_type, _) in enumerate(events) if event_type == "i"
        ]
        for timestamp, event_type, output in events[input_indexes[-1] if input_indexes else 0 :]:
            if event_type == "i":
                input_time = timestamp
            elif text in (written := written + output):
                return [(timestamp - input_time) * 1000]
        return None

    return terminal.wait_until(find_elapsed_ms, repr(text))[0]


def exit_client(terminal):
    terminal.press("ctrl+d")
    assert terminal.wait_exit() == 0


def run_and_get_stdout(client, *arguments, **options):
    result = client.run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()

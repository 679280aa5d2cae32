"""The history pager on a long session."""

import random

from e2e.bench import data
from e2e.bench.measure import Measurement, collect_samples
from e2e.bench.product import submit_line
from e2e.bench.terminal import measure_time_to_text

MESSAGE_COUNT = 100_000


async def measure_pager(product):
    document = data.generate_conversation(product.seed, MESSAGE_COUNT)
    user, [session_id] = await product.create_user_with_sessions(document)
    await product.analyze_tables()
    rng = random.Random(product.seed)
    with product.create_client(user) as client:
        terminal = client.launch("resume", session_id)
        product.wait_ready(terminal)

        def close_pager():
            terminal.press("q")
            terminal.wait_status("ready")

        async def open_round():
            number = rng.randint(1, MESSAGE_COUNT // 2)
            submit_line(terminal, f"/history :{number}")
            elapsed = measure_time_to_text(terminal, f"m{2 * number - 2}of{MESSAGE_COUNT}")
            close_pager()
            return elapsed

        async def search_whole_session():
            terminal.press("ctrl+t")
            terminal.wait_for("q close")
            terminal.submit(f"?m0of{MESSAGE_COUNT}")
            elapsed = measure_time_to_text(terminal, "Round 1")
            close_pager()
            return elapsed

        samples = await collect_samples(open_round, min_count=21)
        yield Measurement(f"Pager: open at a round of {MESSAGE_COUNT:,} messages", samples)
        yield Measurement("Pager: search all of them", await collect_samples(search_whole_session))

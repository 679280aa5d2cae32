"""Run clients against two nodes while injecting node and database faults, then verify the data.

The seed fixes the order of faults and each client's choices, but not how they interleave.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import asyncpg

from e2e.chaos.checker import find_undetected_corruption, find_violations
from e2e.chaos.client import Client
from e2e.chaos.deployment import FAULTS, UPGRADE_STEPS, start_deployment
from e2e.chaos.expected_state import ExpectedState
from tests.support.api import wait_until

USER_COUNT = 6
CLIENTS_PER_USER = 4


async def run_workload(deployment, expected, options):
    operation_count, is_injecting = 0, True

    async def run_client(client):
        nonlocal operation_count
        while (is_injecting or operation_count < options.operations) and not expected.errors:
            await client.run_operation()
            operation_count += 1
        client.disconnect()

    async def inject_faults():
        nonlocal is_injecting
        random, faults = (
            Random(options.seed),
            [*reversed(UPGRADE_STEPS)] if options.upgrade_from else [],
        )
        for number in range(1, options.faults + 1):
            # Counted from the end of the last fault, so that the system recovers between faults.
            threshold = operation_count + options.operations // (2 * options.faults)
            threshold = max(threshold, options.operations * number // (options.faults + 1))
            while operation_count < threshold and not expected.errors:
                await asyncio.sleep(0.01)
            if expected.errors:
                break
            faults = faults or random.sample(FAULTS, len(FAULTS))
            fault = faults.pop()
            print(
                f"fault {number} after {operation_count} operations: {fault.__name__}", flush=True
            )
            await fault(deployment, random.choice(deployment.nodes))
        is_injecting = False

    async with asyncio.TaskGroup() as group:
        for user_index in range(USER_COUNT):
            account_state = deployment.nodes[0].create_user(), [], []
            for number in range(CLIENTS_PER_USER):
                random = Random(f"{options.seed} {user_index} {number}")
                group.create_task(run_client(Client(deployment, expected, *account_state, random)))
        group.create_task(inject_faults())
    return operation_count


async def verify_state(deployment, expected):
    database = await asyncpg.connect(deployment.database_url)

    async def has_no_active_runs():
        return not await database.fetch("SELECT FROM run WHERE ended_at IS NULL")

    try:
        with suppress(TimeoutError):  # the checker reports unfinished runs
            await wait_until(has_no_active_runs)
        errors = expected.errors + await find_violations(database, expected)
        errors += deployment.collect_errors()
        return errors or await find_undetected_corruption(database, expected)
    finally:
        await database.close()


def main():
    parser = argparse.ArgumentParser(prog="nox -s chaos --", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operations", type=int, default=1000, help="at least this many")
    parser.add_argument("--faults", type=int, default=len(FAULTS))
    parser.add_argument(
        "--upgrade-from",
        metavar="PROGRAM",
        help="start on this older mao-server, and do a rolling upgrade before the faults",
    )
    options = parser.parse_args()
    if options.operations < 100 or options.faults < 0:
        parser.error("--operations must be at least 100 and --faults at least 0")
    if options.upgrade_from:
        if not shutil.which(options.upgrade_from):
            parser.error(f"--upgrade-from: {options.upgrade_from} is not an executable")
        options.upgrade_from = shutil.which(options.upgrade_from)
        options.faults += len(UPGRADE_STEPS)
    directory, expected = Path(tempfile.mkdtemp(prefix="mao-chaos-")), ExpectedState()
    start_time = time.monotonic()
    with start_deployment(directory, options.upgrade_from) as deployment:
        operation_count = asyncio.run(run_workload(deployment, expected, options))
        errors = asyncio.run(verify_state(deployment, expected))
    for outcome, count in sorted(expected.outcome_counts.items()):
        print(f"{count:8}  {outcome}")
    if errors:
        print(*errors[:50], sep="\n", file=sys.stderr)
        sys.exit(f"{len(errors)} errors. The logs and the database are in {directory}.")
    shutil.rmtree(directory)
    print(
        f"{operation_count} operations and {options.faults} faults "
        f"in {time.monotonic() - start_time:.0f} s: "
        f"{len(expected.acknowledged_messages)} acknowledged messages are stored once, "
        f"{len(expected.completed_answers)} answers equal the stored ones, "
        "nothing is orphaned or stuck, and the checker detected each injected corruption."
    )


if __name__ == "__main__":
    main()

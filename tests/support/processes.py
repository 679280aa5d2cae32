"""Process liveness checks. Zombies count as exited, because a container may never reap them."""

import psutil

from tests.support.api import wait_until


def is_alive(process):
    """`process` is a `psutil.Process` or a pid."""
    try:
        if not isinstance(process, psutil.Process):
            process = psutil.Process(int(process))
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def wait_for_exit(processes):
    """Wait until all of `processes` have exited."""

    async def have_all_exited():
        return not any(map(is_alive, processes))

    return await wait_until(have_all_exited)

"""A checkpoint of a large repository. The floor is `git status` in that repository."""

import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from e2e.bench.file_search import FILE_COUNT, generate_tree
from e2e.bench.measure import Measurement, collect_samples, get_elapsed_ms, sample_duration
from mao_agent.local.checkpoints.calls import Call, record_call
from mao_agent.local.checkpoints.restore import plan_rewind
from mao_agent.local.checkpoints.scan import RACY_INTERVAL_NS
from mao_agent.local.checkpoints.store import Store

EDITED_FILE = "package7/module280/file7001.ts"
CREATE_REPOSITORY = """
    git init -q; git add .; git -c user.name=a -c user.email=a -c gc.auto=0 commit -qm first
"""


async def measure_checkpoints(product):
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, MAO_DATA_DIR=f"{directory}/data"),
    ):
        (root := Path(directory, "workspace").resolve()).mkdir()
        generate_tree(root)
        subprocess.run(["sh", "-ec", CREATE_REPOSITORY], cwd=root, check=True)
        time.sleep(RACY_INTERVAL_NS / 1e9)  # as in a checkout that was not made this instant
        size = f"{FILE_COUNT:,} files"
        store = Store(root)
        yield Measurement(f"First checkpoint, {size}", [2 * await _time_call(store, None)])
        for label, path in ("a command", None), ("a file tool", EDITED_FILE.encode()):
            samples = await collect_samples(partial(_time_call, store, path))
            floor = await sample_duration(
                partial(subprocess.check_output, ["git", "status"], cwd=root)
            )
            yield Measurement(f"Checkpoint of {label}, {size}", samples, floor=floor)


async def _time_call(store, path):
    """Return the mean wait for the checkpoints before and after a call that edits one file."""
    round_id, root, waits = os.urandom(8).hex(), store.workspace, []
    call, start_time = Call(round_id, path), time.perf_counter()
    with record_call(store, "benchmark", call, lambda: waits.append(get_elapsed_ms(start_time))):
        (root / EDITED_FILE).write_text(round_id)
    assert [write.label for write in plan_rewind(root, [round_id]).writes] == [EDITED_FILE]
    return waits[0] / 2

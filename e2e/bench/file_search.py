"""The search tools on a large source tree. The floor is ripgrep, run directly."""

import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from e2e.bench.measure import Measurement, collect_samples, get_elapsed_ms, sample_duration
from mao_agent.local.ripgrep import find_ripgrep
from mao_agent.local.toolbox import Toolbox
from mao_protocol.events import ToolExecute

FILE_COUNT = 50_000
# The tool, its pattern, ripgrep's arguments, and the expected number of matches.
SEARCHES = [
    ("grep_search", "needle", ["needle"], FILE_COUNT // 1000),
    ("grep_search", r"value_\d+0 =", [r"value_\d+0 ="], (FILE_COUNT // 10 - 1) * 40),
    ("glob_search", "**/*.py", ["--files", "--glob=*.py"], FILE_COUNT // 5),
    ("glob_search", "**/*", ["--files", "--hidden"], FILE_COUNT + 1),
]


async def measure_file_search(product):
    with tempfile.TemporaryDirectory() as directory:
        generate_tree(root := Path(directory).resolve())
        toolbox = Toolbox(root)
        try:
            for tool, pattern, arguments, match_count in SEARCHES:
                request = ToolExecute("", tool, json.dumps({"pattern": pattern}))
                samples = await collect_samples(partial(_time_call, toolbox, request, match_count))
                command = [find_ripgrep(), *arguments, "."]
                floor = await sample_duration(partial(subprocess.check_output, command, cwd=root))
                label = f"`{tool}` for `{pattern}`, {FILE_COUNT:,} files"
                yield Measurement(label, samples, floor=floor)
        finally:
            await toolbox.close()


async def _time_call(toolbox, request, match_count):
    async def approve_call(call, diff):
        pass

    start_time = time.perf_counter()
    result = await toolbox.run_call(1, request, approve_call)
    assert result.get("total_matches", result.get("total_matched")) == match_count, result
    return get_elapsed_ms(start_time)


def generate_tree(root):
    (root / ".git").mkdir()
    (root / ".gitignore").write_text("*.log\nnode_modules/\nbuild/\n")
    for index in range(FILE_COUNT):
        directory = root / f"package{index // 1000}/module{index // 25}"
        directory.mkdir(parents=True, exist_ok=True)
        text = f"const value_{index} = compute(a, b);\n" * 40 + "needle\n" * (index % 1000 == 0)
        (directory / f"file{index}.{'ts' if index % 5 else 'py'}").write_text(text)

"""The scenario-by-target result table in pytest's terminal summary."""

import re
from collections.abc import Mapping
from typing import Any

TARGETS = "mock", "server", "cassette"
_NODE_ID_PATTERN = re.compile(rf".*::test_(\w+)\[(?:(.*)-)?({'|'.join(TARGETS)})(?:-(.*))?\]$")


def render_summary(stats: Mapping[str, list[Any]]) -> list[str]:
    """Return the table's lines. `stats` maps each pytest outcome to its reports."""
    cells: dict[str, dict[str, str]] = {}
    for outcome in "passed", "failed", "error":
        for report in stats.get(outcome, ()):
            match = _NODE_ID_PATTERN.match(report.nodeid)
            if match and getattr(report, "is_mao_scenario", False):
                name, target, variant = match[1], match[3], match[2] or match[4]
                cell = f"ok {report.duration:.1f} s" if outcome == "passed" else outcome.upper()
                cells.setdefault(f"{name} ({variant})" if variant else name, {})[target] = cell
    names = sorted(cells, key=lambda name: (not re.match(r"s\d", name), name))
    rows = [(name, *(cells[name].get(target, "-") for target in TARGETS)) for name in names]
    width = max(map(len, ["scenario", *names]))
    return [
        f"{name:<{width}}  {'  '.join(f'{cell:<9}' for cell in row_cells)}".rstrip()
        for name, *row_cells in ([("scenario", *TARGETS), *rows] if rows else [])
    ]

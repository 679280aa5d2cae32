"""Reads the file that `serve` is given: a scenario, or an export of `mao-agent session export`."""

import json
import re
from pathlib import Path

import msgspec

from mao_mock.backend import MockConfigError
from mao_mock.scenario import Scenario, parse_scenario
from mao_protocol.errors import ApiError
from mao_protocol.export import parse_export
from mao_protocol.objects import SessionExport

_EXPORT_FORMAT = re.compile(r'"format"\s*:\s*"mao-session/')
_SCENARIO_FORMAT = re.compile(r"^format:", re.MULTILINE)  # a scenario's text may quote an export


def load_account(path: Path) -> tuple[Scenario, SessionExport | None]:
    """For an export, return it with a scenario that has its agents and models, and no turns."""
    content = path.read_bytes()
    encoding = json.detect_encoding(content)
    text = content.decode(encoding, "replace")
    if _SCENARIO_FORMAT.search(text) or not _EXPORT_FORMAT.search(text):
        return parse_scenario(content, path), None
    try:
        export = parse_export(content.decode(encoding).encode())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MockConfigError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
    except (ApiError, msgspec.DecodeError) as error:
        raise MockConfigError(f"{path}: {error}") from None
    scenario = Scenario("mao-scenario/1")
    sessions = [item.session for item in walk_exports(export) if item.session]
    agents = dict.fromkeys(session.agent_name for session in sessions if session.agent_name)
    models = dict.fromkeys(session.model_name for session in sessions if session.model_name)
    scenario.agents, scenario.models = (
        list(agents or scenario.agents),
        list(models or scenario.models),
    )
    return scenario, export


def walk_exports(export: SessionExport) -> list[SessionExport]:
    return [export, *(item for child in export.side_tasks for item in walk_exports(child))]

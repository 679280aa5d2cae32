import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_mock.backend import MockConfigError
from mao_mock.generate import generate_scenario
from mao_mock.scenario import load_scenario, parse_scenario, walk_sessions
from mao_mock.simulation.simulation import Simulation
from tests.mock.mutation import mutate_bytes

VALID_SCENARIO = """\
format: mao-scenario/1
models: [alpha, beta]
sessions:
  - id: 7
    title: 修复登录
    model: beta
    age: 3m
    history:
      - user: hello
        assistant: |
          two
          lines
    side_tasks:
      - title: aside
turns:
  - when: slow
    steps:
      - say: first
      - gate: wait
"""


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        ("model: beta", "model: gamma", "6: sessions[0].model: 'gamma' is not one of alpha, beta"),
        ("age: 3m", "agee: 3m", "7: sessions[0].agee: Object contains unknown field `agee`"),
        ("age: 3m", "age: soon", "7: sessions[0].age: Expected `str` matching"),
        ("id: 7", "id: seven", "4: sessions[0].id: Expected `int | null`"),
        ("age: 3m", "title: again", "7: sessions[0].title: duplicate key"),
        ("- title: aside", "- {title: x, id: 7}", "14: sessions[0].side_tasks[0].id: another"),
        ("- title: aside", "- id: 8", "14: sessions[0].side_tasks[0]: Object missing required"),
        ("- say: first", "- {say: a, gate: b}", "18: turns[0].steps[0]: a step is exactly one"),
        ("scenario/1", "scenario/2", "1: format: Invalid enum value 'mao-scenario/2'"),
        ("user: hello", "user: a: b", "9: not valid YAML: mapping values are not allowed"),
        ("[alpha, beta]", "[&a alpha, *a]", "2: models[1]: aliases are not supported"),
        ("[alpha, beta]", "[" * 50 + "]" * 50, "nested more than 40 deep"),
        (VALID_SCENARIO, "", "1: expected one YAML document, found 0"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_scenario_is_rejected_with_file_line_and_cause(old, new, expected_error):
    with pytest.raises(MockConfigError, match=r"^my\.yaml:\d") as error:
        parse_scenario(VALID_SCENARIO.replace(old, new), "my.yaml")
    assert expected_error in str(error.value)


def test_missing_file_error_includes_path(tmp_path):
    with pytest.raises(MockConfigError, match=r"missing\.yaml: No such file"):
        load_scenario(tmp_path / "missing.yaml")


@pytest.mark.parametrize("title", ["2024", "no", "1.10", "2026-11-06", "0755"])
def test_ambiguous_scalar_title_stays_string(title):
    assert parse_scenario(VALID_SCENARIO.replace("修复登录", title)).sessions[0].title == title


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_scenario_accepts_bom_crlf_and_utf16(encoding):
    assert parse_scenario(VALID_SCENARIO.replace("\n", "\r\n").encode(encoding)) == parse_scenario(
        VALID_SCENARIO
    )


@settings(derandomize=True, max_examples=400, deadline=None)
@given(mutate_bytes(VALID_SCENARIO.encode()) | st.binary())
def test_arbitrary_bytes_load_or_fail_with_line_number(content):
    try:
        Simulation(parse_scenario(content, "f"))
    except MockConfigError as error:
        message = str(error)
    else:
        return
    assert message.split(":")[1].isdigit()


def test_generated_scenario_is_deterministic_varied_and_round_trips():
    scenario = generate_scenario(477, seed=1, workspace="/ws")
    sessions = scenario.sessions
    assert len(sessions) == 477
    assert scenario == generate_scenario(477, 1, "/ws") != generate_scenario(477, 2, "/ws")
    assert parse_scenario(msgspec.yaml.encode(scenario)) == scenario
    assert {session.title.isascii() for session in sessions} == {True, False}
    assert {session.workspace for session in sessions} == {None, "/ws", "/ws/web", "/ws-old"}
    assert {session.phase for session in sessions} == {None, "FAILED", "CANCELLED"}
    assert len(list(walk_sessions(sessions))) > 600

import json
import threading

import pytest

from mao_agent.client.rest import RestClient
from mao_agent.client.rest_transport import create_unreachable_error
from mao_agent.importers import upload
from tests.support import agent_files
from tests.support.agent_files import CLAUDE_ID, build_claude_chain, write_records
from tests.support.model import generate_marker

JSON_FLAGS = "--output-format", "json"
LOCATION_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"),
    *("XDG_DATA_HOME", "OPENCODE_DB"),
)


@pytest.fixture
def claude_file(tmp_path, monkeypatch):
    for name in LOCATION_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    path = tmp_path / f".claude/projects/-work-app/{CLAUDE_ID}.jsonl"
    return write_records(path, build_claude_chain("q1", "a1"))


def import_all(run_cli, *flags):
    counts = run_cli("session", "import", "--all", "--yes", *flags, *JSON_FLAGS).json
    return {name: count for name, count in counts.items() if count}


def import_file(run_cli, path, *flags):
    return run_cli("session", "import", path, *flags, *JSON_FLAGS).json["id"]


def write_subagent(claude_file, name):
    records = build_claude_chain(f"{name} task", "result", isSidechain=True, agentId=name)
    return write_records(claude_file.with_suffix("") / f"subagents/agent-{name}.jsonl", records)


async def test_all_imports_every_tool_and_names_each_problem(run_cli, user, tmp_path, claude_file):
    write_records(claude_file, agent_files.build_claude_records())
    write_records(tmp_path / ".codex/sessions/2026/a.jsonl", agent_files.build_codex_records())
    write_records(tmp_path / ".pi/agent/sessions/x/a.jsonl", agent_files.build_pi_records())
    agent_files.write_opencode_database(tmp_path / ".local/share/opencode/opencode.db")
    (tmp_path / ".local/share/opencode/opencode-beta.db").write_bytes(b"SQLite format 3\0" * 9)
    (tmp_path / ".codex/sessions/broken.jsonl").write_bytes(b"\xff\0\n")
    write_records(claude_file.with_name("empty.jsonl"), [{"type": "summary"}])
    result = run_cli("session", "import", "--all", "--yes")
    assert result.exit_code == 1
    assert result.stdout == "Sessions: 4 imported, 1 skipped, 2 failed, 1 subagent\n"
    assert [line.split(": ")[0].rpartition("/")[2] for line in result.stderr.splitlines()] == [
        *("empty.jsonl", "broken.jsonl", "opencode-beta.db")
    ]
    sessions = {session["source"]: session for session in await user.get("/sessions")}
    assert sessions.keys() == {
        f"claude-code:{CLAUDE_ID}",
        "codex:thread",
        f"pi:{agent_files.PI_ID}",
        "opencode:ses_1",
    }
    assert sessions["codex:thread"]["title"] == "look"
    session = sessions[f"claude-code:{CLAUDE_ID}"]
    assert (session["executionMode"], session["workspace"]) == ("LOCAL", "/work/app")
    assert (session["createdAt"][:19], session["updatedAt"][:19]) == (
        *("2026-01-01T00:00:04", "2026-01-01T00:00:19"),
    )
    assert "Login fix" in run_cli("search", "登录").stdout
    assert f"claude-code:{CLAUDE_ID}" in run_cli("session", "show", session["id"]).stdout
    assert run_cli("session", "import", "--all").stdout.startswith("Sessions: 4 unchanged, ")


@pytest.mark.parametrize(
    ("name", "value", "file"),
    [
        ("CLAUDE_CONFIG_DIR", "~/moved", "moved/projects/a.jsonl"),
        ("CODEX_HOME", "~/moved", "moved/archived_sessions/a.jsonl"),
        ("PI_CODING_AGENT_DIR", "~/moved", "moved/sessions/a.jsonl"),
        ("PI_CODING_AGENT_SESSION_DIR", "~/moved", "moved/a.jsonl"),
        ("XDG_DATA_HOME", "~/moved", "moved/opencode/opencode.db"),
        ("OPENCODE_DB", "work.db", ".local/share/opencode/work.db"),
    ],
)
def test_all_follows_the_variables_of_each_tool(
    run_cli, claude_file, tmp_path, monkeypatch, name, value, file
):
    claude_file.unlink()
    monkeypatch.setenv(name, value)
    if file.endswith(".db"):
        agent_files.write_opencode_database(tmp_path / file)
    else:
        write_records(tmp_path / file, build_claude_chain("q1", "a1"))
    assert import_all(run_cli)["imported"] == 1


@pytest.mark.parametrize("tool", ["claude-code", "codex", "pi", "opencode"])
async def test_a_rewind_without_a_new_prompt_is_followed(run_cli, user, tmp_path, tool):
    def write_history(*, is_rewound):
        if tool == "opencode":
            export = agent_files.build_opencode_export(2)
            export["messages"][-1]["time"] = {"created": agent_files.START_MS + 1000}
            export["info"]["time"] = {"updated": agent_files.START_MS + 2000}
            export["info"]["revert"] = export["info"]["revert"] if is_rewound else None
            (path := tmp_path / "a.json").write_text(json.dumps(export))
            return path
        records, rewind = {
            "claude-code": (
                build_claude_chain("q1", "a1", "rewound prompt"),
                {"type": "last-prompt", "leafUuid": "a1", "explicit": True, "rewound": True},
            ),
            "codex": (agent_files.build_codex_records()[:13], agent_files.CODEX_ROLLBACK),
            "pi": (
                agent_files.build_pi_records()[:6],
                {"type": "branch_summary", "id": "summary", "parentId": "r1"},
            ),
        }[tool]
        return write_records(tmp_path / "a.jsonl", [*records, rewind] if is_rewound else records)

    session_id = import_file(run_cli, write_history(is_rewound=False))
    *kept_texts, last_text = await user.fetch_contents(session_id)
    assert last_text == "rewound prompt"
    assert import_file(run_cli, write_history(is_rewound=True)) == session_id
    assert await user.fetch_contents(session_id) == kept_texts


async def test_a_remote_upload_needs_confirmation(run_cli, user, claude_file):
    for terminal_input in None, "n\n":
        result = run_cli("session", "import", "--all", terminal_input=terminal_input)
        assert result.exit_code == 1
        assert user.url in result.stderr
        assert "Claude Code: 1 conversation" in result.stderr
        assert await user.get("/sessions") == []
    assert "1 imported" in run_cli("session", "import", "--all", terminal_input="y\n").stdout


def test_a_file_without_messages_needs_no_confirmation(run_cli, claude_file):
    write_records(claude_file, build_claude_chain("<command-name>/model</command-name>"))
    result = run_cli("session", "import", "--all")
    assert (result.exit_code, result.stdout) == (0, "Sessions: 1 skipped\n")
    assert result.stderr.endswith(": it has no messages\n")


async def test_a_second_import_appends_and_follows_a_rewind(run_cli, user, claude_file, tmp_path):
    session_id = import_file(run_cli, claude_file)
    old_messages = await user.fetch_history(session_id)
    old_copy = claude_file.copy(tmp_path / "copy.jsonl")
    records = [*build_claude_chain("q1", "a1", "q2", "a2"), {"type": "ai-title", "aiTitle": "New"}]
    write_records(claude_file, records)
    assert import_all(run_cli) == {"updated": 1}
    assert (await user.fetch_history(session_id))[:2] == old_messages
    assert await user.fetch_contents(session_id) == ["q1", "a1", "q2", "a2"]
    assert (await user.get(f"/sessions/{session_id}"))["title"] == "New"
    assert "is newer than this file" in run_cli("session", "import", old_copy).stderr
    run_cli("session", "rename", session_id, "Mine")
    write_records(
        claude_file, [*records, agent_files.build_claude_record("q3", "a1", "user", "q3")]
    )
    assert import_all(run_cli) == {"updated": 1}
    assert await user.fetch_contents(session_id) == ["q1", "a1", "q3"]
    assert [session["title"] for session in await user.get("/sessions")] == ["Mine"]


@pytest.mark.parametrize("flags", [[], ["--purge"]])
async def test_a_deleted_session_returns_only_on_request(run_cli, user, claude_file, flags):
    run_cli("session", "delete", import_file(run_cli, claude_file), "--yes", *flags)
    write_records(claude_file, build_claude_chain("q1", "a1", "q2"))
    write_subagent(claude_file, "new")
    assert import_all(run_cli) == {"deleted": 1}
    assert "--restore" in run_cli("session", "import", claude_file).stderr
    assert await user.get("/sessions") == []
    session_id = import_file(run_cli, claude_file, "--restore")
    assert await user.fetch_contents(session_id) == ["q1", "a1", "q2"]
    assert len(await user.get(f"/sessions/{session_id}/subagents")) == 1


async def test_a_continued_session_reuses_its_summary_and_is_not_overwritten(
    run_cli, user, model, claude_file, tmp_path
):
    records = [record | {"cwd": str(tmp_path)} for record in agent_files.build_claude_records()]
    session_id = import_file(run_cli, write_records(claude_file, records))
    model.add_rule(question := generate_marker(), {"text": "continued"})
    socket = await user.open_socket()
    await socket.run_turn(session_id, question)
    [request] = model.get_requests(question)
    assert "SUMMARY" in request["messages"][0]["content"]
    assert [m["content"] for m in request["messages"][1:]] == ["/ship now", "shipped", question]
    texts = await user.fetch_contents(session_id)
    write_records(
        claude_file, [*records, agent_files.build_claude_record("q9", "a5", "user", "q9")]
    )
    assert "was continued here" in import_all(run_cli)["problems"][0]["reason"]
    chunk = {"origin": f"claude-code:{CLAUDE_ID}", "document": {"format": "mao-session/1"}}
    assert (await user.post("/imports", json=chunk | {"replace": True}))["status"] == "continued"
    assert await user.fetch_contents(session_id) == texts


async def test_a_round_that_was_undone_here_can_still_be_redone(run_cli, user, model, claude_file):
    session_id = import_file(run_cli, claude_file)
    model.add_rule(question := generate_marker(), {"text": "continued"})
    await (await user.open_socket()).run_turn(session_id, question)
    await user.post(f"/sessions/{session_id}/rewind", json={"round": 2})
    write_records(claude_file, build_claude_chain("q1", "a1", "q2"))
    assert import_all(run_cli)["skipped"] == 1
    await user.post(f"/sessions/{session_id}/redo", json={})
    assert await user.fetch_contents(session_id) == ["q1", "a1", question, "continued"]


async def test_an_interrupted_import_resumes(run_cli, user, claude_file, monkeypatch):
    texts = [f"message {number}" for number in range(6)]
    write_records(claude_file, build_claude_chain(*texts))
    monkeypatch.setattr(upload, "CHUNK_BYTES", 1)
    sent_texts, import_chunk = [], RestClient.import_chunk

    def lose_third_response(api, chunk):
        sent_texts.extend(json.loads(bytes(raw))["content"] for raw in chunk.document.messages)
        import_chunk(api, chunk)  # a retry must add nothing
        state = import_chunk(api, chunk)
        if len(sent_texts) == 3:
            raise create_unreachable_error(user.url, ConnectionResetError())
        return state

    monkeypatch.setattr(RestClient, "import_chunk", lose_third_response)
    assert "Cannot reach" in run_cli("session", "import", claude_file).stderr
    assert await user.fetch_contents(import_file(run_cli, claude_file)) == sent_texts == texts


def test_large_files_are_read_by_one_thread(run_cli, claude_file, monkeypatch):
    for number in range(8):
        records = build_claude_chain("q1", sessionId=f"session-{number}")
        write_records(claude_file.with_name(f"{number}.jsonl"), records)
    monkeypatch.setattr(upload, "_LARGE_SOURCE_BYTES", 1)
    threads, import_chunk = set(), RestClient.import_chunk

    def record_thread(api, chunk):
        threads.add(threading.current_thread())
        return import_chunk(api, chunk)

    monkeypatch.setattr(RestClient, "import_chunk", record_thread)
    assert (import_all(run_cli), len(threads)) == ({"imported": 9}, 1)


async def test_subagents_belong_to_their_session(run_cli, user, claude_file):
    write_subagent(claude_file, "orphan")
    claude_file.unlink()
    assert import_all(run_cli) == {"subagents": 1}
    assert await user.get("/sessions") == []
    inline_records = build_claude_chain("inline task", "inline result", isSidechain=True)
    write_records(claude_file, [*build_claude_chain("q1", "a1"), *inline_records])
    assert import_all(run_cli) == {"imported": 1}
    [session] = await user.get("/sessions")
    assert (session["title"], await user.fetch_contents(session["id"])) == ("q1", ["q1", "a1"])
    subagents = await user.get(f"/sessions/{session['id']}/subagents")
    assert [await user.fetch_contents(subagent["id"]) for subagent in subagents] == [
        ["inline task", "inline result"],
        ["orphan task", "result"],
    ]
    assert "orphan task" in run_cli("session", "show", session["id"]).stdout

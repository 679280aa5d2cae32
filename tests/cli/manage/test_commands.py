import pytest

JSON_FLAGS = "--output-format", "json"


def build_document(title, *side_tasks, content="hello", **session):
    return {
        "format": "mao-session/1",
        "session": {"title": title, **session},
        "messages": [{"role": "USER", "content": content}],
        "todos": [{"content": "write it", "status": "in_progress"}],
        "sideTasks": side_tasks,
    }


@pytest.fixture
async def session_tree(user):
    """The ids of a session, its side task, and that one's archived side task."""
    nested = build_document("nested", status="ARCHIVED")
    root_id = await user.import_session(
        **build_document("root", build_document("side", nested, content="修复baseUrl登录"))
    )
    children = await user.get(
        f"/sessions/{root_id['id']}/side-tasks", recursive=1, includeArchived=1
    )
    return root_id["id"], *sorted(child["id"] for child in children)


def test_show_prints_todos_and_side_tasks(run_cli, session_tree):
    root_id, side_id, nested = session_tree
    lines = run_cli("session", "show", f"#{root_id}").stdout.splitlines()
    assert lines[0] == f"#{root_id} root"
    assert lines[-5:] == [
        "Todos",
        "  [>] write it",
        "Side tasks",
        f"  #{side_id} side  (IDLE)",
        f"  #{nested} nested  (IDLE, archived)",
    ]
    assert (
        run_cli("session", "show", side_id, *JSON_FLAGS).json["session"]["parentSessionId"]
        == root_id
    )


async def test_rename_archive_and_unarchive_update_session(run_cli, user, session_tree):
    root_id = session_tree[0]
    assert (
        run_cli("session", "rename", root_id, "登录", "100%").stdout
        == f"Renamed: #{root_id} 登录 100%\n"
    )
    assert run_cli("session", "archive", root_id).exit_code == 0
    assert await user.get("/sessions") == []
    assert run_cli("session", "unarchive", root_id, *JSON_FLAGS).json["status"] == "ACTIVE"
    for title in (" ", "x" * 201):
        assert "1 to 200" in run_cli("session", "rename", root_id, title).stderr
    assert [session["title"] for session in await user.get("/sessions")] == ["登录 100%"]


async def test_delete_lists_descendants_and_requires_confirmation(
    run_cli, user, session_tree, run_sql
):
    root_id, side_id, nested = session_tree
    unconfirmed = run_cli("session", "delete", root_id)
    assert unconfirmed.exit_code == 1
    assert f"#{side_id} side\n  #{nested} nested" in unconfirmed.stderr
    assert "--yes" in unconfirmed.stderr
    for keys in "\n", "n\n", "":
        assert run_cli("session", "delete", root_id, terminal_input=keys).exit_code == 1
    assert (
        run_cli("session", "delete", nested, terminal_input="Y\n").stdout
        == f"Deleted: #{nested} nested\n"
    )
    assert run_cli("session", "delete", nested, "--yes", "--purge").exit_code == 0
    assert await run_sql("SELECT FROM session WHERE id = $1", nested) == []
    assert run_cli("session", "delete", nested, "--yes", "--purge").exit_code == 1
    assert run_cli("session", "delete", root_id, "--yes", "--purge", *JSON_FLAGS).json[
        "deleted"
    ] == [root_id, side_id]
    assert await run_sql("SELECT id FROM session WHERE owner = $1", user.id) == []


async def test_promote_succeeds_or_reports_reason(run_cli, user, session_tree):
    root_id, side_id, nested = session_tree
    assert "Only a side task" in run_cli("session", "promote", root_id).stderr
    assert f"#{nested}" in run_cli("session", "promote", side_id).stderr
    run_cli("session", "delete", nested, "--yes")
    promoted = run_cli("session", "promote", side_id, *JSON_FLAGS).json
    assert (promoted["title"], promoted["sessionType"]) == ("side", "NORMAL")


def test_search_prints_hits_with_snippets(run_cli, session_tree):
    root_id, side_id, _ = session_tree
    output = run_cli("search", "登录").stdout
    assert output == f"#{side_id} side  (just now; side task of #{root_id})\n    修复baseUrl登录\n"
    assert [hit["id"] for hit in run_cli("search", "BASEURL", *JSON_FLAGS).json] == [side_id]
    assert run_cli("search", "%") == (0, "", "No session mentions “%”.\n")
    assert run_cli("search", "%", *JSON_FLAGS).json == []
    assert [run_cli("search", text).exit_code for text in (" ", "x" * 101)] == [1, 1]


@pytest.mark.parametrize("action", ["show", "archive", "unarchive", "delete", "promote", "export"])
def test_invalid_id_prints_one_line(run_cli, action):
    for id_text in ("abc", "0", "9" * 30, "999999999"):
        result = run_cli("session", action, id_text)
        assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)


async def test_stored_control_codes_are_not_printed(run_cli, user):
    text = "a\x1b]0;title\x07b\x9b2Jc"
    session = (
        await user.import_session(
            **build_document(text, build_document(text), content=f"find {text}")
        )
    )["id"]
    for arguments in [
        ("session", "show", session),
        ("session", "show", session, *JSON_FLAGS),
        ("search", "find"),
        ("session", "export", session),
        ("session", "export", session, "--format", "markdown"),
        ("session", "delete", session, "--yes"),
    ]:
        result = run_cli(*arguments)
        assert result.exit_code == 0
        assert not set("\x1b\x07\x9b") & set(result.stdout + result.stderr)

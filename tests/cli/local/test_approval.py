import asyncio
import subprocess
import sys

import pytest

from mao_agent.errors import CliError
from mao_agent.local.approval import Decision, Denial
from mao_agent.local.policy import parse_rule
from mao_protocol.commands import ToolApproval, ToolError, ToolResult


@pytest.mark.parametrize(
    ("level", "need_approval", "expected_tools"),
    [
        ("READ_ONLY", False, ["write_file", "shell"]),
        ("READ_WRITE", False, ["shell"]),
        ("SMART", False, ["shell"]),
        ("FULL", False, []),
        ("FULL", True, ["write_file", "read_file", "shell"]),
    ],
)
async def test_policy_or_server_can_require_approval(
    create_harness, level, need_approval, expected_tools
):
    harness = create_harness(level=level)
    for tool in ("write_file", "read_file", "shell"):
        arguments = harness.select_arguments(tool, path="f", content="x", command="true")
        result = await harness.wait_for_result(
            harness.submit_call(tool, arguments, need_approval=need_approval)
        )
        assert "error" not in result
    assert [approval.tool for approval in harness.approvals] == expected_tools


async def test_denial_skips_execution_and_replies_with_error(create_harness, workspace):
    harness = create_harness(decision=Decision.NO)
    command = "touch a\n" + "# long\n" * 2000
    request_id = harness.submit_call(
        "shell", {"command": command}, 7, need_approval=True, danger_reason="!"
    )
    assert "denied" in (await harness.wait_for_result(request_id))["tool_error"]
    (approval,) = harness.approvals
    assert (approval.session_id, approval.subject, approval.reason) == (7, command, "!")
    assert [type(frame) for frame in harness.sent_commands] == [ToolApproval, ToolError]
    assert harness.executor.has_denied_call
    assert not (workspace / "a").exists()


async def test_edit_approval_includes_diff(create_harness, workspace):
    (workspace / "f").write_text("a\nb\n")
    harness = create_harness(level="READ_ONLY")
    await harness.run_tool("edit_file", path="f", old_string="b", new_string="c")
    assert harness.approvals[0].diff == "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n"


async def test_always_grant_matches_exact_command_and_directory(create_harness, workspace):
    (workspace / "sub").mkdir()
    harness = create_harness(decision=Decision.ALWAYS)
    await asyncio.gather(*(harness.run_tool("shell", command="echo a") for _ in range(3)))
    assert len(harness.approvals) == 1
    await harness.run_tool("shell", command="echo a b")
    await harness.run_tool("shell", command="echo a", workdir="sub")
    assert len(harness.approvals) == 3


async def test_always_grant_for_read_does_not_allow_write(create_harness, workspace):
    harness = create_harness(decision=Decision.ALWAYS)
    for tool in ("read_file", "read_file", "write_file"):
        await harness.run_tool(tool, **harness.select_arguments(tool, path="../f", content="x"))
    assert [approval.tool for approval in harness.approvals] == ["read_file", "write_file"]


async def test_paths_outside_workspace_always_require_approval(create_harness, workspace):
    outside = workspace.parent / "ws2"
    outside.mkdir()
    (outside / "f").write_text("secret")
    (workspace / "link").symlink_to(outside)
    (workspace / "dangling").symlink_to(outside / "new")
    rules = [f"{tool}:*" for tool in ("read_file", "write_file", "shell")]
    harness = create_harness(level="FULL", yolo=True, rules=rules, decision=Decision.NO)
    arguments = {"content": "x", "old_string": "no", "new_string": "x", "pattern": "."}
    for path in ("../ws2/f", str(outside / "f"), "link/f", "link/../ws2/f", "dangling"):
        for tool in ("read_file", "write_file", "edit_file", "glob_search", "grep_search"):
            selected = harness.select_arguments(tool, path=path, **arguments)
            assert "tool_error" in await harness.run_tool(tool, **selected)
            assert harness.approvals[-1].subject.startswith(str(outside))
            assert "outside" in harness.approvals[-1].reason
    assert "tool_error" in await harness.run_tool("shell", command="touch new", workdir="link")
    (workspace / "loop").symlink_to("loop")
    assert "content" not in await harness.run_tool("read_file", path="loop/../link/f")
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("f", "secret")]
    harness.decision = Decision.YES
    assert (await harness.run_tool("read_file", path="link/f"))["content"] == "secret"


async def test_symlink_created_during_approval_is_not_followed(create_harness, workspace):
    async def create_symlink_and_approve(approval):
        (workspace / "sub").symlink_to(workspace.parent)
        return Decision.YES

    harness = create_harness(level="READ_ONLY", decision=create_symlink_and_approve)
    result = await harness.run_tool("write_file", path="sub/f", content="x")
    assert "another path" in result["error"]
    assert not (workspace.parent / "f").exists()


async def test_git_writes_always_require_approval(create_harness, workspace):
    (workspace / "hooks").symlink_to(".git/hooks")
    harness = create_harness(
        level="FULL", yolo=True, rules=["write_file:*"], decision=Decision.ALWAYS
    )
    paths = [".git/config", ".git/config", "hooks/pre-commit", "sub/.GIT/x", "tree/.git"]
    for index, path in enumerate([*paths, ".gitignore"]):
        assert (await harness.run_tool("write_file", path=path, content=str(index)))["success"]
    await harness.run_tool("read_file", path=".git/config")
    assert [approval.is_repeatable for approval in harness.approvals] == [False] * len(paths)


async def test_home_configuration_writes_always_require_approval(
    create_harness, workspace, monkeypatch
):
    monkeypatch.setenv("HOME", str(workspace))
    (workspace / ".zshrc").symlink_to("dotfiles/zshrc")
    harness = create_harness(yolo=True, rules=["write_file:*"], decision=Decision.NO)
    paths = [".bashrc", "~/.ssh/authorized_keys", "a/../.config/fish/config.fish", ".zshrc"]
    for path in paths:
        assert "tool_error" in await harness.run_tool("write_file", path=path, content="x")
    for path in "notes.md", "project/.gitignore":
        assert (await harness.run_tool("write_file", path=path, content="x"))["success"]
    assert [approval.is_repeatable for approval in harness.approvals] == [False] * len(paths)


async def test_denial_passes_instruction_to_model(create_harness):
    harness = create_harness(decision=Denial("use pnpm"))
    error = (await harness.run_tool("shell", command="npm i"))["tool_error"]
    assert error.startswith("The user denied this call.")
    assert error.endswith("use pnpm")


async def test_stored_grant_covers_one_command_in_one_directory(create_harness, workspace):
    (workspace / "sub").mkdir()
    await create_harness(decision=Decision.WORKSPACE).run_tool("shell", command="echo a")
    assert [path.name for path in workspace.iterdir()] == ["sub"]
    harness = create_harness(decision=Decision.NO)
    assert (await harness.run_tool("shell", command="echo a"))["output"] == "a\n"
    for command, workdir in ("echo a b", "."), ("echo a", "sub"), ("echo a", ".."):
        assert "tool_error" in await harness.run_tool("shell", command=command, workdir=workdir)
    assert [approval.is_storable for approval in harness.approvals] == [True, True, False]


async def test_session_workspace_must_be_inside_root(create_harness, workspace):
    (workspace / "sub").mkdir()
    (workspace.parent / "ws2").mkdir()
    (workspace / "link").symlink_to("../ws2")
    harness = create_harness(yolo=True)

    async def run_pwd(directory):
        return await harness.wait_for_result(
            harness.submit_call("shell", {"command": "pwd"}, workspace=directory)
        )

    assert (await run_pwd(f"{workspace}/sub"))["output"] == f"{workspace}/sub\n"
    for directory in (f"{workspace}2", f"{workspace}/..", f"{workspace}/link"):
        assert "outside" in (await run_pwd(directory))["error"]
    assert "not a directory" in (await run_pwd(f"{workspace}/deleted"))["error"]


@pytest.mark.parametrize(
    ("pattern", "command", "is_allowed"),
    [
        ("git status", "git status", True),
        ("git status", "git status --short", False),
        ("git status", "git status; rm x", False),
        ("git *", "git commit -m 'a; b' -m \"fix (c)\"", True),
        ("git *", "gitx status", False),
        ("ls [ab]?", "ls ax", False),
        ("make && make test", "make && make test", True),
        ("*", "a; b", True),
        ("pytest *", "pytest -k a=b", True),
        ("pytest*", "pytest=1 rm x", False),
        ("pytest*", "pytest+=1 rm x", False),
        ("pytest*", "pytest[a b]=1 rm x", False),
        ("*pytest", "LD_PRELOAD=./a.so pytest", False),
        ("CI=1 pytest *", "CI=1 pytest -q", True),
        ("A='a b' pytest*", "A='a b' pytest=1 rm x", False),
        ("pytest *", "pytest", True),
        ("pytest*", "pytest -q", False),
        ("git status", " git  'status' ", True),
        ("git * --dry-run", "git push a b --dry-run", True),
        ("git * --dry-run", "git push --dry-run b", False),
        ("rm -rf build/*", "rm -rf build/y", True),
        ("rm -rf build/*", "rm -rf './build/a b/../c/'", True),
        ("rm -rf build/*", "rm -rf build/*.o", True),
        *(
            ("rm -rf build/*", f"rm -rf {arguments}", False)
            for arguments in [
                "build/y src",
                "build/../docs",
                "build/.",
                "build/{y,../docs}",
                "build/.?/docs",
                "build/to-src/f",
                "build/to-*/f",
                "build/[^x]o-src/f",
            ]
        ),
        ("rm *", "rm -rf .git", False),
        ("cp *", "cp config .git", False),
        ("rm -rf build*", "rm -rf build/../src", False),
        ("cat /usr/share/*", "cat /usr/share/dict/words", True),
        ("cat /usr/share/*", "cat /usr/share/../../etc/passwd", False),
        ("curl https://example.com/*", "curl https://example.com/a/b", True),
        ("git log *", "git log --output=src/log main..HEAD~2 HEAD@{1} -- 'src/*.py'", True),
        ("git *", "git clone https://example.com/a.git", True),
        ("git *", "git diff --no-index /dev/null src/f", True),
        *(
            ("git log *", f"git log {arguments}", False)
            for arguments in [
                "--output=/outside/file",
                "--output /outside/file",
                "--output=../file",
                "--output ~/file",
                "--output ~-/file",
                "'--out'put=\"/\"file",
                "-o/outside/file",
                "-po../file",
                "--output=to-outside/file",
                "--output=.git/hooks/pre-commit",
                "to-out*",
                "file:///etc/passwd",
            ]
        ),
        *(
            ("git *", f"git status{suffix}", False)
            for suffix in [
                "; rm x",
                " && rm x",
                " & rm x",
                " | sh",
                "\nrm x",
                " > x",
                " <(rm x)",
                " $(rm x)",
                " `rm x`",
                ' "$(rm x)"',
                " \\'; rm x; \\'",
                " #'\nrm x\n'",
                " $'\\''; rm x #'",
            ]
        ),
    ],
)
def test_rule_matches_only_confined_words(workspace, pattern, command, is_allowed):
    for directory in "src", "build":
        (workspace / directory).mkdir()
    (workspace / "src/f").touch()
    (workspace / "build/to-src").symlink_to("../src")
    (workspace / "to-outside").symlink_to("..")
    rule = parse_rule(f"shell:{pattern}")
    assert rule.is_command_allowed(command, workspace, workspace) is is_allowed


@pytest.mark.parametrize("text", ["", "shell", "shell: ", "bash:ls", "git status"])
def test_malformed_rule_is_rejected(text):
    with pytest.raises(CliError, match="TOOL:PATTERN"):
        parse_rule(text)


async def test_matching_rules_skip_approval_prompt(create_harness, workspace):
    rules = ["shell:echo *", "write_file:./src/*", f"write_file:{workspace.parent}/notes/*"]
    harness = create_harness(level="READ_ONLY", rules=rules, decision=Decision.NO)
    request_id = harness.submit_call("shell", {"command": "echo hi"}, need_approval=True)
    assert (await harness.wait_for_result(request_id))["output"] == "hi\n"
    assert [type(frame) for frame in harness.sent_commands] == [ToolApproval, ToolResult]
    for path in ("src/a/b", "../notes/a", "src/../a", "../notes/../a"):
        await harness.run_tool("write_file", path=path, content="")
    assert [approval.subject for approval in harness.approvals] == [
        "a",
        str(workspace.parent / "a"),
    ]


async def test_request_id_executes_at_most_once(harness, workspace):
    def submit_request():
        return harness.submit_call("shell", {"command": "echo ran | tee -a log"}, request_id="r")

    submit_request()
    first = await harness.wait_for_result(submit_request())
    assert await harness.wait_for_result(submit_request(), reply_count=2) == first
    harness.executor.cancel_calls(1)
    assert (
        "not run again"
        in (await harness.wait_for_result(submit_request(), reply_count=3))["tool_error"]
    )
    assert (workspace / "log").read_text() == "ran\n"
    assert len(harness.approvals) == 1


async def test_prompts_of_sessions_are_independent_and_cancelable(create_harness, workspace):
    prompts = asyncio.Queue()

    async def wait_for_decision(approval):
        prompts.put_nowait(decision := asyncio.Future())
        return await decision

    harness = create_harness(decision=wait_for_decision)
    harness.submit_call("shell", {"command": "touch 1"}, session_id=1)
    first_decision = await prompts.get()
    second_id = harness.submit_call("shell", {"command": "touch 2"}, session_id=2)
    second_decision = await prompts.get()
    harness.executor.cancel_calls(1)
    second_decision.set_result(Decision.YES)
    await harness.wait_for_result(second_id)
    assert first_decision.cancelled()
    assert [file.name for file in workspace.iterdir()] == ["2"]


def test_toolbox_is_not_imported_before_first_call():
    script = (
        "import sys, mao_agent.local.executor, mao_agent.local.trust;"
        "print(*{'psutil', 'wcmatch', 'difflib', 'mao_agent.local.toolbox'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


async def test_client_data_inside_workspace_requires_approval(
    create_harness, workspace, monkeypatch
):
    monkeypatch.setenv("MAO_DATA_DIR", str(data := workspace / "data"))
    data.mkdir()
    (data / "server.json").write_text("the token")
    (workspace / "link").symlink_to(data / "server.json")
    (workspace / "notes").write_text("a token of thanks")
    harness = create_harness(yolo=True, decision=Decision.NO)
    result = await harness.run_tool("grep_search", pattern="token")
    assert [match["file"] for match in result["matches"]] == ["notes"]
    for path in "data/server.json", "link":
        assert "denied" in (await harness.run_tool("read_file", path=path))["tool_error"]
    assert "logins" in harness.approvals[0].reason

import asyncio
import re
import subprocess
import warnings

import psutil

from mao_agent.local import search
from tests.support.processes import wait_for_exit

# The lookahead selects the backtracking engine; each line stays under its match limit.
SLOW_PATTERN, SLOW_LINE_COUNT = "^(?=a)(a+)+$", 100_000
SLOW_TEXT = ("a" * 19 + "!\n") * SLOW_LINE_COUNT


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


async def test_glob_search_matches_git_ignore_rules(harness, workspace):
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
    names = """a.py a.log keep.log top b/top b/c.log b/d/e.tmp b/d/keep.tmp build/x build/keep.log
        b/build .hidden/x gen/a gen/b/c gen/ok private #hash 中文.txt docs/a/b/x.pdf docs/x.md
        only/a.c only/a.o only/sub/b.c only/sub/b.o v/dir/f v/dir/g.o all/x all/keep"""
    write_files(workspace, dict.fromkeys(names.split(), "x"))
    rules = (
        "*.log\r\n!keep.log\r\n/top\r\nbuild/\r\ngen/*\r\n!gen/ok\r\n\\#hash\r\ndocs/**/*.pdf\r\n"
    )
    write_files(
        workspace,
        {
            ".gitignore": f"\ufeff{rules}bad\\\n[z-a]\n*.o\nall/**\n!all/keep\n",
            "b/.gitignore": "!c.log\n*.tmp\n",
            "b/d/.gitignore": "!keep.tmp\n",
            "only/.gitignore": "*\n!*/\n!*.c\n",
            "v/.gitignore": "!dir/\n",
            ".git/info/exclude": "private\n",
        },
    )
    for directory in (".", "b", "b/d", "only", "gen"):
        command = ["git", "-c", "core.excludesFile=", "ls-files", "-zo", "--exclude-standard"]
        git_files = subprocess.check_output(command, cwd=workspace / directory, text=True).split(
            "\0"
        )
        result = await harness.run_tool("glob_search", pattern="**/*", path=directory)
        assert sorted(result["files"]) == sorted(git_files[:-1])
    # Neither does `!keep.log` override the name filter, nor the filter `*.o`.
    filtered_result = await harness.run_tool("glob_search", pattern="*.{c,o}")
    assert filtered_result["files"] == ["only/a.c", "only/sub/b.c"]
    ignored_result = await harness.run_tool("glob_search", pattern="x", path="build")
    assert ignored_result["files"] == ["x"]


async def test_glob_search_supports_pattern_syntax(harness, workspace):
    write_files(workspace, dict.fromkeys(["a.py", "s/b.py", "s/t/c.py", "s/d.ts"], ""))
    for pattern, files in {
        "**/*.py": ["a.py", "s/b.py", "s/t/c.py"],
        "*.py": ["a.py", "s/b.py", "s/t/c.py"],
        "./*.py": ["a.py"],
        "s/*.{py,ts}": ["s/b.py", "s/d.ts"],
        f"{workspace}/s/**/c.py": ["s/t/c.py"],
        f"{workspace}/*.py": ["a.py"],
        "!*.py": ["s/d.ts"],
    }.items():
        assert (await harness.run_tool("glob_search", pattern=pattern))["files"] == files, pattern
    assert await harness.run_tool("glob_search", pattern="*", path="s", head_limit=1) == {
        "files": ["b.py"],
        "search_root": str(workspace / "s"),
        "truncated": True,
        "total_matched": 3,
    }


async def test_grep_search_returns_matches_with_context(harness, workspace):
    write_files(
        workspace, {"s/a.py": "one\r\n登录 Two\r\ntwo\r\nend\r\nfar\r\n", "s/b.md": "two\n"}
    )
    result = await harness.run_tool(
        "grep_search", pattern="two$", path="s", glob="*.py", ignore_case=True, context_lines=1
    )
    assert result == {
        "matches": [
            {"file": "s/a.py", "line": 1, "content": "one", "context": True},
            {"file": "s/a.py", "line": 2, "content": "登录 Two"},
            {"file": "s/a.py", "line": 3, "content": "two"},
            {"file": "s/a.py", "line": 4, "content": "end", "context": True},
        ],
        "truncated": False,
        "total_matches": 2,
    }
    truncated_result = await harness.run_tool("grep_search", pattern="o", max_output_chars=60)
    assert (
        len(truncated_result["matches"]),
        truncated_result["truncated"],
        truncated_result["total_matches"],
    ) == (1, True, 4)
    write_files(workspace, {"min.js": "x" * 5000 + "needle" + "x" * 5000})
    (row,) = (await harness.run_tool("grep_search", pattern="needle", path="min.js"))["matches"]
    assert "needle" in row["content"]
    assert len(row["content"]) < 600


async def test_search_skips_symlinks_out_of_workspace(harness, workspace):
    write_files(workspace.parent, {"out/secret": "needle", "ws/own": "needle"})
    (workspace / "directory").symlink_to("../out")
    (workspace / "file").symlink_to("../out/secret")
    (workspace / "inner").symlink_to("own")
    (workspace / "loop").symlink_to(".")
    result = await harness.run_tool("grep_search", pattern="needle")
    assert [row["file"] for row in result["matches"]] == ["own"]


async def test_search_timeout_is_reported(harness, workspace, monkeypatch):
    write_files(workspace, {"f": SLOW_TEXT})
    await harness.run_tool("glob_search", pattern="*")
    monkeypatch.setattr(search, "SEARCH_TIMEOUT_SECONDS", 0.5)
    result = await harness.run_tool("grep_search", pattern=SLOW_PATTERN)
    assert "timed out" in result["error"]
    assert result["truncated"]


async def test_cancel_kills_worker_without_blocking_other_calls(harness, workspace):
    write_files(workspace, {"f": SLOW_TEXT})
    existing_children = set(psutil.Process().children())
    await harness.run_tool("read_file", path="f")
    await harness.run_tool("glob_search", pattern="*")
    (worker,) = set(psutil.Process().children()) - existing_children
    harness.submit_call("grep_search", {"pattern": SLOW_PATTERN}, session_id=2)
    while not (children := worker.children()):
        await asyncio.sleep(0.01)
    assert (await harness.run_tool("read_file", path="f"))["total_lines"] == SLOW_LINE_COUNT
    harness.executor.cancel_calls(2)
    await wait_for_exit([worker, *children])
    assert (await harness.run_tool("grep_search", pattern="!"))["total_matches"] == SLOW_LINE_COUNT


async def test_grep_search_accepts_python_syntax(harness, workspace):
    lines = ["<div> 中", "foo foo", "price: 42", "a[b]", "-x", "div"]
    write_files(workspace, {"new\nline.txt": "\r\n".join(lines)})
    for pattern in [
        r"\<div\>",
        r"(?<=> )[\u4e00-\u9fff]",
        r"\N{CJK UNIFIED IDEOGRAPH-4E2D}",
        r"(?P<word>\w+) (?P=word)$",
        r"(\w+) \1\Z",
        r"\Adiv",
        r"^\D+(?!1)\d{,2}2$",
        r"[[]b]",
        r"(?i)PRICE",
        r"[^\n]*2",
        "-x",
    ]:
        with warnings.catch_warnings(action="ignore"):
            expected = [line for line in lines if re.search(pattern, line)]
        result = await harness.run_tool("grep_search", pattern=pattern)
        assert [row["content"] for row in result["matches"]] == expected != [], pattern


async def test_search_honors_global_excludes_and_parent_rules(harness, workspace, tmp_path):
    write_files(tmp_path, {".config/git/ignore": "*.swp\n", ".gitignore": "*.py\n"})
    write_files(workspace, dict.fromkeys(["s/a.py", "s/a.swp", "s/gen.py", "out/b.py"], "x"))
    write_files(workspace, {".gitignore": "/s/gen.py\nout/*\n"})
    for _layout in "plain", "repository":
        for path, expected in {".": ["s/a.py"], "s": ["s/a.py"], "out": ["out/b.py"]}.items():
            for glob in "*.py", "**/*.*":
                result = await harness.run_tool("grep_search", pattern="x", path=path, glob=glob)
                assert [row["file"] for row in result["matches"]] == expected
        subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)


async def test_search_does_not_run_ripgrep_from_workspace(harness, workspace, monkeypatch):
    write_files(workspace, {"bin/rg": f"#!/bin/sh\ntouch {workspace}/ran\n"})
    (workspace / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace / "bin"), prepend=":")
    assert (await harness.run_tool("glob_search", pattern="*"))["files"] == ["bin/rg"]

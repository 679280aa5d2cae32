import asyncio
import base64
import json
import os
import stat
import struct
import subprocess
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_agent.local import diff
from mao_agent.local.approval import Decision
from mao_agent.local.calls import ToolCallError
from mao_agent.local.file_edits import plan_change
from mao_agent.local.reading import ReadRecord, compute_digest
from mao_protocol.tools import EditFile, WriteFile


async def test_read_file_pages_without_losing_lines(harness, workspace):
    text = "".join(f"{index} \f\u2028{'长' * 60}\r\n" for index in range(4500)) + "last"
    (workspace / "a.txt").write_bytes(b"\xef\xbb\xbf" + text.encode())
    pages = [await harness.run_tool("read_file", path="a.txt")]
    while "next_offset" in pages[-1]:
        pages.append(
            await harness.run_tool("read_file", path="a.txt", offset=pages[-1]["next_offset"])
        )
    assert len(pages) > 2
    assert "".join(page["content"] for page in pages) == text
    last_page = await harness.run_tool("read_file", path="a.txt", offset="4500", limit=None)
    assert last_page == {"content": "last", "total_lines": 4501}


async def test_file_tools_reject_non_text_files(create_harness, workspace):
    os.mkfifo(workspace / "fifo")
    (workspace / "binary").write_bytes(b"\x7fELF\0\0")
    (workspace / "subdir").mkdir()
    (workspace / "loop").symlink_to("loop")
    with open(workspace / "huge", "wb") as file:
        file.write(b"x" * 10_000)
        file.truncate(1 << 36)
    harness = create_harness()
    causes = {"fifo": "pipe", "binary": "binary", "huge": "32 MiB", "loop": "symbolic links"}
    for path, cause in {**causes, "subdir": "directory"}.items():
        assert cause in (await harness.run_tool("read_file", path=path))["error"]
        assert cause in (await harness.run_tool("write_file", path=path, content="x"))["error"]
        edit_result = await harness.run_tool("edit_file", path=path, old_string="a", new_string="b")
        assert cause in edit_result["error"]
    del causes["huge"]  # a search has no size limit
    (workspace / "huge").unlink()
    for path, cause in {**causes, "/dev/zero": "device", "missing": "No such file"}.items():
        assert cause in (await harness.run_tool("grep_search", path=path, pattern="x"))["error"]
    assert stat.S_ISFIFO((workspace / "fifo").stat().st_mode)
    search_result = await harness.run_tool("grep_search", pattern="x|ELF")
    assert search_result["matches"] == []


async def test_worst_case_results_fit_in_frame(harness, workspace):
    write_result = await harness.run_tool("write_file", path="a", content="\x01" * 1_000_000)
    assert write_result["file_change_diff"]["patch_truncated"]
    assert (await harness.run_tool("read_file", path="a"))["truncated"]
    (workspace / "b").write_text(("\x01" * 400 + "\n") * 2000)
    assert (await harness.run_tool("grep_search", pattern=".", max_output_chars=10**9))["truncated"]
    assert (await harness.run_tool("shell", command="cat a"))["truncated"]


async def test_invalid_calls_report_cause(harness):
    for tool, arguments, cause in [
        ("read_file", '{"path": "a', "Invalid arguments"),
        ("read_file", "[]", "object"),
        ("read_file", {}, "`path`"),
        ("read_file", {"path": "a", "offset": -1}, "offset"),
        ("read_file", {"path": "a\0b"}, "No such file"),
        ("read_file", {"path": "a" * 4000}, "too long"),
        ("write_file", {"path": "a", "content": 1}, "content"),
        ("write_file", {"path": "a/", "content": ""}, "directory"),
        ("grep_search", {"pattern": "("}, "regular expression"),
        ("glob_search", {"pattern": "../*"}, "relative"),
        ("glob_search", {"pattern": "{1..99999}"}, "glob"),
        ("shell", {"command": "true", "workdir": "nowhere"}, "No such file"),
        ("write_file", {"path": "a", "content": "", "dry_run": True}, "`dry_run`"),
        ("shell", {"command": "true", "cwd": "a"}, "`cwd`"),
        ("mcp__x__y", {}, "no tool"),
    ]:
        assert (
            cause in (await harness.wait_for_result(harness.submit_call(tool, arguments)))["error"]
        )


async def test_read_file_returns_image(harness, workspace):
    (workspace / "plot").write_bytes(data := b"\x89PNG\r\n\x1a\n\0\0")
    result = await harness.run_tool("read_file", path="plot")
    assert result["data_uri"] == "data:image/png;base64," + base64.b64encode(data).decode()
    (workspace / "plot").write_bytes(data + bytes(2**20))
    assert "1 MiB" in (await harness.run_tool("read_file", path="plot"))["tool_error"]
    (workspace / "plot").write_bytes(data + bytes(5 * 2**20))
    assert "5 MiB" in (await harness.run_tool("read_file", path="plot"))["error"]


@pytest.mark.parametrize(
    ("stored_path", "requested_path"),
    [
        ("re\u0301sume\u0301/cafe\u0301.md", "résumé/café.md"),
        ("Shot 9.41\u202fAM.txt", "Shot 9.41 AM.txt"),
    ],
)
async def test_missing_path_error_names_equivalent_path(
    harness, workspace, stored_path, requested_path
):
    (workspace / stored_path).parent.mkdir(exist_ok=True)
    (workspace / stored_path).write_text("a")
    arguments = {"content": "b", "old_string": "a", "new_string": "b", "pattern": "a"}
    for tool in "read_file", "edit_file", "write_file", "grep_search":
        selected = harness.select_arguments(tool, path=requested_path, **arguments)
        result = await harness.run_tool(tool, **selected)
        assert json.dumps(str(workspace / stored_path)) in result["error"]


async def test_missing_path_error_names_similar_path(harness, workspace):
    (workspace / "README.md").touch()
    for path in "readme.md", "README.rst":
        assert 'README.md"' in (await harness.run_tool("read_file", path=path))["error"]
    assert "nearest" not in (await harness.run_tool("read_file", path="setup.py"))["error"]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("gbk", "登录"), ("shift_jis", "表示"), ("latin-1", "café"), ("utf-16", "登录")],
)
async def test_other_encodings_require_encoding_argument(harness, workspace, encoding, word):
    (file := workspace / "f").write_bytes(before := f"{word} a\r\n".encode(encoding))
    arguments = {"path": "f", "content": f"{word}\n", "old_string": "a\n", "new_string": "é\n"}
    for tool in "read_file", "edit_file", "write_file":
        result = await harness.run_tool(tool, **harness.select_arguments(tool, **arguments))
        assert "`encoding`" in result["error"]
    assert file.read_bytes() == before
    run_tool = partial(harness.run_tool, path="f", encoding=encoding)
    assert (await run_tool("read_file"))["content"] == f"{word} a\r\n"
    await run_tool("edit_file", old_string=" a", new_string=word)
    assert file.read_bytes() == f"{word}{word}\r\n".encode(encoding)
    await run_tool("write_file", content=f"{word}\n")
    assert file.read_bytes() == f"{word}\r\n".encode(encoding)


async def test_edit_neither_recodes_nor_replaces_characters(harness, workspace):
    (file := workspace / "f").write_bytes(b"\xfb\xfc\na\n")  # Python encodes this one as EE E0
    edit_file = partial(harness.run_tool, "edit_file", path="f", old_string="a")
    assert "has no '😀'" in (await edit_file(new_string="😀", encoding="cp932"))["error"]
    assert "not a Python text" in (await edit_file(new_string="b", encoding="hex"))["error"]
    await edit_file(new_string="b", encoding="cp932")
    assert file.read_bytes() == b"\xfb\xfc\nb\n"


async def test_identical_write_is_not_a_change(create_harness, workspace):
    (file := workspace / "f").write_text("same\n")
    status, harness = file.stat(), create_harness(level="READ_ONLY")
    result = await harness.run_tool("write_file", path="f", content="same\n")
    assert result["unchanged"]
    assert ("file_change" in result, harness.approvals) == (False, [])
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (status.st_ino, status.st_mtime_ns)


async def test_edit_preserves_acl_attributes_and_hard_links(harness, workspace):
    def build_acl(user_id):
        entries = (1, 6, -1), (2, 4, user_id), (4, 4, -1), (16, 4, -1), (32, 0, -1)
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    attributes = {"user.tag": b"red", "system.posix_acl_access": build_acl(1234)}
    for name in "tagged", "plain", "linked":
        (workspace / name).write_text("old text")
    for name, value in attributes.items():
        os.setxattr(workspace / "tagged", name, value)
    os.setxattr(workspace, "system.posix_acl_default", build_acl(5678))
    (workspace / "alias").hardlink_to(workspace / "linked")
    for name, expected_attributes in {"tagged": attributes, "plain": {}, "linked": {}}.items():
        await harness.run_tool("edit_file", path=name, old_string="old", new_string="longer")
        file = workspace / name
        assert file.read_text() == "longer text"
        assert {key: os.getxattr(file, key) for key in os.listxattr(file)} == expected_attributes
    assert (workspace / "alias").read_text() == "longer text"
    await harness.run_tool("edit_file", path="linked", old_string="longer ", new_string="")
    assert (workspace / "alias").read_text() == "text"


async def test_write_file_creates_parents_and_reports_change(harness, workspace):
    result = await harness.run_tool("write_file", path="a/b/新.txt", content="一\n二\n")
    assert (workspace / "a/b/新.txt").read_text() == "一\n二\n"
    assert result["bytes_written"] == 8
    assert result["file_change"] == {
        "path": "a/b/新.txt",
        "type": "CREATED",
        "lines_added": 2,
        "lines_deleted": 0,
    }
    assert os.listdir(workspace / "a/b") == ["新.txt"]


async def test_edit_is_atomic_and_preserves_mode_and_symlinks(harness, workspace):
    script = workspace / "run.sh"
    script.write_text("echo old\n")
    script.chmod(0o750)
    (workspace / "link").symlink_to("run.sh")
    with script.open() as reader:
        await harness.run_tool("edit_file", path="link", old_string="old", new_string="new")
        assert reader.read() == "echo old\n"
    assert script.read_text() == "echo new\n"
    assert stat.S_IMODE(script.stat().st_mode) == 0o750
    assert (workspace / "link").is_symlink()


@pytest.mark.parametrize(
    ("before", "call", "after"),
    [
        (b"a\r\nb\r\nc", EditFile("", "a\nb", "a\nx\ny"), b"a\r\nx\r\ny\r\nc"),
        (b"a\nb\n", EditFile("", "a\r\nb", "x\r\ny"), b"x\ny\n"),
        (b"a\r\nb\nc\r\nd\n", EditFile("", "a\nb\nc", "a\nB\nc"), b"a\r\nB\nc\r\nd\n"),
        (
            b"\xef\xbb\xbfa b",
            EditFile("", "b", r"\1\g<0>"),
            b"\xef\xbb\xbfa \\1\\g<0>",
        ),
        (b"a\r\nb\r\n", EditFile("", "\nb", ""), b"a\r\n"),
        (b"a.a.a", EditFile("", ".", "", replace_all=True), b"aaa"),
        (b"\xef\xbb\xbfa\r\n", WriteFile("", "x\ny\n"), b"\xef\xbb\xbfx\r\ny\r\n"),
    ],
)
def test_edit_preserves_line_endings_and_other_bytes(workspace, before, call, after):
    (workspace / "f").write_bytes(before)
    assert (
        plan_change(workspace / "f", "f", call, ReadRecord(compute_digest(before))).after == after
    )


@pytest.mark.parametrize(
    ("before", "old", "new", "cause"),
    [
        (b"abc", "x", "y", "not in the file"),
        (b"abc", "", "y", "empty"),
        (b"a\n\na", "a", "b", "2 times"),
        (b"aaa", "aa", "b", "2 times"),
        ("中a".encode("gbk"), "a", "文", "not UTF-8"),
    ],
)
def test_invalid_or_ambiguous_edit_is_rejected(workspace, before, old, new, cause):
    (workspace / "f").write_bytes(before)
    with pytest.raises(ToolCallError, match=cause):
        plan_change(workspace / "f", "f", EditFile("", old, new))


async def test_ambiguous_edit_reports_line_numbers(harness, workspace):
    (workspace / "f").write_text("a\nb\na\n")
    result = await harness.run_tool("edit_file", path="f", old_string="a", new_string="c")
    assert (result["success"], result["occurrences"]) == (False, 2)
    assert result["occurrence_lines"] == [1, 3]


async def test_concurrent_edits_complete_before_later_command(harness, workspace):
    (workspace / "f").write_text("a b c")
    for old in "abc":
        harness.submit_call(
            "edit_file", {"path": "f", "old_string": old, "new_string": old.upper()}
        )
    assert (await harness.run_tool("shell", command="cat f"))["output"] == "A B C"


@pytest.mark.parametrize("has_file", [True, False])
async def test_file_changed_during_approval_is_not_overwritten(create_harness, workspace, has_file):
    async def modify_file_and_approve(approval):
        (workspace / "f").write_text("mine")
        return Decision.YES

    if has_file:
        (workspace / "f").write_text("same")
    harness = create_harness(level="READ_ONLY", decision=modify_file_and_approve)
    await harness.run_tool("read_file", path="f")
    result = await harness.run_tool("write_file", path="f", content="theirs")
    assert "Nothing was written" in result["error"]
    assert (workspace / "f").read_text() == "mine"
    assert os.listdir(workspace) == ["f"]


async def test_worker_does_not_import_workspace_modules(harness, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    (workspace / "msgspec.py").write_text("raise SystemExit")
    assert (await harness.run_tool("read_file", path="msgspec.py"))["content"] == "raise SystemExit"


async def test_concurrent_calls_get_matching_results(harness, workspace):
    for index in range(12):
        (workspace / str(index)).write_text(str(index))
    results = await asyncio.gather(
        *(harness.run_tool("read_file", path=str(index)) for index in range(12))
    )
    assert [result["content"] for result in results] == [str(index) for index in range(12)]


def test_diff_of_repetitive_file_counts_only_changed_lines():
    before = "a\nb\nc\n" * 1000
    assert diff.build_unified_diff("f", before, before.replace("b", "B"))[1:] == (1000, 1000)


line_lists = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "-- x\n", "z"]), max_size=25)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(line_lists.map("".join), line_lists.map("".join), st.sampled_from([1.0, 1e-6]))
def test_git_applies_diff_even_after_match_timeout(tmp_path_factory, before, after, timeout):
    file = tmp_path_factory.mktemp("diff") / "f"
    file.write_bytes(before.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diff, "_MATCH_TIMEOUT_SECONDS", timeout)
        result = diff.build_unified_diff("f", before, after)
    if result.added_count or result.deleted_count:
        subprocess.run(["git", "apply"], input=result.text.encode(), cwd=file.parent, check=True)
    assert file.read_bytes() == after.encode()

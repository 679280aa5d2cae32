import os
import shutil
import time
from pathlib import Path

import pytest

from mao_agent.errors import CliError
from mao_agent.local.checkpoints import restore, retention, scan
from mao_agent.local.checkpoints.calls import Call, record_call
from mao_agent.local.checkpoints.diffs import read_session_diff
from mao_agent.local.checkpoints.entries import MAX_FILE_BYTES
from mao_agent.local.checkpoints.recording import CheckpointRecorder
from mao_agent.local.checkpoints.store import get_store_directory, open_store
from mao_agent.local.checkpoints.worktrees import (
    create_worktree,
    list_unmerged_changes,
    list_unmerged_refs,
    remove_worktree,
)
from tests.cli.local.checkpoints.workspaces import OWNER, Workspace, read_tree


def read_stored_blobs(workspace):
    directory = get_store_directory(workspace.path)
    return workspace.run_shell(f"git --git-dir={directory} cat-file --batch --batch-all-objects")


def test_indexed_files_are_exact_and_independent_of_git_settings(workspace, tmp_path, monkeypatch):
    workspace.run_shell(f"""
        git init -q; git init -q nested; mkdir many gone linked
        for i in $(seq 60); do echo $i > many/$i; done
        printf 'a\\r\\n$Id$\\n' > crlf
        echo 1 | tee private same_size gone/a linked/a nested/a to_directory
        git add crlf; git commit -qm first; echo x >> crlf; git stash -q
        echo '* text eol=lf ident filter=fail' > .gitattributes
        echo 'touch {tmp_path}/executed; false' > ~/program; chmod +x ~/program
        for scope in --global --local; do
            for key in filter.fail.clean core.fsmonitor diff.external; do
                git config $scope $key ~/program
            done
            git config $scope core.autocrlf true
        done
        cp ~/program .git/hooks/post-index-change
    """)
    for name in "GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE":
        monkeypatch.setenv(name, str(tmp_path / "executed"))
    before = read_tree(workspace.path, skip_git=False)
    time.sleep(scan.RACY_INTERVAL_NS / 1e9)  # only older files are indexed

    workspace.run_round(
        "1",
        """
        echo b > crlf; chmod 600 private; chmod 700 many; rm -r gone linked to_directory many/7
        touch -r same_size ~/time; echo 2 > same_size; touch -r ~/time same_size
        ln -s nested linked; mkdir -p to_directory/empty
        echo 2 | tee nested/a nested/b to_directory/c
        """,
    )
    after = workspace.read_tree()
    with open_store(workspace.path) as store:
        assert store.select_values(int, "SELECT sum(is_indexed) FROM file")[0] >= 59
    assert read_session_diff(workspace.path, OWNER)[0]

    workspace.rewind_rounds("1")
    assert read_tree(workspace.path, skip_git=False) == before
    workspace.redo_rounds("1")
    assert workspace.read_tree() == after
    assert not (tmp_path / "executed").exists()


def test_ignored_and_large_files_are_named_and_not_stored(workspace):
    workspace.run_shell("""
        git init -q; mkdir -p sub/build/deep sub/untouched
        printf 'build/\\nuntouched/\\n*.log\\n' > .gitignore
        echo .env > ~/ignore; git config --global core.excludesFile '~/ignore'
        echo local >> .git/info/exclude
        cd sub; echo secret | tee .env local build/deep/a untouched/a
        echo 1 > tracked.log; git add -f tracked.log
    """)
    subdirectory = Workspace(workspace.path / "sub")
    subdirectory.run_round(
        "1",
        f"sleep 0.02; echo secret2 | tee .env local build/deep/a; echo 2 > tracked.log;"
        f" truncate -s {MAX_FILE_BYTES + 1} large",
    )
    assert restore.describe_plan(subdirectory.rewind_rounds("1")) == [
        "M tracked.log",
        "Left as they are (ignored, too large or moved in): .env, build/, large, local",
    ]
    assert "secret" not in read_stored_blobs(subdirectory)


@pytest.mark.parametrize("rule_file", [".gitignore", "sub/.gitignore", ".git/info/exclude"])
def test_changed_ignore_rules_apply_to_the_next_call(workspace, rule_file):
    workspace.run_shell("git init -q; mkdir sub")
    for name, rules, is_ignored in (
        ("a", "", False),
        ("b", "b", True),
        ("c", "c", True),
        ("d", "[de]\n!d", False),
        ("!e", "\\!e", True),
    ):
        if rules:
            (workspace.path / rule_file).write_text(rules)
        with workspace.record_call(name, f"sub/{name}"):
            (workspace.path / "sub" / name).write_text(f"content of {name}")
        assert (f"content of {name}" not in read_stored_blobs(workspace)) == is_ignored


def test_rewind_keeps_files_that_a_round_stopped_ignoring(workspace):
    workspace.run_shell(
        "mkdir data; echo 1 | tee data/a .env; printf 'data/\\n.env\\n' > .gitignore"
    )
    before = workspace.read_tree()
    workspace.run_round("1", "rm .gitignore")
    workspace.rewind_rounds("1")
    assert workspace.read_tree() == before


def test_rewind_keeps_files_moved_in_from_unrecorded_paths(workspace):
    workspace.run_shell("""
        mkdir data; printf 'data/\\n.env\\n' > .gitignore
        for name in .env data/a ../outside ../source renamed linked; do echo $name > $name; done
    """)
    workspace.run_round("1", "true")
    script = """
        mv .env env; mv data public; mv ../outside .
        cp -p ../source copy; mv renamed new; ln linked link
    """
    workspace.run_round("2", script)
    plan = workspace.rewind_rounds("2")
    assert plan.excluded_paths == [".env", "data/", "env", "outside", "public/a"]
    assert workspace.run_shell("cat env public/a outside") == ".env\ndata/a\n../outside\n"
    assert workspace.run_shell("ls").split() == ["env", "linked", "outside", "public", "renamed"]


def test_rewind_saves_files_that_commands_changed_until_they_expire(workspace, monkeypatch):
    workspace.run_shell("""
        echo old | tee existing notes edited; echo only > ../remote; echo copy > ../replacement
    """)
    before = workspace.read_tree()
    with workspace.record_call("1"):
        # The first three steps are what `mv` does between file systems.
        workspace.run_shell(
            "mkdir sub; cp -p ../remote sub; rm ../remote; mv ../replacement existing"
        )
        (workspace.path / "notes").write_text("typed during the command\n")
    with workspace.record_call("1", "edited"):
        (workspace.path / "edited").write_text("by a file tool\n")
    plan = restore.plan_rewind(workspace.path, ["1"])
    [warning] = restore.begin_operation(plan, OWNER, "request").apply_plan()
    assert workspace.read_tree() == before

    retention.prune_if_due(workspace.store)
    directory = Path(warning.partition(" days in ")[2])
    assert {name: content for name, (_, content) in read_tree(directory).items() if content} == {
        "sub/remote": b"only\n",
        "existing": b"copy\n",
        "notes": b"typed during the command\n",
    }
    later = time.time() + retention.MAX_AGE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    retention.prune_if_due(workspace.store)
    assert not directory.exists()


def test_stash_and_other_branches_of_a_worktree_count_as_unmerged(workspace):
    workspace.run_shell("git init -q; touch a; git add a; git commit -qm first; git branch old")
    worktree = Workspace(create_worktree(workspace.path))
    assert list_unmerged_refs(worktree.path) == []
    worktree.run_shell("""
        git switch -qc feature; echo 1 > a; git commit -qam second; git switch -q -
        echo 2 > a; git stash -q
    """)
    assert list_unmerged_changes(worktree.path) == []
    assert list_unmerged_refs(worktree.path) == ["feature", "stash"]


def test_user_edits_between_calls_are_kept_and_not_in_the_diff(workspace):
    workspace.run_shell("seq 20 > a")
    workspace.run_round("1", "sed -i 1s/.*/agent/ a; mkdir new; touch new/agent")
    workspace.run_shell("sed -i 10s/.*/user/ a; touch new/user")
    with workspace.record_call("1", "a"):
        workspace.run_shell("sed -i 20s/.*/agent/ a; touch during")
    diffs, is_incomplete = read_session_diff(workspace.path, OWNER)
    assert ([diff.change.label for diff in diffs], is_incomplete) == (["a", "new/agent"], False)
    assert [line for line in diffs[0].patch.split("\n") if line.startswith(("+", "-"))] == [
        *("-1", "+agent", "-20", "+agent")
    ]
    workspace.rewind_rounds("1")
    assert sorted(workspace.read_tree()) == ["a", "during", "new", "new/user"]
    assert workspace.run_shell("cat a") == workspace.run_shell("seq 20 | sed 10s/.*/user/")
    assert read_session_diff(workspace.path, OWNER) == ([], False)


def test_conflict_names_the_files_and_writes_nothing(workspace):
    workspace.run_shell("echo 1 | tee a b; mkdir c ../outside; touch c/d")
    workspace.run_round("1", "echo 2 | tee a b; rm c/d")
    workspace.run_shell("echo 3 > b; rmdir c; ln -s ../outside c")
    before = workspace.read_tree()
    with pytest.raises(CliError, match=r"conflict: b, c/d$"):
        workspace.rewind_rounds("1")
    assert workspace.read_tree() == before


def test_parallel_sessions_keep_their_own_changes(workspace):
    with workspace.record_call("command"):
        workspace.run_shell("touch first")
        with workspace.record_call("edit", "edited"):
            workspace.run_shell("touch edited second")
    assert restore.describe_plan(restore.plan_rewind(workspace.path, ["edit"])) == ["D edited"]
    assert restore.describe_plan(workspace.rewind_rounds("command")) == ["D first", "D second"]

    with workspace.record_call("long"):
        workspace.run_round("short", "touch unknown")
    plans = [restore.plan_rewind(workspace.path, [round_id]) for round_id in ("long", "short")]
    assert [(len(plan.writes), plan.is_ambiguous) for plan in plans] == [(0, True), (1, True)]


@pytest.mark.parametrize("path", [None, b"a"])
def test_edit_while_the_checkpoint_is_stored_is_the_users(workspace, path):
    def edit_as_user():
        workspace.run_shell("sed -i s/9/user/ a")

    workspace.run_shell("seq 9 > a")
    with record_call(workspace.store, OWNER, Call("1", path), edit_as_user):
        workspace.run_shell("sed -i s/1/agent/ a")
    workspace.rewind_rounds("1")
    assert workspace.run_shell("cat a") == workspace.run_shell("seq 8; echo user")


def test_store_that_was_deleted_between_calls_is_created_again(workspace):
    workspace.run_round("1", "echo first > a")
    shutil.rmtree(workspace.store.directory.parent)
    workspace.run_round("2", "echo second > a")
    workspace.store.close()
    workspace.rewind_rounds("2")
    assert workspace.run_shell("cat a") == "first\n"


def test_interrupted_call_does_not_claim_later_edits(workspace):
    with pytest.raises(KeyboardInterrupt), workspace.record_call("1"):
        raise KeyboardInterrupt
    workspace.run_shell("touch user")
    workspace.run_round("2", "true")
    assert restore.describe_plan(workspace.rewind_rounds("1", "2")) == [
        "Some file changes have no checkpoint, and stay."
    ]


@pytest.mark.parametrize("limit", ["MAX_NEW_PATHS", "MAX_NEW_BYTES"])
async def test_oversized_workspace_warns_once_and_records_file_tools(workspace, monkeypatch, limit):
    monkeypatch.setattr(scan, limit, 2)
    workspace.run_shell("echo text | tee a b c")
    levels = []
    recorder = CheckpointRecorder(lambda _session_id, _text, level: levels.append(level))
    for name, file in ("d", None), ("e", None), ("f", workspace.path / "f"):
        async with recorder.record_call(1, OWNER, "1", workspace.path, file):
            workspace.run_shell(f"touch {name}")
    assert levels.count("warn") == 1
    plan = workspace.rewind_rounds("1")
    assert ([write.path for write in plan.writes], plan.is_incomplete) == ([b"f"], True)


def test_purge_erases_contents_with_the_last_owner(workspace):
    workspace.run_round("1", "echo purged > purged_name; echo kept > b")
    workspace.run_round("2", "rm purged_name")
    workspace.run_round("3", "rm b", owner="other")
    retention.share_rounds(OWNER, "fork", ["1"])
    retention.purge_checkpoints([OWNER])
    assert "purged" in read_stored_blobs(workspace)
    retention.purge_checkpoints(["fork"])
    assert "purged" not in read_stored_blobs(workspace)
    assert workspace.run_shell(f"grep -rl purged_name {workspace.store.directory} || true") == ""
    workspace.rewind_rounds("3")
    assert workspace.run_shell("cat *") == "kept\n"
    retention.purge_checkpoints(["other"])
    assert read_stored_blobs(workspace) == ""


def test_oldest_rounds_expire_beyond_the_size_limit(workspace, monkeypatch):
    monkeypatch.setattr(retention, "MAX_HISTORY_BYTES", 35_000)
    monkeypatch.setattr(retention, "MAX_REPLACED_BYTES", 0)
    for index in range(6):
        workspace.run_round(str(index), f"yes version{index} | head -c 10000 > a")
        retention.prune_if_due(workspace.store)
    assert {index for index in range(6) if f"version{index}" in read_stored_blobs(workspace)} == {
        3,
        4,
        5,
    }
    assert not workspace.rewind_rounds("4", "5").is_incomplete
    assert restore.plan_rewind(workspace.path, ["3"]).is_incomplete


def test_unused_store_is_emptied_by_activity_elsewhere(workspace, tmp_path, monkeypatch):
    workspace.run_round("1", "echo old > a")
    later = time.time() + retention.MAX_AGE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    (other := Workspace(tmp_path / "other")).run_round("2", "echo new > a")
    retention.prune_if_due(other.store)
    assert (read_stored_blobs(workspace), "new" in read_stored_blobs(other)) == ("", True)


@pytest.mark.parametrize("subdirectory", [".", "sub"])
def test_worktree_has_its_own_repository_and_merges_incrementally(workspace, subdirectory):
    workspace.run_shell(f"""
        git init -q; mkdir sub; echo '*.log' > .gitignore; seq 9 > {subdirectory}/a; touch top
        git add .; git commit -qm first; cd {subdirectory}; echo 10 >> a; touch untracked x.log
    """)
    origin, repository = (
        Workspace(workspace.path / subdirectory),
        read_tree(workspace.path / ".git"),
    )
    worktree = Workspace(create_worktree(origin.path))
    assert worktree.run_shell("git status --short") == " M a\n?? untracked\n"
    assert not os.path.exists(worktree.path / "x.log")

    worktree.run_shell("sed -i 1s/.*/side/ a; touch y.log; git commit -qam side")
    assert origin.merge_worktree(worktree, "1").excluded_paths == ["y.log"]
    origin.run_shell("sed -i 1s/.*/revised/ a")
    worktree.run_shell("rm y.log; echo 11 >> a")
    origin.merge_worktree(worktree, "2")
    assert origin.run_shell("head -n1 a; tail -n1 a") == "revised\n11\n"
    assert list_unmerged_changes(worktree.path) == []
    origin.rewind_rounds("2")
    assert [change.path for change in list_unmerged_changes(worktree.path)] == [b"a"]

    nested = Workspace(create_worktree(worktree.path))
    remove_worktree(worktree.path)
    assert nested.run_shell("git log --format=%s") == "side\nfirst\n"
    assert not worktree.path.exists()
    assert read_tree(workspace.path / ".git") == repository

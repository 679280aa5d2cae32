"""Runs one tool call: resolves its path, obtains approval, then executes it."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from mao_agent.errors import CliError
from mao_agent.local import scope
from mao_agent.local.approval import ResolvedCall
from mao_agent.local.calls import Result, ShellCall, ToolCallError, parse_call
from mao_agent.local.reading import ReadRecord, read_file
from mao_agent.local.shell import CommandRunner
from mao_agent.local.workers import WorkerPool
from mao_agent.local.workspace import WorkspaceError, get_client_directories, resolve_workspace
from mao_agent.output.i18n import _
from mao_protocol import tools
from mao_protocol.events import ToolExecute
from mao_protocol.tools import EditFile, LocalToolArguments, WriteFile
lazy from mao_agent.local import search
lazy from mao_agent.local.file_commit import FileChangedError, commit_content
lazy from mao_agent.local.file_edits import plan_change
lazy from mao_agent.local.ripgrep import find_ripgrep
lazy from mao_agent.local.similar_paths import describe_missing_path

# Takes the resolved call and its diff; raises if the call is denied.
type Authorizer = Callable[[ResolvedCall, str | None], Awaitable[None]]
# Takes a session id and an approved call; its context encloses the call's writes.
type CallRecorder = Callable[[int, ResolvedCall], AbstractAsyncContextManager[None]]

_MAX_ERROR_CHARS = 5000
_MAX_CHANGE_ATTEMPTS = 10
_INSTALL_TIMEOUT_SECONDS = 300


class Toolbox:
    def __init__(self, root: Path, record_call: CallRecorder | None = None) -> None:
        self._root = root
        self._record_call = record_call or (lambda _session_id, _call: nullcontext())
        self._pool = WorkerPool()
        self._ripgrep: Path | None = None
        self.commands = CommandRunner()
        self.read_records: defaultdict[int, dict[Path, ReadRecord]] = defaultdict(dict)

    async def run_user_command(self, session_id: int, workspace: Path, command: str) -> Result:
        """Run `command`, which the user typed, without approval. Return a `shell` result."""
        call = ShellCall(command, timeout_ms=tools.MAX_TIMEOUT_MS)
        try:
            return await self.commands.run_command(session_id, workspace, call)
        except OSError as error:
            raise CliError(_("Cannot run the command: {cause}.", cause=error.strerror)) from None

    async def read_user_file(self, session_id: int, workspace: Path, path: str) -> Result:
        """Read `path`, which the user attached, without approval. Return a `read_file` result."""
        target = Path(os.path.realpath(workspace / os.path.expanduser(path)))
        try:
            return await self._read_file(session_id, target, tools.ReadFile(path))
        except (ToolCallError, OSError) as error:
            # The sentences after the first advise the model.
            cause = error.strerror if isinstance(error, OSError) else str(error).split(". ")[0]
            cause = str(cause).removesuffix(".").replace(f"{target} is", "it is")
            raise CliError(_("Cannot read {path}: {cause}.", path=path, cause=cause)) from None

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), self.commands.close())

    async def run_call(
        self, session_id: int, request: ToolExecute, authorize: Authorizer
    ) -> Result:
        try:
            args = parse_call(request.tool_name, request.arguments)
            call = self._resolve_call(request, args)
            if isinstance(args, WriteFile | EditFile):
                return await self._change_file(session_id, call, args, authorize)
            await authorize(call, None)
            if call != self._resolve_call(request, args):
                raise ToolCallError(f"{args.path} now resolves to another path. Nothing was run.")
            try:
                return await self._execute_call(session_id, call, args)
            except FileNotFoundError:
                if os.path.exists(call.target):
                    raise
                return {"error": await self._pool.run_job(describe_missing_path, call.target)}
        except ToolCallError as error:
            return {"error": str(error)[:_MAX_ERROR_CHARS], **error.fields}
        except WorkspaceError as error:
            return {"error": str(error)[:_MAX_ERROR_CHARS]}
        except OSError as error:
            return {"error": f"{error.strerror}: {error.filename or request.tool_name}"}

    def _resolve_call(self, request: ToolExecute, args: LocalToolArguments) -> ResolvedCall:
        workspace = resolve_workspace(request.workspace or self._root, within=self._root)
        path = workspace / os.path.expanduser(args.path)
        target = Path(os.path.realpath(path))
        # At a loop, realpath stops and leaves the remaining symlinks unresolved.
        if target != path and os.path.realpath(target) != str(target):
            raise ToolCallError(f"{args.path} contains a symlink loop.")
        if not isinstance(args, WriteFile | EditFile):
            command = args.command if isinstance(args, ShellCall) else None
            return ResolvedCall(request, workspace, target, command)
        # Either end of a symlink may be the protected path.
        paths = [target]
        if path != target:
            paths += path, Path(os.path.realpath(path.parent), path.name)
        is_git_write = any(map(scope.is_under_git, paths))
        is_home_write = any(scope.is_home_configuration(each, workspace) for each in paths)
        return ResolvedCall(request, workspace, target, None, is_git_write, is_home_write)

    async def _change_file(
        self, session_id: int, call: ResolvedCall, args: WriteFile | EditFile, authorize: Authorizer
    ) -> Result:
        """If the file changes before the commit, plan again and have the new diff approved."""
        if args.path.endswith("/"):
            raise ToolCallError(f"{args.path} names a directory, not a file.")
        records, target = self.read_records[session_id], call.target
        for _attempt in range(_MAX_CHANGE_ATTEMPTS):
            try:
                record = records.get(target)
                plan = await self._pool.run_job(plan_change, target, call.path, args, record)
            except ToolCallError, OSError:
                if call.is_outside:  # the error would reveal information about the file
                    await authorize(call, None)
                raise
            if plan.diff or call.is_outside:
                await authorize(call, plan.diff)
            try:
                if plan.diff:
                    async with self._record_call(session_id, call):
                        await asyncio.to_thread(commit_content, target, plan.before, plan.after)
            except FileChangedError:
                continue
            if plan.record:
                records[target] = plan.record
            return plan.result
        raise FileChangedError(target)

    async def _read_file(self, session_id: int, target: Path, args: tools.ReadFile) -> Result:
        records = self.read_records[session_id]
        result, record = await self._pool.run_job(read_file, target, args)
        records[target] = record.merge_record(records.get(target))
        return result

    async def _execute_call(
        self, session_id: int, call: ResolvedCall, args: LocalToolArguments
    ) -> Result:
        if isinstance(args, ShellCall):
            async with self._record_call(session_id, call):
                return await self.commands.run_command(session_id, call.target, args)
        if isinstance(args, tools.ReadFile):
            return await self._read_file(session_id, call.target, args)
        self._ripgrep = self._ripgrep or await self._pool.run_job(
            find_ripgrep, self._root, timeout=_INSTALL_TIMEOUT_SECONDS
        )
        excluded = get_client_directories(call.target if call.is_outside else call.workspace)
        timeout = search.SEARCH_TIMEOUT_SECONDS
        query = search.Search(self._ripgrep, call.target, call.workspace, excluded, timeout)
        if isinstance(args, tools.GlobSearch):
            return await self._pool.run_job(search.search_paths, query, args)
        assert isinstance(args, tools.GrepSearch)
        return await self._pool.run_job(search.search_contents, query, args)

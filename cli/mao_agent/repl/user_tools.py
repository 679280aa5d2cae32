"""`!command` and `@path`: local tools that the user calls, whose results go with a message."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mao_agent.errors import CliError
from mao_agent.output.attachments import Attachment, join_attachments
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.theme import DIM
from mao_agent.repl.commands.images import check_image_count
from mao_agent.repl.mentions import find_mentions, resolve_path
from mao_agent.repl.panels.confirm import ConfirmPanel
from mao_agent.repl.panels.stack import PanelStack
from mao_agent.repl.printer import Printer
from mao_agent.session.attachment import AttachedSession
from mao_agent.session.registry import SessionRegistry
lazy from mao_agent.local.scope import is_outside
lazy from mao_agent.local.shell import RunningCommand
lazy from mao_agent.local.toolbox import Toolbox

_MAX_FILE_COUNT = 20


@dataclass
class UserTools:
    _printer: Printer
    _panels: PanelStack
    _get_registry: Callable[[], SessionRegistry]
    _cloud_toolbox: Toolbox | None = None  # for sessions that have no executor
    is_command_running: bool = False

    def get_workspace(self) -> Path:
        """Return the directory of a LOCAL session's tools, or else the current directory."""
        attached = self._get_foreground()
        if not (attached.executor and attached.workspace):
            return Path(os.curdir)
        return attached.find_tool_directory() or attached.workspace

    def list_running_commands(self) -> list[RunningCommand]:
        attached = self._get_foreground()
        session_ids = [s.id for s in (attached, *self._get_registry().list_subagents(attached.id))]
        if executor := attached.executor:
            return [c for id_ in session_ids for c in executor.list_running_commands(id_)]
        toolbox = self._cloud_toolbox
        return toolbox.commands.list_running_commands(attached.id) if toolbox else []

    async def run_command(self, command: str) -> None:
        attached, workspace = self._get_foreground(), self.get_workspace()
        self.is_command_running = True
        try:
            result = await self._get_toolbox().run_user_command(attached.id, workspace, command)
        finally:
            self.is_command_running = False
        self._printer.tools.print_command_result(command, result)
        outcome = result.get("error") or f"exit code {result['exit_code']}"
        output = Attachment(f"$ {command} ({outcome})", str(result["output"]).rstrip("\n"))
        self._get_foreground().draft.command_outputs.append(output)

    async def build_message(self, text: str) -> tuple[str, list[str]]:
        """Return `text` with its files and the draft's command outputs, and its images."""
        workspace, attachments, images = self.get_workspace(), [], list[str]()
        paths, missing_paths = find_mentions(text, workspace)
        if len(paths) > _MAX_FILE_COUNT:
            raise CliError(_("A message takes at most {count} files.", count=_MAX_FILE_COUNT))
        if paths:
            await self._confirm_outside_paths(paths, workspace.resolve())
        attached = self._get_foreground()
        for path in paths:
            result = await self._get_toolbox().read_user_file(attached.id, workspace, path)
            if "data_uri" in result:
                check_image_count(attached, len(attached.draft.images) + len(images) + 1)
                images.append(str(result["data_uri"]))
                continue
            remark = f" (start of {result['total_lines']} lines)" if result.get("truncated") else ""
            attachments.append(Attachment(f"@{path}{remark}", str(result["content"]).rstrip("\n")))
        for path in missing_paths[:3]:
            self._printer.print_text(_("@{path} is not a file; it stays text.", path=path), DIM)
        draft = self._get_foreground().draft
        outputs, draft.command_outputs = draft.command_outputs, []
        return join_attachments(text, outputs + attachments), images

    async def close(self) -> None:
        if self._cloud_toolbox:
            await self._cloud_toolbox.close()

    async def _confirm_outside_paths(self, paths: list[str], workspace: Path) -> None:
        """A pasted `curl -d @/path` must not send that file unnoticed."""
        outside_paths = [
            sanitize_line(str(target))
            for target in (resolve_path(path, workspace).resolve() for path in paths)
            if is_outside(target, workspace)
        ]
        question = _("Attach these files from outside the workspace?")
        if outside_paths and not await self._panels.open_panel(
            ConfirmPanel(question, "\n".join(outside_paths))
        ):
            raise CliError(_("Nothing was sent. A path in backticks is not attached."))

    def _get_foreground(self) -> AttachedSession:
        return self._get_registry().foreground

    def _get_toolbox(self) -> Toolbox:
        if executor := self._get_foreground().executor:
            return executor.toolbox
        self._cloud_toolbox = self._cloud_toolbox or Toolbox(self.get_workspace().resolve())
        return self._cloud_toolbox

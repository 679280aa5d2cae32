"""Every command and key, for dispatch, the palette, `/help` and the manual."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from mao_agent.output.i18n import N_, _
from mao_agent.output.styled import render_key_values
from mao_agent.repl.commands import branches, control, images, info
from mao_agent.repl.commands.context import CommandContext
from mao_agent.repl.commands.diff import show_diff
from mao_agent.repl.commands.history import search_sessions, show_history
from mao_agent.repl.commands.inbox import show_inbox
from mao_agent.repl.commands.side_tasks import merge_task, open_parent, promote_task, start_task
from mao_agent.repl.commands.switching import select_session, start_session


class Command(NamedTuple):
    name: str
    arguments: str
    help: str
    handler: Callable[[CommandContext, str], Awaitable[bool | None]]  # False: cancelled

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.arguments}".rstrip()

    @property
    def is_argument_required(self) -> bool:
        return self.arguments[:1].isupper()


async def _show_help(context: CommandContext, _argument: str) -> None:
    commands = [(command.usage, _(command.help)) for command in COMMANDS]
    keys = [(key, _(action)) for key, action in KEYS]
    context.printer.print_lines(render_key_values(commands, context.screen.column_count), "note")
    context.printer.print_lines(render_key_values(keys, context.screen.column_count))


COMMANDS = (
    Command(
        "new", "[--worktree] [TEXT]", N_("Start a session; this one keeps running"), start_session
    ),
    Command("inbox", "", N_("List the sessions that wait, are unread or run"), show_inbox),
    Command("resume", "[ID|KEYWORD]", N_("Switch session"), select_session),
    Command("search", "TEXT", N_("Find a session by what was said in it"), search_sessions),
    Command("history", "[ID][:ROUND]", N_("Read a whole session"), show_history),
    Command(
        "side", "[--fresh] [--worktree] [TEXT]", N_("Start a side task, or list them"), start_task
    ),
    Command("promote", "[ID]", N_("Make a side task a session of its own"), promote_task),
    Command("merge", "[ID]", N_("Bring a side task's answer and files back"), merge_task),
    Command("back", "", N_("Return from a side task to its parent"), open_parent),
    Command("diff", "", N_("Show the files that this session changed"), show_diff),
    Command("undo", "", N_("Take back the last round and its file changes"), branches.undo_round),
    Command("rewind", "[N]", N_("Go back to before round N"), branches.rewind_session),
    Command("redo", "", N_("Restore the undone rounds"), branches.redo_rounds),
    Command("fork", "[N]", N_("Copy this session, up to round N"), branches.fork_session),
    Command("help", "", N_("List the commands and keys"), _show_help),
    Command("session", "", N_("Show the open session"), info.show_session),
    Command("model", "[ID|NAME]", N_("List the models, or choose one"), control.select_model),
    Command("agent", "", N_("Show the agent"), info.show_agent),
    Command("todo", "", N_("Show the agent's todos"), info.show_todos),
    Command("context", "", N_("Show how full the context is"), info.show_context_usage),
    Command("image", "[PATH|clear]", N_("Attach an image to the next message"), images.add_image),
    Command("copy", "", N_("Copy the last reply"), info.copy_reply),
    Command("retry", "", N_("Run the last message again"), control.retry_run),
    Command("cancel", "", N_("Cancel the run and empty the queue"), control.cancel_run),
    Command("queue", "[clear]", N_("Show or empty the queued messages"), control.manage_queue),
    Command("verbose", "", N_("Show tool calls in full, or in brief"), control.toggle_verbose),
    Command("thinking", "", N_("Show or hide reasoning text"), control.toggle_thinking),
    Command("clear", "", N_("Clear the screen and the scrollback"), control.clear_screen),
    Command("exit", "", N_("Leave"), control.request_exit),
    Command("quit", "", N_("Leave"), control.request_exit),
)

KEYS = (
    ("Enter", N_("Send; during a run, queue")),
    (
        "Ctrl+J, Alt+Enter",
        N_("New line; also Shift+Enter, or Enter after a backslash or in a code fence"),
    ),
    ("Up, Down", N_("History, or the lines of a draft")),
    ("/, Tab", N_("Open the command palette; complete")),
    ("@path", N_("Attach a file; Tab completes")),
    ("!command", N_("Run it here; its output goes with your next message")),
    ("Alt+N, Alt+I", N_("/new and /inbox; the draft stays with its session")),
    ("Ctrl+G", N_("Edit the draft in $EDITOR")),
    ("Ctrl+O", N_("Show the last truncated diff or output in full")),
    ("Ctrl+T", N_("Read this session in the pager")),
    ("Ctrl+A, Ctrl+E", N_("Start and end of the line; also Home and End")),
    ("Alt+Left, Alt+Right", N_("Move by word")),
    ("Ctrl+W, Alt+Backspace", N_("Delete a word")),
    ("Ctrl+U, Ctrl+K", N_("Delete to the start or the end of the line")),
    ("Ctrl+L", N_("Clear the screen")),
    ("Esc", N_("Close the panel, else clear the draft, else cancel your run")),
    ("Ctrl+C", N_("As Esc; twice, leave")),
    ("Ctrl+D", N_("Leave, if the draft is empty")),
)


def find_command(name: str) -> Command | None:
    name = name.replace("?", "help")
    return next((command for command in COMMANDS if command.name == name), None)

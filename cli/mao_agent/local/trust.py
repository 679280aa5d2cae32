"""The trusted workspaces, stored as symlinks: creating one is atomic, so no lock is needed."""

import os
import sys
from pathlib import Path

from mao_agent.config.paths import get_config_directory
from mao_agent.local.workspace import WorkspaceError
from mao_agent.output.confirm import ask_confirmation
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls

_STORE_NAME = "trusted"


def is_trusted(workspace: Path) -> bool:
    # Compare unresolved targets, so that trust does not follow a directory replaced by a symlink.
    try:
        links = filter(Path.is_symlink, (get_config_directory() / _STORE_NAME).iterdir())
        return any(workspace.is_relative_to(link.readlink()) for link in links)
    except OSError:
        return False


def trust_workspace(workspace: Path) -> None:
    store = get_config_directory() / _STORE_NAME
    try:
        store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        store.mkdir(mode=0o700, exist_ok=True)
        (store / f"{workspace.name[:40]}-{os.urandom(4).hex()}").symlink_to(workspace)
    except OSError as error:
        cause = error.strerror
        text = _("Cannot save the trusted workspace in {path}: {cause}.", path=store, cause=cause)
        raise WorkspaceError(text) from None


def build_trust_prompt(workspace: Path) -> tuple[str, str]:
    """Return the yes-or-no question about `workspace`, and the detail text shown with it."""
    effect = _("The agent will read and change files in it, and send what it reads to the model.")
    return _("Trust this folder?"), f"{escape_controls(str(workspace))}\n{effect}"


def confirm_trust(workspace: Path) -> bool:
    """Return True if `workspace` is trusted, prompting on first use if there is a terminal."""
    if is_trusted(workspace):
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        message = _(
            "{path} is not trusted yet. Run mao-agent --local there once in a terminal,"
            " or pass --trust.",
            path=escape_controls(str(workspace)),
        )
        print(message, file=sys.stderr)
        return False
    question, detail = build_trust_prompt(workspace)
    print(detail, file=sys.stderr)
    if not ask_confirmation(question):
        print(_("Not trusted. Without --local the agent cannot touch files."), file=sys.stderr)
        return False
    try:
        trust_workspace(workspace)
    except WorkspaceError as error:
        print(error, file=sys.stderr)
    return True

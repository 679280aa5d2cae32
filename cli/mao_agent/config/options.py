"""The parsed command line. The class attributes are the defaults of omitted flags."""

from argparse import Namespace
from typing import Literal


class Options(Namespace):
    command: str = "chat"
    prompt: str | None = None
    print_mode: bool = False
    ephemeral: bool = False
    has_stdin_marker: bool = False  # the last argument is `-`

    base_url: str | None = None
    token: str | None = None
    timeout_ms: int = 30_000
    demo: bool = False
    setup: bool = False
    debug: bool = False

    resume: int | Literal["latest", "last"] | None = None  # "last" is --continue
    agent: str | None = None
    model: str | None = None
    permission_level: str = "READ_WRITE"
    if_running: str = "wait"
    on_question: str = "ask"
    max_duration: float | None = None
    no_queue: bool = False

    local: bool = False
    has_local_flag: bool = False  # `local` is from --local or --no-local, not from the settings
    workspace: str | None = None
    trust: bool = False
    yolo: bool = False
    approve_rule: list[str] | None = None
    on_approval: str = "ask"

    output_format: str = "text"
    thinking: bool = False
    verbose_tools: bool = False
    include_tool_io: bool = False
    stream_partial_output: bool = False
    replay_full: bool = False
    ascii: bool = False
    color: bool | None = None
    notifications: bool = True
    window_title: bool = True

    positionals: list[str]
    limit: int | None = None
    archived: bool = False
    running: bool = False
    unread: bool = False
    transcript: bool = False
    username: str | None = None
    password: str | None = None
    password_stdin: bool = False
    check: bool = False
    session_id: int
    yes: bool
    purge: bool
    round: int | None
    format: str | None
    output: str | None
    file: str
    all: bool
    restore: bool

    @property
    def timeout(self) -> float:
        return self.timeout_ms / 1000

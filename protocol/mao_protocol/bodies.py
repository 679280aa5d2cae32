"""Request bodies of the REST routes."""

from typing import Annotated

from msgspec import Meta

from mao_protocol import limits
from mao_protocol.objects import ExecutionMode, PermissionLevel, TodoStatus
from mao_protocol.wire import WireStruct

Id = Annotated[int, Meta(ge=1, le=limits.ID_MAX)]
Title = Annotated[str, Meta(max_length=limits.TITLE_CHARS)]
Name = Annotated[str, Meta(max_length=limits.NAME_CHARS)]
Summary = Annotated[str, Meta(max_length=limits.SUMMARY_CHARS)]


class Credentials(WireStruct):
    username: Name
    password: Annotated[str, Meta(max_length=limits.PASSWORD_CHARS)]


class RefreshRequest(WireStruct):
    refresh_token: Name


class NewSession(WireStruct):
    agent_id: Id | None = None
    model_id: Id | None = None
    title: Title | None = None
    execution_mode: ExecutionMode | None = None
    workspace: str | None = None
    permission_level: PermissionLevel | None = None
    is_git: bool | None = None
    platform: Name | None = None
    shell: Name | None = None
    os_version: Name | None = None
    source: Name | None = None
    target_device_id: Name | None = None
    target_device_name: Name | None = None


class SessionPatch(WireStruct):
    """A null field is unchanged. `targetDeviceId` rebinds an idle LOCAL session to that device.

    `workspace` makes an idle session LOCAL in that directory, with its side tasks.
    """

    title: Title | None = None
    summary: Summary | None = None
    project_key: Name | None = None
    permission_level: PermissionLevel | None = None
    model_id: Id | None = None
    agent_id: Id | None = None
    target_device_id: Name | None = None
    target_device_name: Name | None = None
    workspace: str | None = None
    is_git: bool | None = None
    platform: Name | None = None
    shell: Name | None = None
    os_version: Name | None = None


class TodoPatch(WireStruct):
    status: TodoStatus | None = None
    content: Summary | None = None

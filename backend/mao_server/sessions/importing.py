"""Importing an export document in one transaction."""

import asyncio
import hashlib
from functools import partial
from itertools import takewhile
from typing import Any

from mao_protocol.objects import PLACEHOLDER_TITLE, Message, Session, SessionExport
from mao_server.catalog.tables import Agent, Model
from mao_server.db.engine import DB, Row
from mao_server.db.statement import Statement
from mao_server.sessions import creation, history, todos
from mao_server.sessions.fork import COPY_MESSAGES
from mao_server.sessions.idempotency import change_session_once
from mao_server.sessions.rewinds import move_to_rewind

# A large batch can exceed the default timeout, and uncommitted rows block no other writer.
# `work_mem` bounds a batch of search index entries.
IMPORT_SETTINGS = """
    set_config('idle_in_transaction_session_timeout', '60s', true),
    set_config('work_mem', '32MB', true)
"""
_CONFIGURE_IMPORT = Statement(f"SELECT {IMPORT_SETTINGS}")


async def import_session(
    owner_id: int, document: SessionExport, raw_body: bytes, idempotency_key: str | None
) -> Session:
    """`document` must be the result of `parse_export(raw_body)`."""
    digest = idempotency_key and (await asyncio.to_thread(hashlib.sha256, raw_body)).hexdigest()
    agents = await Agent.select(Agent.id, Agent.name, Agent.is_default)
    models = await Model.select(Model.id, Model.name).where(Model.removed.eq(False))
    agent_ids = {agent["name"]: agent["id"] for agent in agents}
    model_ids = {model["name"]: model["id"] for model in models}
    default_agent_id = next(agent["id"] for agent in agents if agent["is_default"])

    # A recursive closure is a reference cycle: capturing `document` would delay freeing it.
    async def insert_export(export: SessionExport, parent: Row | None = None) -> int:
        session, messages = export.session or Session(), export.messages
        columns = build_columns(session, messages) | {
            "owner": owner_id,
            "agent": agent_ids.get(session.agent_name, default_agent_id),
            "model": model_ids.get(session.model_name),
            "had_children": bool(export.side_tasks),
            "message_count": export.shared_message_count,
        }
        if parent:
            inherited_messages = takewhile(lambda message: message.inherited, messages)
            columns["inherited_through"] = sum(1 for _ in inherited_messages)
            row = await creation.insert_child(parent, "SIDE_TASK", **columns)
            await COPY_MESSAGES.fetch_rows(
                source=parent["id"], target=row["id"], through=export.shared_message_count
            )
        else:
            row = await creation.insert_session(**columns)
        await history.load_messages(row, messages[export.shared_message_count :])
        for rewind in export.rewinds:
            await history.load_messages(row, rewind.messages)
            position, time = rewind.previous_message_count, rewind.previous_message_time
            await move_to_rewind(row, len(messages), position, time)
        if export.todos:
            await todos.update_todos(row["id"], lambda _: export.todos)
        for side_task in export.side_tasks:
            await insert_export(side_task, row)
        return int(row["id"])

    async with DB.transaction():
        await _CONFIGURE_IMPORT.fetch_rows()
        insert_document = partial(insert_export, document)
        return await change_session_once(owner_id, idempotency_key, digest, insert_document)


def build_columns(session: Session, messages: list[Message]) -> dict[str, Any]:
    """Map `session` to column values, deriving a missing title or timestamp from `messages`."""
    columns = creation.build_session_columns(session)
    if columns["title"] == PLACEHOLDER_TITLE:
        first_prompt = next((message.content for message in messages if message.role == "USER"), "")
        columns["title"] = creation.derive_title(first_prompt)
    timestamps = [message.created_at for message in messages if message.created_at]
    optional_columns = {
        "project_key": session.project_key,
        "created_at": session.created_at or min(timestamps, default=None),
        "updated_at": session.updated_at or max(timestamps, default=None),
    }
    columns |= {name: getattr(session, name) for name in ("status", "summary", "inherited_summary")}
    return columns | {name: value for name, value in optional_columns.items() if value}

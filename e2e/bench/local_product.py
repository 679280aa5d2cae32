"""The adapter for this project's server: one process on a private PostgreSQL cluster."""

import sys
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import asyncpg
import psutil
from argon2 import PasswordHasher, profiles

from e2e.bench.product import PASSWORD, Product
from mao_protocol.wire import encode_json
from mao_server import cluster
from tests.support.server import Server, prepare_database

CLIENT_PATH = str(Path(sys.executable).with_name("mao-agent"))
_PASSWORD_HASH = PasswordHasher.from_parameters(profiles.CHEAPEST).hash(PASSWORD)


@dataclass
class LocalProduct(Product):
    sql: asyncpg.Connection

    searched_roles = ("USER", "ASSISTANT")
    picker_query = frozendict(executionMode="CLOUD", status="ACTIVE", limit=20)

    async def insert_user(self, name):
        query = "INSERT INTO account (username, password_hash) VALUES ($1, $2) RETURNING id"
        return await self.sql.fetchval(query, name, _PASSWORD_HASH)

    async def insert_sessions(self, user, documents):
        agent_id = await self.sql.fetchval("SELECT id FROM agent WHERE is_default")
        ids = await self._reserve_ids("session", len(documents))
        body_ids = iter(await self._reserve_ids("body", sum(len(d.messages) for d in documents)))
        sessions, bodies, messages, todos = [], [], [], []
        for session_id, document in zip(ids, documents, strict=True):
            sessions.append(_build_session_row(session_id, user.id, agent_id, document))
            for position, message in enumerate(document.messages, 1):
                body_id = next(body_ids)
                bodies.append(_build_body_row(body_id, user.id, message))
                key_columns = {"session": session_id, "position": position, "body": body_id}
                messages.append(
                    key_columns | {"role": message.role, "created_at": message.created_at}
                )
            for position, todo in enumerate(document.todos):
                key_columns = {"session": session_id, "position": position}
                todos.append(key_columns | {"content": todo.content, "status": todo.status})
        tables = {"session": sessions, "body": bodies, "message": messages, "todo": todos}
        for table, rows in tables.items():
            if rows:
                records = [tuple(row.values()) for row in rows]
                await self.sql.copy_records_to_table(table, records=records, columns=list(rows[0]))
        return ids

    async def attach_side_tasks(self, pairs):
        await self.sql.executemany(
            "WITH marked AS (UPDATE session SET had_children = true WHERE id = $2)"
            " UPDATE session SET kind = 'SIDE_TASK', parent = $2, ancestors = ARRAY[$2::bigint]"
            " WHERE id = $1",
            pairs,
        )

    async def analyze_tables(self):
        await self.sql.execute("VACUUM ANALYZE session, body, message, todo")

    def trust_workspace(self, sandbox):
        return ["--trust"]

    def wait_ready(self, terminal):
        terminal.wait_status("ready")

    async def _reserve_ids(self, table, count):
        query = f"SELECT array(SELECT nextval('{table}_id_seq') FROM generate_series(1, $1))"
        return await self.sql.fetchval(query, count)


@asynccontextmanager
async def start_local_product(model, temp_directory, seed=0):
    async with AsyncExitStack() as stack:
        stack.callback(cluster.stop_cluster, temp_directory / "data")
        prepare_database(database_url := cluster.ensure_cluster(temp_directory / "data"), model.url)
        server = Server(database_url, temp_directory / "server.log")
        stack.callback(server.kill)
        sql = await asyncpg.connect(database_url)
        stack.push_async_callback(sql.close)
        postmaster = psutil.Process(sql.get_server_pid()).parent()
        processes = psutil.Process(server.pid), postmaster
        yield LocalProduct(
            f"{server.url}/api", CLIENT_PATH, *processes, model, temp_directory, seed, sql
        )


def _build_session_row(session_id, user_id, agent_id, document):
    session = document.session
    return {
        "id": session_id,
        "owner": user_id,
        "agent": agent_id,
        "title": session.title,
        "execution_mode": session.execution_mode,
        "workspace": session.workspace,
        "message_count": len(document.messages),
        "created_at": session.updated_at,
        "updated_at": session.updated_at,
    }


def _build_body_row(body_id, user_id, message):
    changes = message.file_changes and encode_json(message.file_changes).decode()
    return {"id": body_id, "owner": user_id, "content": message.content, "file_changes": changes}

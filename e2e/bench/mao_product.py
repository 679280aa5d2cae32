"""The adapter for a running Mao server with a disposable database."""

import json
import os
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta, timezone
from urllib.parse import unquote, urlsplit

import bcrypt
import psutil
import pymysql
from msgspec.structs import asdict

from e2e.bench.product import PASSWORD, Product, submit_line
from mao_mock.upload import parse_server_url

TIME_ZONE = timezone(timedelta(hours=8))  # Mao stores wall-clock times of this zone
OPTIONS = {
    "--mao-url": "a running Mao server on this machine, such as http://127.0.0.1:9080/api",
    "--mao-client": "the path of Mao's mao-agent",
    "--mao-database": "its disposable database, as mysql://USER:PASSWORD@127.0.0.1:3306/mao",
}


class MaoSetupError(Exception):
    """The Mao server, client or database given on the command line is unusable."""


@dataclass
class MaoProduct(Product):
    sql: pymysql.cursors.Cursor

    searched_roles = ("USER",)
    # Mao paginates only within a group. This one holds the CLOUD sessions without a project.
    picker_query = frozendict(groupKey="CLOUD:临时工作区", status="ACTIVE", limit=20)

    async def insert_user(self, name):
        password_hash = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
        row = {"username": name, "display_name": name, "password_hash": password_hash}
        self._insert_rows("user", [row])
        return self.sql.lastrowid

    async def insert_sessions(self, user, documents):
        self.sql.execute("SELECT id FROM agent WHERE is_default")
        (agent_id,) = self.sql.fetchone()
        ids = range(first := self._get_next_id("session"), first + len(documents))
        message_id = self._get_next_id("message")
        sessions, messages, changes, todos = [], [], [], []
        for session_id, document in zip(ids, documents, strict=True):
            sessions.append(_build_session_row(session_id, user.id, agent_id, document.session))
            session_key = {"session_id": session_id}
            for message in document.messages:
                messages.append(session_key | _build_message_row(message_id, message))
                changes += [
                    session_key | _build_change_row(message_id, c)
                    for c in message.file_changes or ()
                ]
                message_id += 1
            todos += [session_key | {"content": todo.content} for todo in document.todos]
        self._insert_rows("session", sessions)
        self._insert_rows("message", messages)
        self._insert_rows("message_file_change", changes)
        self._insert_rows("session_todo", todos)
        return list(ids)

    async def attach_side_tasks(self, pairs):
        self.sql.execute("BEGIN")
        self.sql.executemany(
            "UPDATE session SET session_type = 'SIDE_TASK', parent_session_id = %s WHERE id = %s",
            [(parent, child) for child, parent in pairs],
        )
        self.sql.execute("COMMIT")

    async def analyze_tables(self):
        self.sql.execute("ANALYZE TABLE session, message, message_file_change, session_todo")

    def add_default_model(self, name, url):
        self.sql.execute("UPDATE llm_model SET is_default = 0")
        row = {"name": name, "model_id": name, "base_url": url, "api_key": "bench", "is_default": 1}
        self._insert_rows(
            "llm_model", [row | {"provider": "openai", "context_window_tokens": 128_000}]
        )
        return self.sql.lastrowid

    @staticmethod
    def trust_workspace(sandbox):
        config = sandbox.home / ".mao/agent-cli/config.json"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(json.dumps({"trustedWorkspaces": [str(sandbox.workspace)]}))
        return []

    @staticmethod
    def wait_ready(terminal):
        """Poll with `/session`: the client discards input for a while after drawing its prompt."""
        terminal.wait_for("继续对话")
        for _ in range(100):
            time.sleep(0.1)
            if "sessionId=" in terminal.text:
                return
            if not terminal.child.getecho() and "继续对话" in terminal.screen:
                submit_line(terminal, "/session")
        raise AssertionError(f"Mao's client did not respond to /session:\n{terminal.text}")

    def _insert_rows(self, table, rows):
        if rows:
            columns, placeholders = ", ".join(rows[0]), ", ".join(["%s"] * len(rows[0]))
            values = [tuple(row.values()) for row in rows]
            self.sql.executemany(f"INSERT INTO {table} ({columns}) VALUES ({placeholders})", values)

    def _get_next_id(self, table):
        self.sql.execute(f"SELECT coalesce(max(id), 0) + 1 FROM {table}")
        return int(self.sql.fetchone()[0])


@contextmanager
def connect_to_mao(url, client, database_url, model, temp_directory, seed=0):
    """Yield a MaoProduct, with earlier benchmark data deleted and `model` as the default model."""
    if not os.access(client, os.X_OK):
        raise MaoSetupError(f"--mao-client {client} is not executable.")
    address = urlsplit(database_url)
    processes = _find_listener(url, 80), _find_listener(database_url, 3306)
    try:
        connection = pymysql.connect(
            host=address.hostname,
            port=address.port or 3306,
            user=unquote(address.username or ""),
            password=unquote(address.password or ""),
            database=address.path.strip("/"),
            autocommit=True,
        )
    except pymysql.MySQLError as error:
        raise MaoSetupError(f"Cannot connect to --mao-database: {error}") from None
    with connection, connection.cursor() as sql:
        _truncate_tables(sql)
        api = f"{parse_server_url(url)}/api"
        mao = MaoProduct(api, os.path.abspath(client), *processes, model, temp_directory, seed, sql)
        mao.add_default_model("scripted", model.url)
        yield mao


def _truncate_tables(sql):
    sql.execute(
        "SELECT count(*) FROM session LEFT JOIN user ON user.id = user_id"
        " WHERE username IS NULL OR username NOT LIKE 'bench-%'"
    )
    if sql.fetchone()[0]:
        raise MaoSetupError("--mao-database contains sessions of non-benchmark users.")
    sql.execute("SET foreign_key_checks = 0")
    for table in "message", "message_file_change", "session", "session_todo", "session_compaction":
        sql.execute(f"TRUNCATE {table}")
    sql.execute("SET foreign_key_checks = 1")
    sql.execute("DELETE FROM llm_model WHERE api_key = 'bench'")


def _find_listener(url, default_port):
    """Return the process that listens on loopback `url`, for CPU and memory measurements."""
    address = urlsplit(url)
    if address.hostname not in ("127.0.0.1", "localhost", "::1"):
        raise MaoSetupError(f"Mao must be reached on loopback, not at {address.hostname}.")
    try:
        port = address.port or default_port
    except ValueError as error:
        raise MaoSetupError(f"{error}.") from None
    for connection in psutil.net_connections("tcp"):
        is_listening = connection.status == psutil.CONN_LISTEN
        if is_listening and connection.laddr.port == port and connection.pid:
            return psutil.Process(connection.pid)
    raise MaoSetupError(f"No process of this user listens on port {port}.")


def _build_session_row(session_id, user_id, agent_id, session):
    updated_at = session.updated_at.astimezone(TIME_ZONE)
    return {
        "id": session_id,
        "user_id": user_id,
        "agent_id": agent_id,
        "model_id": session.model_id,
        "title": session.title,
        "execution_mode": session.execution_mode,
        "workspace": session.workspace,
        "phase": "IDLE",
        "created_at": updated_at,
        "updated_at": updated_at,
    }


def _build_message_row(message_id, message):
    created_at = message.created_at.astimezone(TIME_ZONE)
    return {
        "id": message_id,
        "role": message.role,
        "content": message.content,
        "created_at": created_at,
    }


def _build_change_row(message_id, change):
    row = asdict(change)
    renamed = {"file_path": row.pop("path"), "change_type": row.pop("type")}
    return {"message_id": message_id} | renamed | row

from collections.abc import Callable
from copy import replace

import msgspec

from mao_protocol import objects
from mao_protocol.bodies import TodoPatch
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.db.engine import DB
from mao_server.db.statement import Statement, bind_parameter
from mao_server.sessions.locking import lock_session
from mao_server.sessions.tables import Todo

type Todos = list[objects.Todo]

_SELECT_TODOS = Statement(
    Todo.select(Todo.content, Todo.status, Todo.id)
    .where(Todo.session == bind_parameter("session"))
    .order_by(Todo.position)
)
_REPLACE_TODOS = Statement("""
    WITH deleted AS (DELETE FROM todo WHERE session = $session AND id <> ALL($ids))
    INSERT INTO todo (id, session, position, content, status)
    SELECT coalesce(nullif(id, 0), nextval('todo_id_seq')), $session, position, content, status
    FROM unnest($ids::bigint[], $contents::text[], $statuses::text[])
        WITH ORDINALITY AS input_row (id, content, status, position)
    ORDER BY position
    ON CONFLICT (id) DO UPDATE
        SET position = excluded.position, content = excluded.content, status = excluded.status
    RETURNING content, status, id
""")
# Every todo tool returns the whole list.
_TODO_RESULTS = """
    FROM message, LATERAL (SELECT content FROM body WHERE id = message.body OFFSET 0) body
    WHERE session = $session AND role = 'TOOL' AND substr(content, 1, 10) = '{"todos":['
"""
_SELECT_EARLIER_RESULT = Statement(f"""
    SELECT coalesce((
        SELECT content {_TODO_RESULTS} AND position <= $position ORDER BY position DESC LIMIT 1
    ), '{{"todos":[]}}')
    WHERE EXISTS (SELECT {_TODO_RESULTS} AND position > $position)
""")


async def find_earlier_todos(session_id: int, position: int) -> Todos | None:
    """Return the todos as of the message at `position`, or None if no later message has any."""
    result = await _SELECT_EARLIER_RESULT.fetch_value(session=session_id, position=position)
    try:
        items = msgspec.json.decode(result or "", type=dict[str, Todos])["todos"]
    except msgspec.DecodeError:  # an imported tool result is free-form
        return None
    return [objects.Todo(item.content, item.status) for item in items]


async def read_todos(session_id: int) -> Todos:
    return [objects.Todo(*row) for row in await _SELECT_TODOS.fetch_rows(session=session_id)]


async def update_todos(session_id: int, transform: Callable[[Todos], Todos]) -> Todos:
    """Apply `transform` to a locked session's todos. A todo with an unknown id gets a new id."""
    old_todos = await read_todos(session_id)
    known_ids = {todo.id for todo in old_todos}
    new_todos = transform(old_todos)
    rows = await _REPLACE_TODOS.fetch_rows(
        session=session_id,
        ids=[todo.id if todo.id in known_ids else 0 for todo in new_todos],
        contents=[todo.content for todo in new_todos],
        statuses=[todo.status for todo in new_todos],
    )
    return [objects.Todo(*row) for row in rows]


async def edit_todo(owner_id: int, session_id: int, todo_id: int, patch: TodoPatch | None) -> Todos:
    """Patch the todo `todo_id`, or delete it if `patch` is None."""

    def apply_patch(todo: objects.Todo, patch: TodoPatch) -> objects.Todo:
        if todo.id == todo_id:
            return objects.Todo(patch.content or todo.content, patch.status or todo.status, todo_id)
        is_superseded = patch.status == todo.status == "in_progress"
        return replace(todo, status="pending") if is_superseded else todo

    def edit_list(todos: Todos) -> Todos:
        if all(todo.id != todo_id for todo in todos):
            message = f"Session #{session_id} has no todo {todo_id}."
            raise ApiError(ErrorReason.TODO_NOT_FOUND, message)
        if patch is None:
            return [todo for todo in todos if todo.id != todo_id]
        return [apply_patch(todo, patch) for todo in todos]

    async with DB.transaction():
        await lock_session(owner_id, session_id)
        return await update_todos(session_id, edit_list)

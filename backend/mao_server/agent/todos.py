"""The todo tools. The model refers to a todo by 1-based index, since promotion changes its id."""

import asyncio
from typing import Any

from mao_protocol.limits import TODOS_PER_SESSION
from mao_protocol.objects import Todo
from mao_server.agent.runtime import AgentRuntime
from mao_server.agent.tool_schemas import TaskCreate, TaskDelete, TaskList, TaskUpdate

TodoArguments = TaskCreate | TaskUpdate | TaskDelete | TaskList


class InvalidToolCallError(Exception):
    """The message is returned to the model as the call's result."""


class TodoTools:
    """Runs one step's todo calls in order. Indexes refer to the list at the start of the step."""

    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime
        self._lock = asyncio.Lock()
        self._stored_ids: list[int] = []

    async def run_call(self, call: TodoArguments) -> dict[str, Any]:
        async with self._lock:
            todos = await self._runtime.update_todos(lambda todos: self._apply_call(todos, call))
        items = [
            {"id": index, "content": todo.content, "status": todo.status}
            for index, todo in enumerate(todos, 1)
        ]
        return {"todos": items}

    def _apply_call(self, stored_todos: list[Todo], call: TodoArguments) -> list[Todo]:
        self._stored_ids += [todo.id for todo in stored_todos if todo.id not in self._stored_ids]
        todos = [Todo(todo.content, todo.status, todo.id) for todo in stored_todos]
        match call:
            case TaskCreate():
                if len(todos) + len(call.items) > TODOS_PER_SESSION:
                    message = f"A list holds at most {TODOS_PER_SESSION} todos. Delete some first."
                    raise InvalidToolCallError(message)
                for new_todo in call.items:
                    todos.append(Todo(new_todo.content, new_todo.status))
                    _enforce_single_in_progress(todos, todos[-1])
            case TaskUpdate():
                for change in call.items:
                    todo = self._find_todo(todos, change.id)
                    todo.content = change.content or todo.content
                    todo.status = change.status or todo.status
                    _enforce_single_in_progress(todos, todo)
            case TaskDelete():
                ids_to_delete = {self._find_todo(todos, item.id).id for item in call.items}
                return [todo for todo in todos if todo.id not in ids_to_delete]
        return todos

    def _find_todo(self, todos: list[Todo], index: int) -> Todo:
        stored_id = dict(enumerate(self._stored_ids, 1)).get(index)
        for todo in todos:
            if todo.id == stored_id:
                return todo
        message = f"There is no todo {index}, so nothing was changed. task_list shows the ids."
        raise InvalidToolCallError(message)


def _enforce_single_in_progress(todos: list[Todo], updated_todo: Todo) -> None:
    for todo in todos:
        if todo is not updated_todo and todo.status == updated_todo.status == "in_progress":
            todo.status = "pending"

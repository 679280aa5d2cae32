"""Shared by the `/resume` tests, whose names begin with the decisions (D) and cases (E) covered."""

import pytest

from mao_agent.errors import CliError

for_both_servers = pytest.mark.parametrize("has_cursors", [True, False], ids=["ours", "mao"])
LIST_ROUTE = "GET", "/api/v1/sessions"


class FakePicker:
    def __init__(self, choice=None):
        self.choice, self.candidates = choice, None

    async def __call__(self, candidates):
        self.candidates = candidates
        return self.choice

    @property
    def row_ids(self):
        return [row.id for row in self.candidates.rows]


def get_state(client):
    attached = client.chat.foreground
    todos = [todo.content for todo in attached.view.todos]
    return (
        client.session_id,
        attached.model_name,
        todos,
        attached.view.context_tokens,
        attached.last_reply,
    )


def get_frame_session_ids(journal, frame_type):
    return [frame["sessionId"] for frame in journal.sent(frame_type)]


async def get_error_text(awaitable):
    with pytest.raises(CliError) as raised:
        await awaitable
    return str(raised.value)


FIRST_STATE = 1, "alpha", ["todo of one"], 111, "reply of one"
SECOND_STATE = 2, "beta", ["todo of two"], 222, "reply of two"

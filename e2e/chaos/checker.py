"""Compares the database with the expected state, and tests that comparison on corrupted data."""

from collections import Counter

_VIOLATION_QUERIES = {
    "orphan: a live child of a deleted session": """
        SELECT child.id FROM session child JOIN session parent ON parent.id = child.parent
        WHERE child.deleted_at IS NULL AND parent.deleted_at IS NOT NULL""",
    "orphan: a message without its session or body": """
        SELECT message.id FROM message
        LEFT JOIN session ON session.id = message.session LEFT JOIN body ON body.id = message.body
        WHERE session.id IS NULL OR body.id IS NULL""",
    "orphan: a tool call without its result": """
        SELECT message.id FROM message JOIN body ON body.id = message.body
        LEFT JOIN message next
            ON next.session = message.session AND next.position = message.position + 1
        WHERE body.tool_calls IS NOT NULL AND next.role IS DISTINCT FROM 'TOOL'""",
    "gap: a history that is not numbered 1 to its length": """
        SELECT session.id FROM session LEFT JOIN message ON message.session = session.id
        WHERE deleted_at IS NULL GROUP BY session.id
        HAVING message_count <> count(position) OR message_count <> coalesce(max(position), 0)""",
    "stuck: a busy session": """
        SELECT id FROM session WHERE phase NOT IN ('IDLE', 'COMPLETED', 'FAILED', 'CANCELLED')""",
    "stuck: a live run": "SELECT id FROM run WHERE ended_at IS NULL",
}
_MESSAGES_QUERY = """
    SELECT session, role, content, metadata IS NULL AS is_complete FROM message
    JOIN body ON body.id = message.body JOIN session ON session.id = message.session
    WHERE deleted_at IS NULL
"""


async def find_violations(database, expected):
    errors = [
        f"{error} (id {row[0]})"
        for error, sql in _VIOLATION_QUERIES.items()
        for row in await database.fetch(sql)
    ]
    stored = Counter(map(tuple, await database.fetch(_MESSAGES_QUERY)))
    for content, session_id in expected.acknowledged_messages.items():
        if (count := stored[expected.resolve_session_id(session_id), "USER", content, True]) != 1:
            kind = "repeated" if count else "lost"
            errors.append(f"{kind}: {content.split()[0]} is in #{session_id} {count} times")
    for session_id, answer in expected.completed_answers:
        if stored[expected.resolve_session_id(session_id), "ASSISTANT", answer, True] != 1:
            errors.append(f"differs: #{session_id} does not contain the answer {answer!r} once")
    contents = {content for _, _, content, _ in stored}
    errors += [
        f"refused but stored: {text}" for text in expected.rejected_messages if text in contents
    ]
    live_ids = {
        row[0] for row in await database.fetch("SELECT id FROM session WHERE deleted_at IS NULL")
    }
    reported_ids = {expected.resolve_session_id(session_id) for session_id in expected.created_ids}
    errors += [f"lost: session #{session_id}" for session_id in reported_ids - live_ids]
    errors += [
        f"unknown: session #{session_id} was not reported to a client"
        for session_id in live_ids - reported_ids
    ]
    return errors


async def find_undetected_corruption(database, expected):
    """Apply and roll back each corruption; return an error for each that goes undetected."""
    content, session_id = next(iter(expected.acknowledged_messages.items()))
    message = expected.resolve_session_id(session_id), content
    message_filter = "session = $1 AND body IN (SELECT id FROM body WHERE content = $2)"
    corruptions = {
        "lost": (f"DELETE FROM message WHERE {message_filter}", *message),
        "repeated": (
            "INSERT INTO message (session, position, role, body) "
            f"SELECT session, -1, role, body FROM message WHERE {message_filter}",
            *message,
        ),
        "differs": (
            "UPDATE body SET content = 'x' WHERE content = $1",
            expected.completed_answers[0][1],
        ),
        "orphan": ("UPDATE session SET deleted_at = now() WHERE parent IS NULL",),
        "stuck": ("UPDATE session SET phase = 'RUNNING' WHERE id = $1", message[0]),
    }
    undetected = []
    for kind, statement in corruptions.items():
        await database.execute("BEGIN")
        await database.execute(*statement)
        if not any(error.startswith(kind) for error in await find_violations(database, expected)):
            undetected.append(f"checker: did not detect the injected corruption {kind!r}")
        await database.execute("ROLLBACK")
    return undetected

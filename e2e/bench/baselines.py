"""Lower bounds for the Floor column: raw SQL through asyncpg, or interpreter startup."""

import subprocess
import sys
import time
from itertools import cycle

from e2e.bench.local_product import LocalProduct
from e2e.bench.measure import collect_samples, get_elapsed_ms, sample_duration

_SELECT = """SELECT id, title, status, summary, agent, model, execution_mode, workspace,
    permission_level, phase, unread, elapsed_ms, created_at, updated_at FROM session"""
_IS_ACTIVE = "owner = $1 AND status = 'ACTIVE' AND deleted_at IS NULL AND parent IS NULL"
_ORDER_BY = "ORDER BY updated_at DESC, id DESC"

SESSION = f"{_SELECT} WHERE id = $1"
LIST = f"{_SELECT} WHERE {_IS_ACTIVE} {_ORDER_BY}"
PICKER = f"{_SELECT} WHERE {_IS_ACTIVE} AND execution_mode = 'CLOUD' {_ORDER_BY} LIMIT 20"
MESSAGE_SEARCH = """SELECT count(*) FROM body
    WHERE ARRAY[owner] @> ARRAY[$1::bigint] AND tool_call_id IS NULL AND content <> ''
        AND fold_without_cjk(content) LIKE '%' || $2 || '%'"""
ROUNDS = """SELECT role, content, file_changes FROM message JOIN body ON body.id = message.body
    WHERE session = $1 ORDER BY position DESC LIMIT 6"""
COPY = """WITH copy AS (
        INSERT INTO session (owner, title, agent, message_count)
        SELECT owner, title, agent, message_count FROM session WHERE id = $1 RETURNING id)
    INSERT INTO message (session, position, role, body, created_at)
    SELECT (SELECT id FROM copy), position, role, body, created_at
    FROM message WHERE session = $1"""
ACCEPT = """WITH inserted AS (INSERT INTO body (owner, content) VALUES (0, 'go') RETURNING id)
    UPDATE session SET updated_at = now() WHERE id = $1"""


async def measure_query(product, sql, row_id, keywords=None):
    if not isinstance(product, LocalProduct):
        return None
    arguments = cycle([(row_id, keyword) for keyword in keywords] if keywords else [(row_id,)])

    async def take_sample():
        start_time = time.perf_counter()
        await product.sql.fetch(sql, *next(arguments))
        return get_elapsed_ms(start_time)

    return await collect_samples(take_sample)


async def measure_interpreter(product):
    if not isinstance(product, LocalProduct):
        return None
    return await sample_duration(lambda: subprocess.run([sys.executable, "-c", "pass"], check=True))

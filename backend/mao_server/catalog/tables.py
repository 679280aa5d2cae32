from piccolo.columns import Boolean, Integer, Text
from piccolo.constraints import Unique
from piccolo.table import Table

from mao_server.db import columns
from mao_server.db.engine import DB


class Agent(Table, db=DB):
    id = columns.define_primary_key()
    name = Text(unique=True)
    description = columns.define_nullable_text()
    system_prompt = Text()
    is_default = Boolean()


class Model(Table, db=DB):
    id = columns.define_primary_key()
    name = Text()
    base_url = Text()
    vendor_id = Text()
    api_key_env = columns.define_nullable_text()  # a variable name; the key is never stored
    provider = Text(default="openai-compatible")
    reasoning_effort = columns.define_nullable_text()
    context_window = Integer()
    is_window_default = Boolean()  # `context_window` was not given: it is looked up, or a fallback
    supports_vision = Boolean()
    is_default = Boolean()
    removed = Boolean()  # soft delete, because sessions reference the row
    personal = Boolean()  # configured by a client of the personal server

    model_name = Unique([name, personal])

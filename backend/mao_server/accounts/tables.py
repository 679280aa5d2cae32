from piccolo.columns import Boolean, Bytea, Text, Timestamptz
from piccolo.table import Table

from mao_server.db import columns
from mao_server.db.engine import DB


class Account(Table, db=DB):
    id = columns.define_primary_key()
    username = Text(unique=True)
    password_hash = columns.define_nullable_text()  # null: token authentication only
    disabled = Boolean()
    created_at = Timestamptz()


class Login(Table, db=DB):
    """One login and all tokens issued for it. Deleting the row revokes them."""

    id = columns.define_primary_key()
    account = columns.define_foreign_key(Account, index=True)
    created_at = Timestamptz()


class Token(Table, db=DB):
    id = columns.define_primary_key()
    login = columns.define_foreign_key(Login, index=True)
    digest = Bytea(unique=True)
    is_refresh = Boolean()
    expires_at = columns.define_nullable_timestamp()


class LoginAttempt(Table, db=DB):
    id = columns.define_primary_key()
    username = Text(index=True)
    address = Text(index=True)
    created_at = Timestamptz()

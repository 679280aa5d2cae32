"""Argon2 hashing in a dedicated thread pool: each hash is CPU-bound and allocates 64 MB."""

import asyncio
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import argon2

_EXECUTOR = ThreadPoolExecutor(max_workers=2, thread_name_prefix="argon2")


async def hash_password(password: str) -> str:
    secret = _normalize_password(password)
    return await asyncio.wrap_future(_EXECUTOR.submit(argon2.PasswordHasher().hash, secret))


async def verify_password(password: str, password_hash: str | None) -> bool:
    if password_hash is None:
        await hash_password(password)  # equalize the timing of unknown users and wrong passwords
        return False
    secret, hasher = _normalize_password(password), argon2.PasswordHasher()
    with suppress(argon2.exceptions.VerifyMismatchError):
        return await asyncio.wrap_future(_EXECUTOR.submit(hasher.verify, password_hash, secret))
    return False


def _normalize_password(password: str) -> str:
    """Apply NFC, because input methods emit accents either composed or decomposed."""
    return unicodedata.normalize("NFC", password)

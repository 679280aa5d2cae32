"""Keeps model keys and tokens from the commands that an agent runs."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import count, takewhile
lazy import ctypes

_SETTING_PREFIXES = ("MAO_", "OPENAI_")
_SECRET_SUFFIXES = ("_TOKEN", "_KEY", "_SECRET", "_PASSWORD", "DATABASE_URL")
_key_variables: set[str] = set()  # named by the user's settings


def build_public_environment() -> dict[str, str]:
    """Return `os.environ` without our settings, API keys, and variables that contain a secret."""
    environment = dict(os.environ)
    excluded = {
        name
        for name in environment
        if name.startswith(_SETTING_PREFIXES) or name.endswith("_API_KEY") or name in _key_variables
    }
    secrets = {environment[name] for name in filter(_is_secret_name, excluded)}
    return {
        name: value
        for name, value in environment.items()
        # A short key is a placeholder for a local model, and may occur in unrelated values.
        if name not in excluded
        and not any(len(s) > 8 and (s == value or (len(s) > 15 and s in value)) for s in secrets)
    }


def _is_secret_name(name: str) -> bool:
    return name.endswith(_SECRET_SUFFIXES) or name in _key_variables


def mask_secrets(key_variables: Iterable[str] = (), argument_secret: str | None = None) -> None:
    """Overwrite secrets where `/proc/PID/environ`, `/proc/PID/cmdline` and `ps` read them.

    `os.environ` keeps its values. A child process inherits only the public ones by default.
    """
    _key_variables.update(key_variables)
    public = build_public_environment()
    names = {
        name
        for name in os.environ
        if _is_secret_name(name) or not (name in public or name.startswith("MAO_"))
    }
    if not (names or argument_secret):
        return
    libc = ctypes.CDLL(None)
    pointers = ctypes.POINTER(ctypes.c_void_p).in_dll(libc, "environ")
    for address in takewhile(bool, map(pointers.__getitem__, count())):
        name, _separator, value = ctypes.string_at(address).partition(b"=")
        if os.fsdecode(name) in names:
            ctypes.memset(address + len(name) + 1, ord("*"), len(value))
    for masked_name in names:
        if masked_name in public:
            os.putenv(masked_name, public[masked_name])
        else:
            os.unsetenv(masked_name)
    if argument_secret:
        with suppress(ValueError):  # the symbol exists only on Linux
            first_argument = ctypes.c_void_p.in_dll(libc, "program_invocation_name").value
            _mask_arguments(first_argument or 0, os.fsencode(argument_secret))


def _mask_arguments(address: int, secret: bytes) -> None:
    """`address` is that of `argv[0]`, which the other arguments follow."""
    for _argument in sys.orig_argv:
        argument = ctypes.string_at(address)
        if argument.endswith(secret):
            ctypes.memset(address + len(argument) - len(secret), ord("*"), len(secret))
        address += len(argument) + 1

"""Runs `mao-agent`'s command line in this process, to avoid an interpreter start per test."""

import io
import json
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from mao_agent.__main__ import run_command_line


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]


def run_mao_agent(*arguments, stdin_bytes=b""):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with tempfile.TemporaryFile("w+") as stdin:
        stdin.buffer.write(stdin_bytes)
        stdin.seek(0)
        argv = ["mao-agent", *map(str, arguments)]
        with (
            mock.patch.multiple(sys, argv=argv, stdin=stdin),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            code = run_command_line()
    return CommandResult(code, *(stream.buffer.getvalue().decode() for stream in (out, err)))

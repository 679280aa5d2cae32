"""A `pexpect.spawn` that is safe in a multithreaded process.

pexpect calls `forkpty()` and runs Python code in the child, which can deadlock on a lock that
another thread held at the fork. Here `posix_spawn` starts a new interpreter instead, which acquires
the controlling terminal and then execs the command under the same pid.
"""

import os
import sys
import termios
from typing import Any

import pexpect
from ptyprocess import PtyProcess

_EXEC_PIPE_FD = 3
_LAUNCHER = f"""
import os, sys
os.login_tty(0)
os.set_inheritable({_EXEC_PIPE_FD}, False)
os.chdir(sys.argv[1])
os.execv(sys.argv[2], sys.argv[2:])
"""


class ThreadSafeSpawn(pexpect.spawn):  # type: ignore[type-arg]
    def _spawnpty(self, args: list[str], **options: Any) -> Any:
        env, cwd, dimensions = options["env"], options["cwd"], options["dimensions"]
        master_fd, slave_fd = os.openpty()
        read_fd, write_fd = os.pipe()
        with open(read_fd, "rb") as exec_pipe:
            try:
                termios.tcsetwinsize(slave_fd, dimensions)
                argv = [sys.executable, "-I", "-S", "-c", _LAUNCHER, cwd, *args]
                file_actions = [
                    (os.POSIX_SPAWN_DUP2, slave_fd, 0),
                    (os.POSIX_SPAWN_DUP2, write_fd, _EXEC_PIPE_FD),
                ]
                pid = os.posix_spawn(sys.executable, argv, env, file_actions=file_actions)
            finally:
                os.close(slave_fd)
                os.close(write_fd)
            exec_pipe.read()  # EOF marks the exec, so recorded times exclude the launcher
        return PtyProcess(pid, master_fd)

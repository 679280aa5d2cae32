"""The worker process: runs pickled jobs from standard input until EOF."""

import pickle
import resource
import signal
import struct
import sys
import time

JOB_TIMEOUT_SECONDS = 30
FRAME_HEADER = struct.Struct("!Q")


def encode_frame(value: object) -> bytes:
    data = pickle.dumps(value)
    return FRAME_HEADER.pack(len(data)) + data


def _limit_cpu_time() -> None:
    """Terminate a runaway job even if the client, which enforces the timeout, was killed."""
    hard_limit = resource.getrlimit(resource.RLIMIT_CPU)[1]
    if hard_limit == resource.RLIM_INFINITY:
        soft_limit = int(time.process_time()) + 2 * JOB_TIMEOUT_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (soft_limit, hard_limit))


def _serve_jobs() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while header := sys.stdin.buffer.read(FRAME_HEADER.size):
        job, arguments = pickle.loads(sys.stdin.buffer.read(*FRAME_HEADER.unpack(header)))
        _limit_cpu_time()
        try:
            outcome = job(*arguments)
        except Exception as error:
            outcome = error
        sys.stdout.buffer.write(encode_frame(outcome))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve_jobs()

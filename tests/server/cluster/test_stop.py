import os
import signal

import pytest

from mao_server import cluster
from mao_server.errors import CommandError
from tests.support.server import run_cluster


def test_stop_of_frozen_cluster_reports_pid_and_next_step(tmp_path):
    with run_cluster(tmp_path):
        pid = int((tmp_path / "postgres/postmaster.pid").read_text().split()[0])
        os.kill(pid, signal.SIGSTOP)
        try:
            with pytest.raises(CommandError, match=f"kill -CONT {pid}"):
                cluster.stop_cluster(tmp_path, timeout=0.1)
        finally:
            os.kill(pid, signal.SIGCONT)

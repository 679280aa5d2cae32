"""The private PostgreSQL cluster in a data directory, reachable only through a Unix socket."""

from mao_server.cluster.lifecycle import PERSONAL_OPTIONS as PERSONAL_OPTIONS
from mao_server.cluster.lifecycle import ensure_cluster as ensure_cluster
from mao_server.cluster.lifecycle import is_running as is_running
from mao_server.cluster.lifecycle import stop_cluster as stop_cluster

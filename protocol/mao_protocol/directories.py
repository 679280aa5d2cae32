"""Per-user directories. Same result as platformdirs, whose import would add 10 ms to a command."""

import os
import sys
from pathlib import Path


def get_user_directory(variable: str, linux_default: str) -> Path:
    default = "~/Library/Application Support" if sys.platform == "darwin" else linux_default
    base = os.environ.get(variable, "")
    return Path(base if os.path.isabs(base) else default, "mao-sessions").expanduser()

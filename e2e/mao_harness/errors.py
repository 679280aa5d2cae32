"""Setup errors. This module imports nothing from the `harness` extra."""

from importlib.util import find_spec

_EXTRA_MODULES = "pexpect", "psutil", "ptyprocess", "pyte", "pytest"


class HarnessError(Exception):
    """An invalid option, environment or server. The message has the cause and the next step."""


def check_extra_installed() -> None:
    if missing_names := [name for name in _EXTRA_MODULES if not find_spec(name)]:
        raise HarnessError(
            f"The extra `harness` is not installed (missing: {', '.join(missing_names)}). "
            "Install the package again as 'mao-sessions[harness]'."
        )

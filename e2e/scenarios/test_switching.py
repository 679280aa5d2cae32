"""The smoke scenarios, each against every target."""

from mao_harness.smoke.scenarios import *  # noqa: F403

"""The steps of this directory's scenarios, which ship with the harness."""

from mao_harness.steps import *  # noqa: F403

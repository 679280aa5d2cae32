"""Builds messages and replies for the scripted model."""

import json
import uuid

from mao_harness.local_server import ScriptedModel as ScriptedModel
from mao_harness.local_server import run_scripted_model as run_scripted_model

IMAGE_URL = "data:image/png;base64,AAAA"


def embed_replies(text, *replies):
    """Return `text` plus an `@mock` line that scripts `replies`, one per model call."""
    return f"{text}\n@mock {json.dumps(replies)}"


def build_tool_call(name, **arguments):
    return {"name": name, "arguments": arguments}


def generate_marker(prefix="mark"):
    """Return `prefix` with a random suffix, for use as a gate name or message marker."""
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def build_counted_text(count):
    """Return the text that the model generates for a reply with `count` words."""
    return "".join(f"w{number} " for number in range(count))

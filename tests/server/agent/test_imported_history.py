"""Every provider accepts the history that the importers produce."""

import json
import re

import pytest

from mao_agent.importers.discovery import identify_sources
from mao_agent.importers.messages import MessageAssembler
from mao_protocol.providers import PROVIDER_DEFAULTS
from tests.support import agent_files
from tests.support.model import embed_replies, generate_marker

HISTORY_TEXTS = {
    "claude-code": "\n".join(map(json.dumps, agent_files.build_claude_records())),
    "codex": "\n".join(map(json.dumps, agent_files.build_codex_records())),
    "pi": "\n".join(map(json.dumps, agent_files.build_pi_records())),
    "opencode-1": json.dumps(agent_files.build_opencode_export(1)),
    "opencode-2": json.dumps(agent_files.build_opencode_export(2)),
}
LONG_CALL_ID = "call_1|fc_" + "0" * 60  # as pi stores one of the Responses API


@pytest.mark.parametrize("provider_name", PROVIDER_DEFAULTS)
@pytest.mark.parametrize("tool", HISTORY_TEXTS)
async def test_imported_history_is_accepted_at_the_first_attempt(
    conversation, model, tmp_path, tool, provider_name
):
    text = re.sub(r'(?<!command": )"one"', f'"{LONG_CALL_ID}"', HISTORY_TEXTS[tool])
    (path := tmp_path / "history").write_text(text)
    [source] = identify_sources(path)
    entries = source.read_transcript().iter_entries()
    conversation.store_messages(*MessageAssembler().iter_messages(entries))
    conversation.configure(provider=provider_name)
    question = embed_replies(marker := generate_marker(), {"text": "ok"})
    assert await conversation.send_message(question) == "ok"
    [request] = map(json.dumps, model.get_requests(marker))
    assert "AAAA" in request
    assert LONG_CALL_ID not in request
    assert ('"hm"' in request) == (provider_name == "openai-compatible")  # unsigned reasoning

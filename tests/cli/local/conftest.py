import asyncio
import json
import uuid

import pytest

from mao_agent.errors import create_size_error
from mao_agent.local.approval import Decision
from mao_agent.local.executor import ToolExecutor
from mao_agent.local.policy import Policy, parse_rule
from mao_protocol.commands import ToolApproval, ToolError
from mao_protocol.events import ToolExecute
from mao_protocol.limits import MIB
from mao_protocol.tools import LOCAL_TOOL_TYPES


class ToolHarness:
    """An executor with a fake connection and a scripted approval callback."""

    def __init__(self, root, level="READ_WRITE", yolo=False, rules=(), decision=Decision.YES):
        self.decision, self.approvals, self.sent_commands = decision, [], []
        self._command_sent = asyncio.Event()
        policy = Policy(level, yolo, tuple(map(parse_rule, rules)))
        self.executor = ToolExecutor(
            root, policy, self._request_approval, self._record_command, self._check_size
        )

    async def _request_approval(self, approval):
        self.approvals.append(approval)
        return await self.decision(approval) if callable(self.decision) else self.decision

    def _check_size(self, command):
        if len(command.encode()) > MIB:  # the limit of Mao's server
            raise create_size_error(MIB)

    def _record_command(self, command):
        self.sent_commands.append(command)
        self._command_sent.set()

    def submit_call(self, tool, arguments, session_id=1, request_id=None, **fields):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        request = ToolExecute(request_id or uuid.uuid4().hex, tool, text, **fields)
        self.executor.submit_request(session_id, request)
        return request.request_id

    async def wait_for_result(self, request_id, reply_count=1):
        def get_replies():
            matching = [reply for reply in self.sent_commands if reply.request_id == request_id]
            return [reply for reply in matching if not isinstance(reply, ToolApproval)]

        while len(get_replies()) < reply_count:
            self._command_sent.clear()
            await self._command_sent.wait()
        reply = get_replies()[reply_count - 1]
        assert len(reply.encode().encode()) < 900 * 1024
        return (
            {"tool_error": reply.error}
            if isinstance(reply, ToolError)
            else json.loads(reply.result)
        )

    async def run_tool(self, tool, session_id=1, /, **arguments):
        return await self.wait_for_result(self.submit_call(tool, arguments, session_id))

    @staticmethod
    def select_arguments(tool, **arguments):
        """Return those of `arguments` that `tool` has."""
        names = LOCAL_TOOL_TYPES[tool].__struct_encode_fields__
        return {name: value for name, value in arguments.items() if name in names}


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "ws").mkdir()
    return (tmp_path / "ws").resolve()


@pytest.fixture
async def create_harness(workspace):
    harnesses = []

    def create_harness(**options):
        harnesses.append(ToolHarness(workspace, **options))
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        await harness.executor.close()


@pytest.fixture
async def harness(create_harness):
    return create_harness()

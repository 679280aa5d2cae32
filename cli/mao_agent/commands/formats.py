"""The output formats of print mode: `text`, `json` or `stream-json`."""

import re
import sys
import time

import msgspec

from mao_agent.config.options import Options
from mao_agent.output.sanitize import strip_controls
from mao_protocol import transcript
from mao_protocol.events import MessageEnd
from mao_protocol.run import RunState
from mao_protocol.step import ToolCallState

# Valid in JSON, but terminals interpret DEL and C1, and line readers split at U+2028 and U+2029.
_UNSAFE_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029]")


def print_json(value: object, indent: int = -1) -> None:
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    _write_line(_UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def _write_line(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


class OutputWriter:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._started_at = time.monotonic()
        self._text_chunks: list[str] = []
        self._is_start_written = self._has_reconnected = False

    def write_item(self, item: transcript.TranscriptItem) -> None:
        match item:
            case transcript.AnswerText(text):
                self._text_chunks.append(text)
                if self._options.stream_partial_output:
                    self._flush_text()
            case transcript.StepRestarted():
                self._text_chunks.clear()
                if self._options.stream_partial_output:
                    self.write_event(type="system", subtype="text_discarded")
            case transcript.StepEnded():
                self._flush_text()
            case transcript.ToolCallStarted(call):
                self._flush_text()
                self._write_call(call, "start", arguments=call.arguments)
            case transcript.ToolCallEnded(call):
                self._write_call(call, "result", result=call.result and call.result.result)

    def write_start(self, session_id: int, run_id: str) -> None:
        if not self._is_start_written:
            self._is_start_written = True
            ids = {"sessionId": session_id, "executionId": run_id}
            self.write_event(type="system", subtype="session_started", **ids)

    def write_reconnect(self) -> None:
        self._has_reconnected = True
        self.write_event(type="system", subtype="reconnected")

    def write_result(self, session_id: int, status: str, run: RunState | None) -> None:
        answer = run.answer_text if run else ""
        if self._options.output_format == "text":
            if answer:
                text = strip_controls(answer) if sys.stdout.isatty() else answer
                _write_line(text.removesuffix("\n"))
            return
        usage = (run and run.usage) or MessageEnd()
        result = {
            "type": "result",
            "sessionId": session_id,
            "executionId": run.id if run else "",
            "status": status,
            "result": answer,
            "usage": {
                "promptTokens": usage.prompt_tokens,
                "completionTokens": usage.completion_tokens,
                "totalTokens": usage.total_tokens,
                "costUsd": run.total_usage.cost_usd if run and run.total_usage else None,
            },
            "toolCalls": [self._summarize_call(call) for call in (run.tool_calls if run else [])],
            "fileChanges": [
                {"path": c.path, "type": c.type}
                | {"linesAdded": c.lines_added, "linesDeleted": c.lines_deleted}
                for c in (run.file_changes if run else [])
            ],
            "durationMs": round((time.monotonic() - self._started_at) * 1000),
        }
        print_json(result | ({"reconnected": True} if self._has_reconnected else {}))

    def _summarize_call(self, call: ToolCallState) -> dict[str, str]:
        status = call.result.status if call.result else "RUNNING"
        summary = {"toolCallId": call.id, "toolName": call.name, "status": status}
        if self._options.include_tool_io:
            summary["arguments"] = call.arguments
            summary |= {"result": call.result.result} if call.result else {}
        return summary

    def _write_call(self, call: ToolCallState, status: str, **io: object) -> None:
        fields = {"tool_call_id": call.id, "tool_name": call.name}
        io = io if self._options.include_tool_io else {}
        self.write_event(type="tool_call", status=status, **fields, **io)

    def _flush_text(self) -> None:
        if text := "".join(self._text_chunks):
            content = [{"type": "text", "text": text}]
            self.write_event(type="assistant", message={"content": content})
        self._text_chunks.clear()

    def write_event(self, **fields: object) -> None:
        if self._options.output_format == "stream-json":
            print_json(fields)

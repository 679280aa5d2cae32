"""Questions and approvals as plain lines, for print mode on a terminal."""

import asyncio
import os
import sys
import termios
import tty
import unicodedata
from contextlib import suppress

from mao_agent.output.confirm import TYPING_PAUSE_SECONDS, is_yes
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls, sanitize_line
from mao_protocol.commands import Answer
from mao_protocol.events import Question
from mao_protocol.wire import sanitize_text
lazy from mao_agent.local.approval import Approval, ApprovalAnswer, Decision, Denial
lazy from mao_agent.session.decisions import list_decisions, parse_instruction

_MAX_LINE_BYTES = 65536


class LinePrompts:
    async def ask_questions(self, _session_id: int, questions: list[Question]) -> list[Answer]:
        return [await _ask_question(question) for question in questions]

    async def request_confirmation(self, question: str, detail: str) -> bool:
        return sys.stdin.isatty() and is_yes(await _read_line(f"{detail}\n{question} [y/N] "))

    async def request_approval(self, approval: Approval) -> ApprovalAnswer:
        fields = (approval.reason, approval.directory, approval.subject, approval.diff)
        details = "".join(f"{escape_controls(str(field))}\n" for field in fields if field)
        question = _("Approve {tool}?", tool=sanitize_line(approval.tool))
        decisions = list_decisions(approval)
        reply = await _read_line(f"{details}{question} [{'/'.join(decisions).replace('n', 'N')}] ")
        letter = "y" if is_yes(reply) else unicodedata.normalize("NFKC", reply).lower()
        if letter in (*decisions, "", "no"):
            return decisions.get(letter, Decision.NO)
        return Denial(parse_instruction(reply) or reply)


async def _ask_question(question: Question) -> Answer:
    """Accept option numbers, or else free text."""
    labels = {str(number): option.label for number, option in enumerate(question.options, 1)}
    rows = "".join(f"  {number}. {sanitize_line(label)}\n" for number, label in labels.items())
    reply = await _read_line(f"{sanitize_line(question.question)}\n{rows}> ")
    numbers = unicodedata.normalize("NFKC", reply).replace(",", " ").split()
    if numbers and labels.keys() >= set(numbers) and (question.multi_select or len(numbers) == 1):
        return Answer(question.question, [labels[number] for number in numbers])
    return Answer(question.question, [], reply or None)


async def _read_line(prompt: str) -> str:
    await _discard_typeahead()
    print(prompt, end="", file=sys.stderr, flush=True)
    await _wait_for_input()
    # Unbuffered, so that a later prompt cannot be answered by the following lines.
    return sanitize_text(
        os.read(sys.stdin.fileno(), _MAX_LINE_BYTES).decode(errors="replace")
    ).strip()


async def _discard_typeahead() -> None:
    """Wait for an idle keyboard, so that the end of "okay" cannot answer the prompt."""
    modes = tty.setcbreak(sys.stdin)
    try:
        with suppress(TimeoutError):
            while True:
                await asyncio.wait_for(_wait_for_input(), TYPING_PAUSE_SECONDS)
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, modes)


async def _wait_for_input() -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sys.stdin)

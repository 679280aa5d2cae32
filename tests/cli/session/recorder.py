"""A `ChatClient` whose user interface records its updates."""

import asyncio
from contextlib import asynccontextmanager

from mao_agent.client.rest import RestClient
from mao_agent.client.websocket import WebSocketClient
from mao_agent.config.options import Options
from mao_agent.local.approval import Decision
from mao_agent.session.chat import ChatClient
from mao_agent.session.last_session import get_current_project, read_last_session_id
from mao_agent.session.updates import MessagesReturned, StatusChanged
from mao_protocol.commands import Answer
from mao_protocol.transcript import AnswerText, RunEnded

TIMEOUT = 60


class RecordingClient:
    def __init__(self, url, token="token", **options):
        self.updates, self.session_ids = [], []  # parallel lists
        self.question_session_ids, self.approvals, self.confirmations = [], [], []
        self.is_approving = True
        self._updated = asyncio.Event()
        self.chat = ChatClient(Options(base_url=url, token=token, **options), self)
        self.rest: RestClient = self.chat.transport.rest
        self.socket: WebSocketClient = self.chat.transport.socket

    def show_update(self, session_id, update):
        if not isinstance(update, StatusChanged):
            self.updates.append(update)
            self.session_ids.append(session_id)
        self._updated.set()

    async def ask_questions(self, session_id, questions):
        self.question_session_ids.append(session_id)
        return [Answer(question.question, [question.options[-1].label]) for question in questions]

    async def request_approval(self, approval):
        self.approvals.append(approval)
        return Decision.YES if self.is_approving else Decision.NO

    async def request_confirmation(self, question, detail):
        self.confirmations.append(question)
        return self.is_approving

    @property
    def session_id(self):
        return self.chat.foreground.id

    @property
    def answer_text(self):
        return "".join(self.get_texts(AnswerText))

    @property
    def returned_texts(self):
        returns = self.get_updates(MessagesReturned)
        return [message.text for update in returns for message in update.messages]

    @property
    def send_errors(self):
        return [str(update.error) for update in self.get_updates(MessagesReturned) if update.error]

    @property
    def last_session_id(self):
        project = get_current_project(self.chat.transport.options)
        return read_last_session_id(self.rest.server, project)

    @property
    def connection_count(self):
        return self.socket.generation

    @property
    def is_online(self):
        return self.socket.is_online

    def get_updates(self, update_type):
        return [update for update in self.updates if isinstance(update, update_type)]

    def get_texts(self, update_type):
        return [update.text for update in self.get_updates(update_type)]

    def get_session_ids(self, update_type):
        pairs = zip(self.session_ids, self.updates, strict=True)
        return [session_id for session_id, update in pairs if isinstance(update, update_type)]

    def clear_updates(self, before=None):
        """Discard all recorded updates, or only those that precede the update `before`."""
        end = self.updates.index(before) if before else None
        del self.updates[:end], self.session_ids[:end]

    def send_message(self, text, images=()):
        self.chat.sender.send_message(text, images)

    async def switch_session(self, session_id):
        async with self.chat.operations.reserve_slot():
            await self.chat.switcher.switch_session(session_id)

    async def connect_socket(self):
        await self.socket.wait_until_online()

    async def wait_until(self, predicate):
        try:
            async with asyncio.timeout(TIMEOUT):
                while not predicate():
                    self._updated.clear()
                    await self._updated.wait()
        except TimeoutError:
            raise AssertionError(f"predicate false after {TIMEOUT} s: {self.updates}") from None

    async def wait_for_run(self, run_number=1):
        """Return the `run_number`th recorded run once it has ended."""
        await self.wait_until(lambda: len(self.get_updates(RunEnded)) >= run_number)
        return self.get_updates(RunEnded)[run_number - 1].run

    async def run_turn(self, text):
        run_number = len(self.get_updates(RunEnded)) + 1
        self.send_message(text)
        return await self.wait_for_run(run_number)


@asynccontextmanager
async def open_client(url, token="token", **options):
    client = RecordingClient(url, token, **options)
    try:
        await client.chat.start_session()
        yield client
    finally:
        await client.chat.close()

"""Deterministic English and Chinese sessions, identical for both products."""

import json
import random
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import accumulate

from faker.providers.lorem import en_US, zh_CN
from faker.providers.person import en_US as people

from mao_protocol.objects import FileChange, Message, Session, SessionExport, Todo

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


class Language:
    """A vocabulary with Zipf-distributed word frequencies, most frequent first."""

    def __init__(self, words, separator, rng):
        self.words = sorted(set(words))
        rng.shuffle(self.words)
        self.separator = separator
        self.weights = list(accumulate(1 / (rank + 10) for rank in range(len(self.words))))

    def generate_text(self, rng, word_count):
        return self.separator.join(rng.choices(self.words, cum_weights=self.weights, k=word_count))


@cache
def build_languages(seed):
    rng = random.Random(seed)
    names = [*people.Provider.last_names, *people.Provider.first_names]
    english = [word.lower() for word in (*en_US.Provider.word_list, *names)]
    # Faker has few Chinese words, so generate more from the level-1 characters of GB2312.
    characters = [bytes([a, b]).decode("gb2312") for a in range(176, 215) for b in range(161, 255)]
    synthetic_words = ["".join(rng.sample(characters, 2)) for _ in range(4000)]
    chinese = [*zh_CN.Provider.word_list, *synthetic_words]
    return Language(english, " ", rng), Language(chinese, "", rng)


def generate_account(seed, session_count, message_count=4):
    """Return `session_count` export documents; half are Chinese and a third are LOCAL."""
    return _generate_documents(seed, session_count, message_count)


@cache  # on `generate_account`, a call that omits the default would be another key
def _generate_documents(seed, session_count, message_count):
    rng = random.Random(f"{seed} {session_count}")
    documents = []
    for index in range(session_count):
        language = build_languages(seed)[index % 2]
        updated_at = EPOCH - timedelta(minutes=7 * index, seconds=rng.randrange(1, 60))
        is_local = rng.random() < 1 / 3
        session = Session(
            title=f"{language.generate_text(rng, 4)} {index}",
            execution_mode="LOCAL" if is_local else "CLOUD",
            workspace=f"/home/dev/project-{index % 9}" if is_local else None,
            updated_at=updated_at,
        )
        history = [
            Message(
                _get_role(position),
                language.generate_text(rng, rng.randint(8, 32)),
                created_at=updated_at,
            )
            for position in range(message_count)
        ]
        documents.append(SessionExport("mao-session/1", session, history))
    rng.shuffle(documents)  # in a real database, id order differs from update order
    return documents


@cache
def generate_conversation(seed, message_count):
    """Return a document with numbered 1 KB messages, a file change on every tenth, and 10 todos."""
    rng = random.Random(f"{seed} {message_count}")
    english = build_languages(seed)[0]
    history = []
    for position in range(message_count):
        text = f"m{position}of{message_count} {english.generate_text(rng, 220)}"[:1023] + "."
        message = Message(_get_role(position), text, created_at=EPOCH + timedelta(seconds=position))
        if position % 10 == 9:
            patch = f"+{english.generate_text(rng, 30)}\n"
            message.file_changes = [
                FileChange(f"src/{position}.py", "MODIFIED", 1, 0, "PATCH", patch_content=patch)
            ]
        history.append(message)
    todos = [Todo(english.generate_text(rng, 5)) for _ in range(10)]
    session = Session(title=f"{message_count} messages", updated_at=EPOCH)
    return SessionExport("mao-session/1", session, history, todos)


def build_empty_session(title):
    return SessionExport("mao-session/1", Session(title=title, updated_at=EPOCH))


def sort_newest_first(documents):
    return sorted(documents, key=lambda document: document.session.updated_at, reverse=True)


def build_scripted_message(*replies):
    """Return a single-line message that makes the scripted model send `replies`."""
    return f"go @mock {json.dumps(replies)}"


def _get_role(position):
    return "ASSISTANT" if position % 2 else "USER"

"""Seeded generation of a sample account, in English and Chinese."""

import re
from importlib.resources import files
from typing import Literal

import msgspec
from faker import Faker

from mao_mock.scenario import Round, Scenario, Session, StrictStruct, Todo
from mao_mock.yamlfile import YamlDocument

_CHINESE_RATIO = 0.35
_FINAL_PHASES: list[Literal["FAILED", "CANCELLED"] | None] = ["FAILED", "CANCELLED", *[None] * 18]


class _Topic(StrictStruct):
    title: str
    history: list[Round]
    todos: list[str] = msgspec.field(default_factory=list)


class _Phrases(StrictStruct):
    locale: str
    words: dict[str, list[str]]
    topics: list[_Topic]
    side_topics: list[_Topic]


class _SessionFactory:
    """Creates sessions from one language's phrase templates."""

    def __init__(self, language: str, seed: int) -> None:
        file = files(__package__) / "phrases" / f"{language}.yaml"
        self.phrases = YamlDocument(file.read_bytes(), file.name).convert_to(_Phrases)
        self.faker = Faker(self.phrases.locale)
        self.faker.seed_instance(f"{language}{seed}")
        self.rng = self.faker.random

    def generate_values(self) -> dict[str, str]:
        return {name: self.rng.choice(words) for name, words in self.phrases.words.items()} | {
            "person": self.faker.name(),
            "company": self.faker.company(),
            "city": self.faker.city(),
            "n": str(self.faker.random_int(3, 90)),
            "ticket": str(self.faker.random_int(1000, 9999)),
        }

    def create_session(self, topic: _Topic, values: dict[str, str], age_minutes: int) -> Session:
        def fill_text(text: str) -> str:
            return re.sub(r"<(\w+)>", lambda match: values[match[1]], text)

        completed_count = self.faker.random_int(0, len(topic.todos))
        return Session(
            fill_text(topic.title),
            age=f"{age_minutes}m" if age_minutes < 6000 else f"{min(age_minutes // 60, 99999)}h",
            phase=self.rng.choice(_FINAL_PHASES),
            unread=self.faker.boolean(12),
            context_tokens=self.faker.random_int(900, 90_000),
            history=[Round(fill_text(r.user), fill_text(r.assistant or "")) for r in topic.history],
            todos=[
                Todo(fill_text(text), "completed" if index < completed_count else "pending")
                for index, text in enumerate(topic.todos)
            ],
        )


def generate_scenario(session_count: int, seed: int, workspace: str) -> Scenario:
    """Generate main sessions, newest first. LOCAL ones are in or next to `workspace`."""
    english, chinese = _SessionFactory("en", seed), _SessionFactory("zh", seed)
    rng = english.rng
    agents, models = ["Assistant", "Reviewer"], ["scripted", "scripted-mini"]
    scenario = Scenario("mao-scenario/1", agents=agents, models=models)
    age_minutes = 0
    for index in range(session_count):
        factory = chinese if rng.random() < _CHINESE_RATIO else english
        values = factory.generate_values()
        age_minutes += rng.randint(2, min(20 + 25 * index, 900))
        topic = factory.rng.choice(factory.phrases.topics)
        session = factory.create_session(topic, values, age_minutes)
        session.agent = factory.rng.choice(scenario.agents)
        session.model = factory.rng.choice(scenario.models)
        if rng.random() < 0.25:
            session.mode = "LOCAL"
            session.workspace = workspace + factory.rng.choice(["", "/web", "-old"])
        side_task_count = factory.rng.choice([0, 0, 0, 0, 1, 1, 2])
        for topic in rng.sample(factory.phrases.side_topics, side_task_count):
            session.side_tasks.append(factory.create_session(topic, values, age_minutes))
        scenario.sessions.append(session)
    return scenario

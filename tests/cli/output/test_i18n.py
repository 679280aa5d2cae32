import re
import string
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import polib
import pytest
from babel.messages.extract import extract_from_dir

import mao_agent
from mao_agent.output.i18n import CATALOG_PATH, _, get_language, ngettext
from mao_agent.output.times import format_age

NOW = datetime(2026, 11, 6, 12, tzinfo=UTC)
PO_PATH = Path(CATALOG_PATH).with_suffix(".po")


def get_placeholders(message):
    return {name for _text, name, _spec, _conversion in string.Formatter().parse(message) if name}


def test_catalog_translates_exactly_the_used_messages_with_same_placeholders():
    extracted = (entry[2] for entry in extract_from_dir(Path(mao_agent.__file__).parent))
    used_ids = {
        message[:2] if isinstance(message, tuple) else (message, "") for message in extracted
    }
    catalog = {
        (entry.msgid, entry.msgid_plural): entry
        for entry in polib.pofile(PO_PATH)
        if entry.translated()
    }
    assert set(catalog) == used_ids
    for (singular, plural), entry in catalog.items():
        chinese_text = entry.msgstr or entry.msgstr_plural[0]
        assert get_placeholders(chinese_text) == get_placeholders(plural or singular), singular


def test_compiled_catalog_matches_source():
    compiled = polib.pofile(PO_PATH).to_binary()
    assert Path(CATALOG_PATH).read_bytes() == compiled, "run ./check -s messages"


def test_chinese_messages_use_full_width_punctuation():
    for entry in polib.pofile(PO_PATH):
        translation = (entry.msgstr or entry.msgstr_plural[0]).replace(
            "工具:模式", ""
        )  # option syntax
        assert not re.search("[一-鿿」][(),;:?!]|[(,;:][一-鿿]|[“”]", translation), translation


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "en"),
        ({"LANG": "zh_CN.UTF-8"}, "zh"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, "en"),
        ({"LANG": "zh_CN.UTF-8", "MAO_LANG": "en"}, "en"),
        ({"LC_ALL": "de_DE", "MAO_LANG": "ZH"}, "zh"),
        ({"LANG": "zh_TW", "MAO_LANG": ""}, "zh"),
    ],
)
def test_get_language_prefers_mao_lang_over_locale(monkeypatch, environment, expected):
    for name in ("MAO_LANG", "LC_ALL", "LC_MESSAGES", "LANG"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert get_language() == expected


def test_braces_in_value_are_not_interpolated(monkeypatch):
    monkeypatch.setenv("MAO_LANG", "zh")
    assert _("Run failed: {reason}", reason="{id} %s") == "执行失败：{id} %s"
    assert ngettext("{count} line", "{count} lines", 2) == "2 行"


@pytest.mark.parametrize(
    ("age", "english_text", "chinese_text"),
    [
        (timedelta(seconds=-30), "just now", "刚刚"),
        (timedelta(seconds=59), "just now", "刚刚"),
        (timedelta(minutes=3), "3 min ago", "3 分钟前"),
        (timedelta(minutes=119), "1 hour ago", "1 小时前"),
        (timedelta(days=2), "2 days ago", "2 天前"),
    ],
)
def test_format_age_is_independent_of_time_zone(monkeypatch, age, english_text, chinese_text):
    timestamp = (NOW - age).astimezone(timezone(timedelta(hours=8)))
    for name, expected in (("en", english_text), ("zh", chinese_text)):
        monkeypatch.setenv("MAO_LANG", name)
        assert format_age(timestamp, NOW) == expected


def test_format_age_returns_date_for_old_timestamp_and_empty_string_for_none():
    assert format_age(datetime(2025, 3, 4, 12), NOW) == "2025-03-04"
    assert format_age(None) == ""

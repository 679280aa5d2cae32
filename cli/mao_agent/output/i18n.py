"""Language selection and translation. English messages are the ids of a gettext catalog."""

import gettext
import os
from functools import cache

CATALOG_PATH = os.path.join(os.path.dirname(__file__), "locale", "zh.mo")


def get_language() -> str:
    variables = ("MAO_LANG", "LC_ALL", "LC_MESSAGES", "LANG")
    locale = next(filter(None, map(os.environ.get, variables)), "en")
    return "zh" if locale.lower().startswith("zh") else "en"


def _(message: str, /, **values: object) -> str:
    """Translate `message` and substitute `values` for its `{name}` placeholders."""
    return _load_translations(get_language()).gettext(message).format(**values)


def ngettext(singular: str, plural: str, count: int, /, **values: object) -> str:
    """Like `_`, selecting the plural form by `count`, which also fills `{count}`."""
    message = _load_translations(get_language()).ngettext(singular, plural, count)
    return message.format(count=count, **values)


def N_(message: str) -> str:
    """Mark `message` for extraction only. The caller translates it later with `_`."""
    return message


@cache
def _load_translations(language: str) -> gettext.NullTranslations:
    if language == "en":
        return gettext.NullTranslations()
    with open(CATALOG_PATH, "rb") as catalog_file:
        return gettext.GNUTranslations(catalog_file)

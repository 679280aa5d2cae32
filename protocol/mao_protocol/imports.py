"""Process-wide lazy imports, for the programs whose start-up a user waits for."""

import sys

# `dataclasses` finds `ClassVar` and `InitVar` in a module's dict, where a lazy name is a proxy.
_EAGER_MODULES = ("typing", "dataclasses")


def enable_lazy_imports(*eager_packages: str) -> None:
    """Make each later module-level import lazy, in libraries too, except of `eager_packages`.

    A module that is imported only for its side effects is then never loaded.
    """
    eager_names = frozenset((*_EAGER_MODULES, *eager_packages))

    def is_lazy(_importer: str | None, name: str, _fromlist: tuple[str, ...] | None) -> bool:
        return name.partition(".")[0] not in eager_names

    sys.set_lazy_imports_filter(is_lazy)
    sys.set_lazy_imports("all")

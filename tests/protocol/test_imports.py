import subprocess
import sys

SCRIPT = """
import sys
from mao_protocol.imports import enable_lazy_imports
enable_lazy_imports("eager_module")
import library
print(*sorted({"library", "eager_module", "unused_module"} & set(sys.modules)))
print(*library.Point.__match_args__)
print(*sorted({"library", "eager_module", "unused_module"} & set(sys.modules)))
"""
LIBRARY = """
from dataclasses import dataclass
from typing import ClassVar
import eager_module
import unused_module

@dataclass
class Point:
    count: "ClassVar[int]"
    x: int
"""


def test_library_loads_only_used_and_eager_modules(tmp_path):
    for name, source in ("library", LIBRARY), ("eager_module", ""), ("unused_module", ""):
        (tmp_path / f"{name}.py").write_text(source)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
    assert output.splitlines() == ["", "x", "eager_module library"]

"""The results of a smoke run, as table rows and as JUnit XML."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

_ROW_FORMAT = "{:<26}{:<9}{:>7}  {}"
_LABELS = {"passed": "ok", "failure": "FAILED", "error": "ERROR", "skipped": "skipped"}
# Server and model text may contain characters that XML forbids or that a terminal interprets.
_UNSAFE_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

HEADER = _ROW_FORMAT.format("scenario", "result", "time", "").rstrip()


@dataclass
class Result:
    name: str
    outcome: Literal["passed", "failure", "error", "skipped"]  # the last three are JUnit's tags
    seconds: float = 0
    details: str = ""  # the first line is the cause

    def __post_init__(self) -> None:
        self.details = _UNSAFE_CHARACTERS.sub("\ufffd", self.details)

    @property
    def cause(self) -> str:
        return self.details.partition("\n")[0].removesuffix(" Terminal text:")

    def format_row(self) -> str:
        cells = self.name, _LABELS[self.outcome], f"{self.seconds:.1f} s", self.cause
        return _ROW_FORMAT.format(*cells).rstrip()


def write_junit(path: Path, results: list[Result]) -> None:
    outcomes = [result.outcome for result in results]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="mao-e2e smoke",
        tests=str(len(results)),
        failures=str(outcomes.count("failure")),
        errors=str(outcomes.count("error")),
        skipped=str(outcomes.count("skipped")),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        case = ElementTree.SubElement(
            suite, "testcase", classname="smoke", name=result.name, time=f"{result.seconds:.3f}"
        )
        if result.outcome != "passed":
            ElementTree.SubElement(case, result.outcome, message=result.cause).text = result.details
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)

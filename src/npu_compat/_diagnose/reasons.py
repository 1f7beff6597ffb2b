"""The lines in which CANN says why something failed, whether or not their codes are known."""

from __future__ import annotations

import re

from . import endings, logs

_CODE = r"E[A-Z\d]\d{4}"
#: In the order in which they tell most. Each ends where CANN's own words start.
_FORMS = [
    re.compile(form)
    for form in (
        r"errorStr: ",
        r"E(?<![\w/+-]E)[A-Z\d]\d{4}(?:: ?\[PID: ?\d+\]|\[PID: ?\d+\]|\)?:|(?<=9999)  )",
        r"\[ERROR\] [A-Z]+\(\d+,[^)]*\):",  # CANN's own log
        r"\[Error\]: ",
    )
]
#: These two are CANN's alone, so they need no error beside them.
_FORMS_OF_CANNS = _FORMS[1:3]
_SAYS_NOTHING = re.compile(r"Inner [eE]rror|[rR]ectify the fault|wait for compute device to finish")
#: Times, processes and places in the source.
_NO_WORDS = re.compile(rf"\[(?:FUNC|FILE|LINE|PID)[^\]]*\]|\[\S+:\d+\]|\({_CODE}\):")
_LEAST_WORDS = 3
_LINES_BEFORE = 12


def _gives_one(form: re.Pattern[str], line: str) -> bool:
    found = form.search(line)
    if not found or _SAYS_NOTHING.search(line, found.end()):
        return False
    words = re.findall(r"[^\W\d]{2,}", _NO_WORDS.sub("", line[found.end() :]))
    return len(words) >= _LEAST_WORDS


def beside(sighting: logs.Sighting) -> str | None:
    """The line that gives the reason for the failure in this one. It may be the same."""
    lines = [sighting.line, *endings.details_of(sighting)]
    if "reported as above" in sighting.line:
        lines += sighting.own_lines_before()[-_LINES_BEFORE:]
    for form in _FORMS:
        for line in lines:
            if _gives_one(form, line):
                return line.strip()
    return None


class First:
    """The first such line of a log."""

    def __init__(self) -> None:
        self.found: logs.Sighting | None = None

    def read(self, part: logs.Part) -> None:
        if self.found is None:
            firsts = [_first_in(part, form) for form in _FORMS_OF_CANNS]
            self.found = min(filter(None, firsts), default=None)


def _first_in(part: logs.Part, form: re.Pattern[str]) -> logs.Sighting | None:
    for match in form.finditer(part.text, part.start):
        sighting = part.sighting(*match.span())
        if match.start() < part.limit and _gives_one(form, sighting.line):
            return sighting
    return None

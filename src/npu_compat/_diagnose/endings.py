"""Finds the exception that each process ended with, and tells which errors a process survived.

It has survived one if it has gone on to report progress. A few such lines show that if a traceback
follows them. Otherwise it takes many, as a dying process flushes what it had printed before.
"""

from __future__ import annotations

import re
from collections import deque

from . import logs, messages, prefixes

#: After a logger's or a clock's prefix too, and not in a line of source code.
_EXCEPTION = re.compile(
    r"(?:^|[\])|]:? *|ERROR:? +|\dZ? +|^[a-z][\w.-]*: )(?:\w+\.)*(?:\w+Error|\w*Exception)(?::|$)"
)
#: A warning, or a launcher's word that one of its processes failed.
_IS_NO_CAUSE = re.compile(
    r"WARNING|Warning|ChildFailedError|SignalException|ProcessRaisedException|EngineDeadError"
    r"|initialization failed.*(root cause|stack trace)|Failed to load the backend extension"
)
_TRACEBACK = "Traceback (most recent call last)"
#: Python prints such a traceback, and goes on.
_IGNORED = "Exception ignored"
_PROGRESS = re.compile(r"[sS]tep|[eE]poch|[iI]ter\b|[iI]teration|[lL]oss|it/s|s/it|throughput")
_FEW_LINES, _MANY_LINES = 3, 500
_LONGEST_LINE = 1000
#: It bounds the memory that a log can take.
_MOST_PROCESSES = 2048


class _Process:
    def __init__(self) -> None:
        #: Its first exception since it last survived one, and whether that had a traceback.
        self.exception: logs.Sighting | None = None
        self.has_a_traceback = False
        self.is_in_a_traceback = False
        self.is_ignoring = False
        self._survived_until = -1
        #: Where its latest lines of progress are.
        self._progress: deque[int] = deque(maxlen=_MANY_LINES)

    def note_progress(self, position: int) -> None:
        self._progress.append(position)
        if len(self._progress) == _MANY_LINES:
            self._survived_until = max(self._survived_until, self._progress[0])

    def note_a_later_traceback(self) -> None:
        if len(self._progress) >= _FEW_LINES:
            self._survived_until = self._progress[-_FEW_LINES]

    def has_survived(self, sighting: logs.Sighting) -> bool:
        return sighting.position < self._survived_until

    @property
    def ending(self) -> logs.Sighting | None:
        return None if not self.exception or self.has_survived(self.exception) else self.exception


class Endings:
    def __init__(self, known: messages.Messages) -> None:
        """`known` must be shown each part first."""
        self._known = known
        self._processes: dict[tuple[str, ...], _Process] = {}

    def read(self, part: logs.Part) -> None:
        has_errors = any(word in part.text for word in ("Error", "Exception", _TRACEBACK))
        if not (has_errors or self._processes or self._known.has_seen_any()):
            return
        for place, whole_line in part.lines():
            line = whole_line[:_LONGEST_LINE]
            if "Error" in line or "Exception" in line or _TRACEBACK in line:
                self._read_an_error(part, place, line)
            elif _PROGRESS.search(line):
                prefixed = prefixes.split(line)
                process = self._process_of(prefixed)
                is_of_an_error = "ERROR" in line or prefixed.text.startswith("  ")
                if not is_of_an_error and not process.is_in_a_traceback:
                    process.note_progress(part.position + place)

    def all(self) -> list[logs.Sighting]:
        """The earliest first. An exception with no traceback counts only if none has one."""
        ended = [process for process in self._processes.values() if process.ending]
        certain = [it for it in ended if it.has_a_traceback and not _is_a_consequence(it.ending)]
        return sorted(process.ending for process in certain or ended if process.ending)

    def was_survived(self, sighting: logs.Sighting) -> bool:
        process = self._processes.get(sighting.process)
        return process is not None and process.has_survived(sighting)

    def _process_of(self, line: prefixes.Prefixed) -> _Process:
        if line.process not in self._processes:
            if len(self._processes) == _MOST_PROCESSES:
                return _Process()
            self._processes[line.process] = _Process()
        return self._processes[line.process]

    def _read_an_error(self, part: logs.Part, place: int, line: str) -> None:
        prefixed = prefixes.split(line)
        process = self._process_of(prefixed)
        if _IGNORED in line:
            process.is_ignoring = True
        elif _TRACEBACK in line:
            process.is_in_a_traceback = True
        elif _EXCEPTION.search(prefixed.text):
            if not process.is_ignoring and not _IS_NO_CAUSE.search(line):
                sighting = part.sighting(place, place + len(line))
                self._note_exception(process, sighting, is_named=bool(prefixed.process))
            process.is_in_a_traceback = process.is_ignoring = False

    def _note_exception(self, process: _Process, sighting: logs.Sighting, is_named: bool) -> None:
        has_a_traceback = process.is_in_a_traceback
        # Lines with no prefix may be of other ranks, which go on for a little and then time out.
        if has_a_traceback and (is_named or not _is_a_consequence(sighting)):
            process.note_a_later_traceback()
        if not process.ending or (has_a_traceback and not process.has_a_traceback):
            process.exception, process.has_a_traceback = sighting, has_a_traceback


def details_of(exception: logs.Sighting) -> list[str]:
    """The lines after it, up to its process's next traceback or exception."""
    details = []
    for line in exception.own_lines_after():
        if _TRACEBACK in line or _EXCEPTION.search(prefixes.split(line).text):
            break
        details.append(line)
    return details


def messages_of(exception: logs.Sighting) -> list[messages.Message]:
    """After a line that gives no reason come CANN's own words for it."""
    found = messages.found_in(exception.line)
    if {message.kind for message in found} == {"general"}:
        found += messages.found_in("\n".join(details_of(exception)))
    return found


def _is_a_consequence(exception: logs.Sighting | None) -> bool:
    return exception is not None and any(it.kind == "consequence" for it in messages_of(exception))

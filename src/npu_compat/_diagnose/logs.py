"""Reads a log of any size once, and shows each part of it to those that look for something."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from .._core.errors import NpuCompatError
from . import prefixes

CHUNK = 1 << 20
#: The most that a "…" stands for, and the most that lies between two lines of one traceback.
_GAP = 400
_TRACEBACK = 6000
#: How much is kept on each side of a match, for CANN spreads an error over several lines.
_CONTEXT = 4000
_OVERLAP = 4 * _TRACEBACK
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Sighting(NamedTuple):
    """Where something was seen."""

    #: Of its line. It serves to put sightings in order.
    position: int
    match: str
    line: str
    before: str
    after: str

    @property
    def process(self) -> tuple[str, ...]:
        return prefixes.split(self.line).process

    @property
    def rank(self) -> int | None:
        """The global one, if this line or another of the same process has that."""
        own = prefixes.split(self.line)
        neighbours = self.own_lines_after()[:1]
        if "local_rank" in own.labels:
            nearby = [*self.own_lines_after(), *self.own_lines_before()]
            neighbours += [it for it in nearby if "local_rank" in prefixes.split(it).labels]
        elif neighbours and "RankID" not in neighbours[0]:
            neighbours = []
        ranks = [prefixes.split(line).global_rank for line in [self.line, *neighbours]]
        return next((rank for rank in ranks if rank is not None), own.launchers_rank)

    def is_beside(self, other: Sighting) -> bool:
        """Whether the two may be words for one failure."""
        return abs(self.position - other.position) < _TRACEBACK and self._may_own(other.line)

    def own_lines_before(self) -> list[str]:
        """Those that may be of the same process."""
        return list(filter(self._may_own, self.before.splitlines()))

    def own_lines_after(self) -> list[str]:
        return list(filter(self._may_own, self.after.splitlines()[1:]))

    def _may_own(self, line: str) -> bool:
        return prefixes.split(self.line).may_be_of(prefixes.split(line))


class Part(NamedTuple):
    """Some of a log, without colours, no-break spaces or carriage returns."""

    position: int
    text: str
    #: What lies before this was the last part's.
    start: int
    #: A match that starts from here on is left to the next part, which has what follows it.
    limit: int

    def sighting(self, start: int, end: int) -> Sighting:
        earliest, latest = max(start - _GAP, 0), end + _GAP
        line_start = max(self.text.rfind("\n", earliest, start) + 1, earliest)
        line_end = end + len(self.text[end:latest].partition("\n")[0])
        return Sighting(
            self.position + line_start,
            self.text[start:end],
            self.text[line_start:line_end].strip(),
            self.text[max(line_start - _CONTEXT, 0) : line_start],
            self.text[line_end : line_end + _CONTEXT],
        )

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each that starts in this part's own share, with its place in the text."""
        place = 0
        for line in self.text.split("\n"):
            if self.start <= place < self.limit:
                yield place, line
            place += len(line) + 1


class Reader(Protocol):
    def read(self, part: Part) -> None: ...


class Pattern:
    """Text in which "…" stands for anything within a line.

    If it has several lines, they must come in that order in one traceback. The last is the match.
    """

    def __init__(self, text: str) -> None:
        *earlier_lines, last_line = text.split("\n")
        self._earlier_lines = [_as_expression(line) for line in earlier_lines]
        self._last_line = _as_expression(last_line)
        self._longest_piece = max(last_line.split("…"), key=len)

    def first_in(self, part: Part) -> Sighting | None:
        if self._longest_piece not in part.text:  # This is many times quicker than the expression.
            return None
        for match in self._last_line.finditer(part.text):
            if match.start() < part.limit and self._has_earlier_lines(part.text, match.start()):
                return part.sighting(*match.span())
        return None

    def _has_earlier_lines(self, text: str, end: int) -> bool:
        start = max(end - _TRACEBACK, 0)
        for line in self._earlier_lines:
            match = line.search(text, start, end)
            if not match:
                return False
            start = match.end()
        return True


def _as_expression(line: str) -> re.Pattern[str]:
    gap = f".{{0,{_GAP}}}?"
    return re.compile(gap.join(re.escape(piece) for piece in line.split("…")))


_pattern_for = functools.cache(Pattern)


class FirstSightings:
    """The first sighting of each of some patterns."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._unseen = {text: _pattern_for(text) for text in patterns}
        self.found: dict[str, Sighting] = {}

    def read(self, part: Part) -> None:
        for text, pattern in list(self._unseen.items()):
            if sighting := pattern.first_in(part):
                self.found[text] = sighting
                del self._unseen[text]


def whole(text: str) -> Part:
    return Part(0, text, 0, len(text))


def pieces_of(file: str) -> Iterator[str]:
    """The text of a log, compressed or not. "-" is standard input."""
    import webencodings
    import xopen

    try:
        with xopen.xopen(file, "rb", threads=0) as log:
            chunks = iter(functools.partial(log.read, CHUNK), b"")
            yield from webencodings.iter_decode(chunks, "utf-8")[0]
    except Exception as error:  # Each kind of compression has errors of its own.
        cause = getattr(error, "strerror", None) or error
        raise NpuCompatError(f"cannot read {file}: {cause}") from None


def show(pieces: Iterable[str], *readers: Reader) -> None:
    for part in _parts(pieces):
        for reader in readers:
            reader.read(part)


def _parts(pieces: Iterable[str]) -> Iterator[Part]:
    """They overlap."""
    position, start, text = 0, 0, ""
    for piece in pieces:
        if len(text) > _OVERLAP:
            yield Part(position, text, start, len(text) - _TRACEBACK)
            position += len(text) - _OVERLAP
            start, text = _OVERLAP - _TRACEBACK, text[-_OVERLAP:]
        text = (text + piece).replace("\N{NO-BREAK SPACE}", " ")
        text = text.replace("\r\n", "\n").replace("\r", "\n")  # A progress bar ends in one.
        text = _COLOUR.sub("", text) if "\x1b" in text else text
    yield Part(position, text, start, len(text))

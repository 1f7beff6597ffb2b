"""The known messages of CANN, HCCL and torch_npu. docs/developing.md explains their fields."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from . import logs

#: A `general` message says only that a call failed. A `consequence` mostly follows another error.
Kind = Literal["error", "general", "consequence", "warning"]

#: A number is a code only after such words: a step or a process may have the same one.
_NUMBERED = re.compile(
    r"(?:code is|no is|[cC]ode[:=]|Status=|errno\[|result ?=|ret ?=|failed ?:)[ :]{0,3}(\d{6})\b"
)
_LETTERED = re.compile(r"E(?<![\w/+-]E)([A-Z\d]\d{4})(?![\w/+-])")


class Message(NamedTuple):
    name: str
    kind: Kind
    meaning: str
    #: The likeliest comes first.
    likely: Sequence[str]
    next: str
    sources: Sequence[str]
    texts: Sequence[str] = ()
    codes: Sequence[str] = ()
    #: Messages that say less about the same failure, and so are left out if they are beside it.
    hides: Sequence[str] = ()


@functools.cache
def known() -> dict[str, Message]:
    entries = json.loads(Path(__file__).with_name("messages.json").read_bytes())
    return {name: Message(name, **fields) for name, fields in entries.items()}


@functools.cache
def by_code() -> dict[str, Message]:
    return {code: message for message in known().values() for code in message.codes}


class Messages:
    """The first sighting of each."""

    def __init__(self) -> None:
        self._texts = logs.FirstSightings(text for it in known().values() for text in it.texts)
        self._codes: dict[str, logs.Sighting] = {}

    def read(self, part: logs.Part) -> None:
        self._texts.read(part)
        for expression, first_letter in (_NUMBERED, ""), (_LETTERED, "E"):
            for match in expression.finditer(part.text):
                code = first_letter + match[1]
                if code in by_code() and code not in self._codes and match.start() < part.limit:
                    self._codes[code] = part.sighting(*match.span())

    def has_seen_any(self) -> bool:
        return bool(self._codes or self._texts.found)

    def by_name(self) -> dict[str, logs.Sighting]:
        seen = {**self._texts.found, **self._codes}
        found = {}
        for name, message in known().items():
            if sightings := [seen[it] for it in (*message.texts, *message.codes) if it in seen]:
                found[name] = min(sightings)
        return found


def found_in(text: str) -> list[Message]:
    messages = Messages()
    messages.read(logs.whole(text))
    return [known()[name] for name in messages.by_name()]

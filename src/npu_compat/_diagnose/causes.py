"""What a log says went wrong, with the first real error first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.catalogue import Catalogue
from . import attributes, endings, logs, messages, reasons, refusals, symptoms

_ORDER_OF_KINDS = {"error": 0, "general": 0, "consequence": 1, "warning": 3}
_ORDER_OF_THE_SURVIVED = 2
#: The entries that the code here knows by name.
_REFUSED, _NOT_MENDED = "refused", "refused-and-not-mended"
_FIRST_ERROR, _STATED, _MISSING = "first-error", "stated-cause", "missing-attribute"
_NAME_AN_OPERATOR = (
    *(_REFUSED, _NOT_MENDED, _STATED),
    *("cpu-fallback", "no-kernel", "no-aclnn-function", "null-inside"),
)
#: If a job's ranks all fail, they fail alike.
_MOST_ENDINGS = 64

#: By the name of an entry, where it was seen.
_Seen = dict[str, logs.Sighting]


class Cause(NamedTuple):
    name: str
    kind: str
    #: The line of the log, or the one beside it that gives the reason.
    message: str
    rank: int | None
    operator: str | None
    dtype: str | None
    meaning: str
    likely: Sequence[str]
    next: str
    sources: Sequence[str]
    #: Whether its process went on working afterwards.
    survived: bool = False


class Diagnosis(NamedTuple):
    causes: list[Cause]
    #: For each patch whose symptoms are there, the text that matched them.
    patches: dict[str, list[str]]


def diagnose(pieces: Iterable[str], catalogue: Catalogue) -> Diagnosis:
    """`pieces` are the text of a log."""
    known, first_reason = messages.Messages(), reasons.First()
    ended, seen_symptoms = endings.Endings(known), symptoms.Symptoms(catalogue)
    logs.show(pieces, known, ended, first_reason, seen_symptoms)
    seen = known.by_name()
    patches = {name: list(found.values()) for name, found in seen_symptoms.by_patch().items()}
    unexplained = _match_with_endings(seen, ended)

    if _REFUSED in seen and not refusals.is_mended(seen[_REFUSED]):
        seen[_NOT_MENDED] = seen.pop(_REFUSED)
        _acquit(patches, "operators", seen[_NOT_MENDED])
    if first_reason.found:
        seen[_STATED] = first_reason.found
    survived = {name for name, sighting in seen.items() if ended.was_survived(sighting)}
    seen = _most_telling(seen, survived, unexplained, is_patched=bool(patches))
    found = [(_cause(name, it, ended.was_survived(it)), it.position) for name, it in seen.items()]
    found.sort(key=lambda pair: (_order_of(pair[0]), pair[1]))
    return Diagnosis(
        [cause for cause, _ in found],
        {name: [it.match for it in sightings] for name, sightings in patches.items()},
    )


def of_an_entry(entry: messages.Message, asked: str) -> Cause:
    """For one that is asked for by its name or a code."""
    return _cause(entry.name, logs.Sighting(0, asked, asked, "", ""), survived=False)


def _order_of(cause: Cause) -> int:
    return _ORDER_OF_THE_SURVIVED if cause.survived else _ORDER_OF_KINDS[cause.kind]


def _match_with_endings(seen: _Seen, ended: endings.Endings) -> logs.Sighting | None:
    """An error that was survived may end a process later. It gives the first unknown ending."""
    unexplained = None
    for ending in ended.all()[:_MOST_ENDINGS]:
        found = [it for it in endings.messages_of(ending) if it.kind in ("error", "consequence")]
        for message in found:
            if message.name not in seen or ended.was_survived(seen[message.name]):
                seen[message.name] = ending
        if not found:
            unexplained = unexplained or ending
    return unexplained


def _acquit(patches: dict[str, list[logs.Sighting]], name: str, refusal: logs.Sighting) -> None:
    if others := [it for it in patches.pop(name, []) if it.position != refusal.position]:
        patches[name] = others


def _most_telling(
    seen: _Seen, survived: set[str], unexplained: logs.Sighting | None, is_patched: bool
) -> _Seen:
    """Drop what says less than the rest, and add an unknown exception that ended the job."""
    known = messages.known()
    hidden = {
        other
        for name, sighting in seen.items()
        for other in known[name].hides
        if other in seen and sighting.is_beside(seen[other])
    }
    kept = {it: seen[it] for it in seen if it not in hidden and known[it].kind != "general"}
    grave = [name for name in kept if known[name].kind != "warning"]
    errors = [kept[it] for it in grave if known[it].kind == "error" and it not in survived]

    if unexplained and all(unexplained.position < error.position for error in errors):
        general = [it.name for it in messages.found_in(unexplained.line) if it.kind == "general"]
        if general and not is_patched:
            return {**kept, _most_exact(general[0], unexplained): unexplained}
        if any(name in survived or known[name].kind == "consequence" for name in grave):
            return {**kept, _FIRST_ERROR: unexplained}
    if not grave and not is_patched:
        for name in [name for name in seen if known[name].kind == "general"][:1]:
            if _STATED in seen and not reasons.beside(seen[name]):
                name = _STATED
            kept[_most_exact(name, seen[name])] = seen[name]
    return kept


def _most_exact(general: str, sighting: logs.Sighting) -> str:
    return _STATED if reasons.beside(sighting) else general


def _line_to_quote(entry: messages.Message, sighting: logs.Sighting) -> str:
    """One of an entry's own texts is the reason. A code is not."""
    texts = logs.FirstSightings(entry.texts)
    texts.read(logs.whole(sighting.line))
    return sighting.line if texts.found else reasons.beside(sighting) or sighting.line


def _cause(name: str, sighting: logs.Sighting, survived: bool) -> Cause:
    entry = messages.known()[name]
    names_an_operator = name in _NAME_AN_OPERATOR or entry.kind == "general"
    facts = attributes.who_has_it(sighting.line) if name == _MISSING else None
    return Cause(
        name=name,
        kind="error" if entry.kind == "general" else entry.kind,
        message=_line_to_quote(entry, sighting),
        rank=sighting.rank,
        operator=refusals.operator_in(sighting) if names_an_operator else None,
        dtype=refusals.dtype_in(sighting),
        meaning=f"{entry.meaning} {facts}" if facts else entry.meaning,
        likely=entry.likely,
        next=entry.next,
        sources=entry.sources,
        survived=survived and entry.kind != "warning",
    )

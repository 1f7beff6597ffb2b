"""Which findings fail a run: those of some kinds that no baseline holds."""

from __future__ import annotations

import json
import linecache
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ... import NpuCompatError, first_line, setting
from . import _paths
from ._findings import KINDS, Finding

FAIL_ON, BASELINE = "NPU_COMPAT_SIM_FAIL_ON", "NPU_COMPAT_SIM_BASELINE"
_USUAL_KINDS = "refused,differs"


class _Known(NamedTuple):
    """A baseline's finding. In a report of 0.4, the file is absolute and there is no code."""

    file: str
    line: str
    code: str

    def is_in(self, file: str) -> bool:
        return self.file == file or (os.path.isabs(self.file) and self.file.endswith(f"/{file}"))


def _kinds_in(text: str) -> set[str]:
    words = set(re.findall(r"[^\s,;\"']+", text.lower().replace("_", "-")))
    if words == {"none"}:
        return set()
    if not words or not words.issubset(KINDS):
        raise NpuCompatError(f"cannot fail on {text!r}; name some of {', '.join(KINDS)}, or none")
    return words


def _read_baseline(path: Path) -> dict[tuple[str, str], list[_Known]]:
    """By kind and operator."""
    known = defaultdict(list)
    try:
        report = json.loads(path.read_bytes())
        root = report.get("run", {}).get("root")
        for entry in report["findings"]:
            file, line = entry["where"].rsplit(":", 1)
            place = _Known(_paths.shortened(file, root), line, entry.get("code", ""))
            known[entry["kind"], entry["operator"]].append(place)
    except OSError as error:
        raise NpuCompatError(f"cannot read the baseline {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise NpuCompatError(f"the baseline {path} is no report of `simulate` ({cause})") from None
    return dict(known)


class Policy:
    def __init__(self, kinds: str | None, baseline: str | None, root: Path) -> None:
        """What is not given is taken from the settings."""
        kinds = (setting(FAIL_ON) or _USUAL_KINDS) if kinds is None else kinds
        baseline = (setting(BASELINE) or None) if baseline is None else baseline
        self._kinds = _kinds_in(kinds)
        self._root = root
        self.baseline = None if baseline is None else Path(baseline).expanduser().absolute()
        self._known = _read_baseline(self.baseline) if self.baseline else {}
        #: With these, a pytest inside the job judges as this does.
        self.variables = {FAIL_ON: kinds, BASELINE: str(self.baseline or "")}

    def new_among(self, findings: list[Finding]) -> list[Finding]:
        """Each of the baseline's entries stands for one line, of the same file."""
        unclaimed = {key: list(known) for key, known in self._known.items()}
        for is_the_same in _has_the_same_text, _may_have_been_edited:
            others = []
            for finding in findings:
                file = _paths.shortened(finding.file, self._root)
                known = unclaimed.get((finding.kind, finding.operator), [])
                if matches := [it for it in known if it.is_in(file) and is_the_same(it, finding)]:
                    known.remove(matches[0])
                else:
                    others.append(finding)
            findings = others
        return findings

    def failures_among(self, findings: list[Finding]) -> list[Finding]:
        return [it for it in self.new_among(findings) if it.kind in self._kinds and not it.raised]


def _has_the_same_text(known: _Known, finding: Finding) -> bool:
    return known.code == finding.code if known.code else finding.where.endswith(f":{known.line}")


def _may_have_been_edited(known: _Known, finding: Finding) -> bool:
    """If its text is still in the file, it stands for that line and no other."""
    return not known.code or known.code not in map(str.strip, linecache.getlines(finding.file))

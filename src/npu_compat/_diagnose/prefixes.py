"""What launchers, containers and torch put in front of a line, and which process that names."""

from __future__ import annotations

import re
from typing import NamedTuple

#: A named group says which process it is. Several may stand in a row.
_PREFIX = re.compile(
    r"""
    \{"log":"                                                # Docker's own files
    | \d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)?\ (?:std(?:out|err)\ [FP]\ )?  # a container
    | \[rank\ ?(?P<rank>\d+)\]:?\ ?                          # torch
    | \[default(?P<local_rank>\d+)\]:?                       # torchrun --tee
    | \[\d+,(?P<mpi_rank>\d+)\]\ ?<std(?:out|err)>:          # mpirun --tag-output
    | \ {0,4}(?P<task>\d{1,6}):\                             # srun --label
    | (?P<worker>\([^()]{0,80}pid=\d+[^()]{0,80}\))\ ?       # Ray and vLLM
    | (?P<pod>\[pod/[^\]]{1,300}\])\                         # kubectl logs --prefix
    | (?P<service>[\w.-]{1,80})\ {1,80}\|\                   # docker compose
    | (?P<host>(?=[\w.-]{0,80}\d)[a-z\d][\w.-]{0,80}):\      # pdsh
    """,
    re.VERBOSE,
)
_MOST_IN_A_ROW = 6
#: These may be anywhere in a line. The second is in torch_npu's own report of an error.
_GLOBAL_RANK = re.compile(r"\[rank ?(\d+)\]|RankID:(\d+)", re.IGNORECASE)
_RANK_OF_A_WORKER = re.compile(r"(?:rank=|Worker_TP)(\d+)")


class Prefixed(NamedTuple):
    #: By the name of a group above, what it held.
    labels: dict[str, str]
    #: The line without them.
    text: str

    @property
    def process(self) -> tuple[str, ...]:
        """It is empty if nothing says which it is."""
        return tuple(self.labels.values())

    @property
    def global_rank(self) -> int | None:
        if "rank" in self.labels:
            return int(self.labels["rank"])
        found = _GLOBAL_RANK.search(self.text)
        return int(found[1] or found[2]) if found else None

    @property
    def launchers_rank(self) -> int | None:
        """It may be counted within one machine, or one group."""
        for name in "local_rank", "mpi_rank", "task":
            if name in self.labels:
                return int(self.labels[name])
        found = _RANK_OF_A_WORKER.search(self.labels.get("worker", ""))
        return int(found[1]) if found else None

    def may_be_of(self, other: Prefixed) -> bool:
        """Whether no label tells the two lines' processes apart."""
        return all(other.labels.get(name, label) == label for name, label in self.labels.items())


def split(line: str) -> Prefixed:
    labels, end = {}, 0
    for _ in range(_MOST_IN_A_ROW):
        if not (found := _PREFIX.match(line, end)):
            break
        end = found.end()
        if found.lastgroup:
            labels[found.lastgroup] = found[found.lastgroup]
    return Prefixed(labels, line[end:])

"""Shares the cases of the tests out among the releases that follow the usual one.

That one runs every case. Each of the others takes its turn at a third of them, so that CI ends in
time. Each also runs the tests whose point is the release.
"""

from __future__ import annotations

import zlib

import proofs

COUNT = 3


def falls_to(test, turn: int, evidence: str | None) -> bool:
    """Whether pytest's item is for the release with this turn. `evidence` is `--proofs`."""
    # One with a condition may have been skipped on the usual release.
    if test.get_closest_marker("on_every_turn") or test.get_closest_marker("skipif"):
        return True
    if evidence and _is_unproved(test, evidence):
        return True
    return zlib.crc32(test.nodeid.encode()) % COUNT == turn


def _is_unproved(test, evidence: str) -> bool:
    """Then the earlier releases lack its fault, and this one may have it."""
    patch = test.get_closest_marker("patch")
    if not patch or test.get_closest_marker("guards_against_harm"):
        return False
    return not proofs.Proof(evidence, patch.args[0], test.path.name, test.originalname).is_made()

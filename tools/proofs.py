"""The evidence that each patch's tests fail without it.

A release may lack part of a fault, so the evidence is gathered in a folder over all of CI's
releases. A test is proved once any of its cases has failed on any of them. One that only guards
against harm is marked `guards_against_harm`, and needs no proof.
"""

from __future__ import annotations

from pathlib import Path


class Proof:
    """Two empty files for one test: that it was run without its patch, and that it then failed."""

    def __init__(self, folder: str, patch: str, file: str, function: str) -> None:
        self._asked = Path(folder, f"{patch} {file}::{function}.asked")
        self._made = self._asked.with_suffix(".made")

    def ask_for(self) -> None:
        self._asked.touch()

    def make(self) -> None:
        self._made.touch()

    def is_made(self) -> bool:
        return self._made.exists()


def gaps(folder: Path, patches: list[str]) -> list[str]:
    """Each test that never failed without its patch, and each patch with no test that did."""
    made = {path.stem for path in folder.glob("*.made")}
    asked = {path.stem for path in folder.glob("*.asked")}
    proved_patches = {title.split()[0] for title in made}
    found = [f"{title} passes without the patch" for title in sorted(asked - made)]
    found += [f"no test fails without {name}" for name in patches if name not in proved_patches]
    return found

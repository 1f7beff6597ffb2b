"""Finds patches' symptoms in a log."""

from __future__ import annotations

from .._core.catalogue import Catalogue
from . import logs


class Symptoms(logs.FirstSightings):
    def __init__(self, patches: Catalogue) -> None:
        super().__init__(symptom for patch in patches.values() for symptom in patch.symptoms)
        self._patches = patches

    def by_patch(self) -> dict[str, dict[str, logs.Sighting]]:
        """For each patch, each of its symptoms that was seen."""
        found = {}
        for name, patch in self._patches.items():
            if seen := {text: self.found[text] for text in patch.symptoms if text in self.found}:
                found[name] = seen
        return found

"""Print, as JSON, what each patch edits on this release. Run it as list_overrides.py is run."""

import importlib
import json
import os

from npu_compat._core import catalogue


def targets() -> dict[str, list[str]]:
    found = {}
    for patch in sorted(catalogue.built_in().values(), key=lambda it: it.waits_for):
        importlib.import_module(patch.waits_for)
        edits = (it.target for it in patch.edits() if not it.target.startswith("npu_compat."))
        found[patch.name] = list(dict.fromkeys(edits))
    return found


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        json.dump(targets(), output)

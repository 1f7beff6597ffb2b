"""Print, as JSON, what each patch edits on this release. Run it as list_overrides.py is run."""

import importlib
import json
import os

from npu_compat._core import catalogue
from npu_compat.helpers import TRANSFER, chips


def targets() -> dict[str, list[str]]:
    found = {}
    # `transfer_to_npu` changes what the others would edit, so it is imported last.
    patches = sorted(catalogue.built_in().values(), key=lambda patch: patch.waits_for == TRANSFER)
    for patch in patches:
        importlib.import_module(patch.waits_for)
        kernels = patch.mends().kernels(patch.name, chips.read(chips.USUAL)) if patch.mends else []
        edited = dict.fromkeys(edit.target for edit in [*patch.edits(), *kernels])
        found[patch.name] = [target for target in edited if not target.startswith("npu_compat.")]
    for patch in patches:
        for module, edits in patch.edits_after.items():
            importlib.import_module(module)
            found[patch.name] += [it.target for it in edits() if it.target not in found[patch.name]]
    return found


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        json.dump(targets(), output)

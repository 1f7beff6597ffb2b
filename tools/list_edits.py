"""Print, as JSON, what each patch edits on this release. Run it as list_overrides.py is run."""

import importlib
import json
import os

from npu_compat._core import catalogue
from npu_compat.helpers import TRANSFER, chips


def targets() -> dict[str, list[str]]:
    found = {}
    # `transfer_to_npu` changes what the others would edit, so it is imported last.
    for patch in sorted(
        catalogue.built_in().values(), key=lambda patch: patch.waits_for == TRANSFER
    ):
        importlib.import_module(patch.waits_for)
        kernels = patch.mends().kernels(patch.name, chips.read(chips.USUAL)) if patch.mends else []
        edited = dict.fromkeys(edit.target for edit in [*patch.edits(), *kernels])
        found[patch.name] = [target for target in edited if not target.startswith("npu_compat.")]
    return found


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        json.dump(targets(), output)

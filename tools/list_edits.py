"""Print, as JSON, what each patch edits on this release. Run it as list_overrides.py is run."""

import importlib.util
import json
import os

from npu_compat import Patch
from npu_compat._core import catalogue
from npu_compat.helpers import TRANSFER, chips


def needs_the_translator(patch: Patch) -> bool:
    return patch.waits_for == TRANSFER or "transfer" in patch.requires


def targets() -> dict[str, list[str]]:
    found = {}
    # `transfer_to_npu` changes what the others would edit, so it is imported last.
    patches = sorted(catalogue.built_in().values(), key=needs_the_translator)
    for patch in patches:
        importlib.import_module(patch.waits_for)
        kernels = patch.mends().kernels(patch.name, chips.read(chips.USUAL)) if patch.mends else []
        found[patch.name] = [edit.target for edit in [*patch.edits(), *kernels]]
    for patch in patches:
        for module, edits in patch.edits_after.items():
            if importlib.util.find_spec(module.partition(".")[0]):
                importlib.import_module(module)
                found[patch.name] += [edit.target for edit in edits()]
    return {
        name: [target for target in dict.fromkeys(edited) if not target.startswith("npu_compat.")]
        for name, edited in found.items()
    }


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        json.dump(targets(), output)

"""Print, as JSON, what the hunt finds in the subjects that match a pattern, for tools/hunt.py."""

import json
import re
import sys

import hunt
import in_forks
import torch


def search(name, variant=None):
    # Older releases would give each convolution to an aclop kernel, which cannot be checked.
    torch.npu.config.allow_internal_format = False
    return hunt.search(name, variant)


def by_variant(name, ending):
    """The subject has crashed its process, so each variant gets one of its own."""

    def crashed(variant, ending):
        return {"counts": {"crashes": 1}, "notes": [["crashes", variant, "any", ending, ""]]}

    variants = list(dict.fromkeys(case.variant for case in hunt.SUBJECTS[name]()))
    parts = in_forks.answers(lambda variant: search(name, variant), variants, crashed).values()
    counts = sum((hunt.Counter(part["counts"]) for part in parts), hunt.Counter())
    return {"counts": counts, "notes": [note for part in parts for note in part["notes"]]}


if __name__ == "__main__":
    in_forks.prepare()
    names = [name for name in hunt.SUBJECTS if re.fullmatch(sys.argv[1], name)]
    print("", json.dumps(in_forks.answers(search, names, by_variant)), sep="\n")

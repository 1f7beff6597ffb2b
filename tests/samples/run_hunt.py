"""Print, as JSON, what the hunt finds in the subjects that match a pattern, for tools/hunt.py."""

import json
import os
import re
import sys
from collections import Counter, defaultdict

import hunt
import in_forks
import torch
from hunt.explained import explanation_of, should_be_mended


def search(name, variant=None):
    # Older releases would give each convolution to an aclop kernel, which cannot be checked.
    torch.npu.config.allow_internal_format = False
    return hunt.search(name, variant)


def by_variant(name, ending):
    """The subject has crashed its process, so each variant gets one of its own."""

    def crashed(variant, ending):
        return {"counts": {"wrong": 1}, "notes": [["wrong", variant, "any dtype", ending, ""]]}

    variants = list(dict.fromkeys(case.variant for case in hunt.SUBJECTS[name]()))
    parts = in_forks.answers(lambda variant: search(name, variant), variants, crashed).values()
    counts = sum((Counter(part["counts"]) for part in parts), Counter())
    return {"counts": counts, "notes": [note for part in parts for note in part["notes"]]}


def summary(by_subject):
    found = {"counts": Counter(), "wrong": defaultdict(list), "unexplained": [], "others": []}
    for name, of_subject in by_subject.items():
        found["counts"].update(of_subject["counts"])
        for verdict, variant, dtype, detail, case in of_subject["notes"]:
            explanation = (
                explanation_of(name, f"{variant}, {dtype}") if verdict == "wrong" else verdict
            )
            line = f"{name}, {variant}, {dtype}: {explanation or 'wrong'}: {detail} | {case}"
            is_left = os.environ["NPU_COMPAT"] != "off" and should_be_mended(explanation)
            found["others" if explanation and not is_left else "unexplained"].append(line)
            if verdict == "wrong":
                found["wrong"][name].append(f"{variant}, {dtype}")
    return {**found, "wrong": {name: "; ".join(cases) for name, cases in found["wrong"].items()}}


if __name__ == "__main__":
    in_forks.prepare()
    names = [name for name in hunt.SUBJECTS if re.fullmatch(sys.argv[1], name)]
    if not names:
        sys.exit(f"no subject matches {sys.argv[1]!r}")
    found = summary(in_forks.answers(search, names, by_variant))
    print("", json.dumps({"cann": os.environ["NPU_COMPAT_SIM_CANN"], **found}), sep="\n")

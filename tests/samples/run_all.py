"""Print, as JSON, what becomes of each of torch's samples here. tools/samples.py runs this."""

import json
import sys

import compare
import fates
import in_forks


def fates_in(name, dtype):
    """None for a sample for which the CPU has no result."""
    operator = compare.OPERATORS[name]
    for sample in compare.samples_of(operator, dtype):
        yield fates.fate_of(fates.case_of(name, "plain", compare.outcome, operator, sample, dtype))


def fates_of(name):
    return {fates.name_of(dtype): list(fates_in(name, dtype)) for dtype in compare.DTYPES}


def crashed(name, ending):
    """It counts against each sample of the operator."""
    operator, fate = compare.OPERATORS[name], fates.Fate(fates.RAISES, ending)
    return {
        fates.name_of(dtype): [fate for _ in compare.samples_of(operator, dtype)]
        for dtype in compare.DTYPES
    }


if __name__ == "__main__":
    in_forks.prepare()
    names = sys.argv[1:] or sorted(compare.OPERATORS)
    print("", json.dumps(in_forks.answers(fates_of, names, crashed)), sep="\n")

"""The operators of `op_db`, in every variant."""

import functools

import compare
import fates
import torch

from .variants import ROUNDED, VARIANTS

SAMPLES_OF_EACH = 6


def spread(samples):
    """Some from the whole list, whose first ones are often alike."""
    places = {part * len(samples) // SAMPLES_OF_EACH for part in range(SAMPLES_OF_EACH)}
    return [samples[place] for place in sorted(places)] if samples else []


def in_every_variant(name, operator, samples_of):
    chosen = functools.cache(lambda dtype: spread(list(samples_of(dtype))))
    for variant, (way, dtypes) in VARIANTS.items():
        for dtype in dtypes:
            precision = torch.float16 if variant in ROUNDED else dtype
            for sample in chosen(dtype):
                case = fates.case_of(name, variant, way, operator, sample, precision)
                yield case._replace(dtype=dtype)


SUBJECTS = {
    name: functools.partial(
        in_every_variant, name, operator, functools.partial(compare.samples_of, operator)
    )
    for name, operator in compare.OPERATORS.items()
}

"""Which versions of CANN, torch_npu and numpy go together."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from .._core import installed
from .problem import Problem


class _Train(NamedTuple):
    """The releases that Huawei has published together."""

    #: The one that they came out with, and the oldest and the newest that they are said to work on.
    cann: str
    oldest: str
    newest: str
    releases: str


#: From COMPATIBILITY.en.md in Ascend/pytorch@9e73e708, and the tables of compatible versions in
#: its release notes, there and at v7.3.1 and v26.0.1. Those have nothing on the first five.
_TRAINS = [
    _Train("7.0.0", "7.0.0", "7.0.0", "2.1.0"),
    _Train("8.0.RC1", "8.0.RC1", "8.0.RC1", "2.1.0.post4 2.2.0"),
    _Train("8.0.RC2", "8.0.RC2", "8.0.RC2", "2.1.0.post6 2.2.0.post2 2.3.1"),
    _Train("8.0.RC3", "8.0.RC3", "8.0.RC3", "2.1.0.post8 2.3.1.post2 2.4.0"),
    _Train("8.0.0", "8.0.0", "8.0.0", "2.1.0.post10 2.3.1.post4 2.4.0.post2"),
    _Train("8.1.RC1", "8.0.RC2", "8.3.RC1", "2.1.0.post12 2.3.1.post6 2.4.0.post4 2.5.1"),
    _Train("8.2.RC1", "8.0.RC2", "8.3.RC1", "2.1.0.post13 2.5.1.post1 2.6.0"),
    _Train("8.3.RC1", "8.0.RC2", "8.3.RC1", "2.1.0.post17 2.6.0.post3 2.7.1 2.8.0"),
    _Train("8.5.0", "8.0.0", "9.1.0", "2.6.0.post5 2.7.1.post2 2.8.0.post2 2.9.0"),
    _Train("9.0.0", "8.1.RC1", "9.1.0", "2.7.1.post4 2.8.0.post4 2.9.0.post2 2.10.0"),
    _Train("9.1.0", "8.5.0", "9.1.0", "2.7.1.post8 2.9.0.post6 2.10.0.post4 2.11.0 2.12.0"),
]
_TRAIN_OF = {Version(release): train for train in _TRAINS for release in train.releases.split()}
_NEWEST_THAT_NEEDS_NUMPY_1 = (8, 2)


def _series(cann: str) -> tuple[int, ...]:
    """8.3.RC1 and 8.3.RC2 are of one, and either will do."""
    return tuple(int(number) for number in re.findall(r"\d+", cann)[:2])


def pair_problems(torch_npu: str, cann: str) -> Iterator[Problem]:
    """A CANN that is newer than the table gets the benefit of the doubt."""
    release = Version(installed.public(torch_npu))
    train = _TRAIN_OF.get(release) or _latest_before(release)
    if train is None or _series(cann) > _series(_TRAINS[-1].newest):
        return
    is_too_new = release in _TRAIN_OF and _series(cann) > _series(train.newest)
    if is_too_new or _series(cann) < _series(train.oldest):
        supported = f"{train.oldest} or later"
        if release in _TRAIN_OF:
            supported = " to ".join(dict.fromkeys([train.oldest, train.newest]))
        problem = f"torch_npu {release} is for CANN {supported}, and this is CANN {cann}"
        yield Problem(problem, _remedy(release, train.cann, cann))


def _latest_before(release: Version) -> _Train | None:
    """A release that is not in the table came after its own line's earlier ones, and after the
    first of each earlier line."""
    earlier = [
        train
        for other, train in _TRAIN_OF.items()
        if other < release and (other.release[:2] == release.release[:2] or not other.post)
    ]
    return max(earlier, key=_TRAINS.index, default=None)


def _remedy(release: Version, wanted: str, cann: str) -> str:
    partners = [other for other, its in _TRAIN_OF.items() if _series(its.cann) == _series(cann)]
    of_this_line = [other for other in partners if other.release[:2] == release.release[:2]]
    if of_this_line:
        return f"install torch_npu=={of_this_line[-1]}, or CANN {wanted}"
    if partners:
        return f"install CANN {wanted}, or torch_npu=={max(partners)} with the torch of its line"
    return f"install CANN {wanted}"


def numpy_problems(cann: str) -> Iterator[Problem]:
    numpy = installed.version_of("numpy")
    if numpy and Version(numpy).major >= 2 and _series(cann) <= _NEWEST_THAT_NEEDS_NUMPY_1:
        yield Problem(f"CANN {cann} needs numpy 1, and this is numpy {numpy}", NUMPY_1)


NUMPY_1 = 'pip install "numpy<2"'

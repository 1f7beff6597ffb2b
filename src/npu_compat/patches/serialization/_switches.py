"""Which patches are on, for the wrappers that they share."""

from typing import Literal

from npu_compat import Replace


class on:
    pinned = False
    save = False
    #: `pickle`, on a release that overrides `Tensor.__reduce_ex__`.
    stock_form = False


def switch(name: Literal["pinned", "save", "stock_form"]) -> Replace:
    """The edit that sets one of those for as long as a patch is installed."""
    return Replace(f"{__name__}:on.{name}", True)

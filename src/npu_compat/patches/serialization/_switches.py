"""Which patches are on, for the wrappers that they share."""

from npu_compat import Replace


class on:
    pinned = False
    save = False
    #: `pickle`, on a release that overrides `Tensor.__reduce_ex__`.
    stock_form = False


def switch(name: str) -> Replace:
    return Replace(f"{__name__}:on.{name}", True)

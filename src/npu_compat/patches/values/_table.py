"""Every row of this patch. Each family's file declares its own."""

from npu_compat.helpers.mends import Table

from . import _arithmetic, _copies, _indexing, _random, _reductions

TABLE = Table(_arithmetic.TABLE, _copies.TABLE, _indexing.TABLE, _random.TABLE, _reductions.TABLE)

"""Every row of this patch. Each family's file declares its own, beside their formulas."""

from npu_compat.helpers.mends import Table

from . import _arithmetic, _layers, _optimizers, _scatter, _transformer

TABLE = Table(
    _arithmetic.TABLE, _layers.TABLE, _scatter.TABLE, _optimizers.TABLE, _transformer.TABLE
)

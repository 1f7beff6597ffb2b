"""Every row of this patch. Each family's file declares its own, beside their formulas."""

from npu_compat.helpers.mends import Table

from . import (
    _arithmetic,
    _attention,
    _collectives,
    _compositions,
    _copies,
    _derivatives,
    _dimensions,
    _dropout,
    _factories,
    _float64,
    _host,
    _indexing,
    _layouts,
    _operands,
    _pooling,
    _products,
)

TABLE = Table(
    _operands.TABLE,
    _factories.TABLE,
    _float64.TABLE,
    _compositions.TABLE,
    _dimensions.TABLE,
    _arithmetic.TABLE,
    _indexing.TABLE,
    _products.TABLE,
    _dropout.TABLE,
    _derivatives.TABLE,
    _pooling.TABLE,
    _attention.TABLE,
    _copies.TABLE,
    _layouts.TABLE,
    _collectives.TABLE,
    _host.TABLE,
)

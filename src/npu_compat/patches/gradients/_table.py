"""Every row of this patch. Each family's file declares its own."""

from npu_compat.helpers.mends import Table

from . import _backward, _factorisations, _forward, _fused

TABLE = Table(_forward.TABLE, _backward.TABLE, _factorisations.TABLE, _fused.TABLE)

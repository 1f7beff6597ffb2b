"""What a patch needs of torch and torch_npu. Importing this imports neither.

The modules beside this one have more; docs/writing-a-patch.md lists them.
"""

from ._modules import (
    TRANSFER,
    as_npu,
    import_transfer,
    is_from_torch_npu,
    is_started,
    stock,
    torch,
    torch_npu,
)

__all__ = [
    "TRANSFER",
    "as_npu",
    "import_transfer",
    "is_from_torch_npu",
    "is_started",
    "stock",
    "torch",
    "torch_npu",
]

"""Max pooling's indices as positions, in int64.

In their place torch_npu gives a mask, int32, or from its `aclop` kernel for three dimensions the
values themselves. Each suits its own backward, so it stays wherever the caller drops the indices.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import NEVER, Operand, Within, all_of
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, Table

from . import _host
from ._refusals import DTYPE_IS_REFUSED

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_IN_2D, _IN_3D = "max_pool2d_with_indices", "max_pool3d_with_indices"
_ADAPTIVE = "adaptive_max_pool3d"
_KEEPS_THE_INDICES = all_of(*(~Within(f"aten::max_pool{count}d") for count in (1, 2, 3)))
#: Nothing that torch_npu gives in their place is int64.
_HAS_POSITIONS = Operand("indices", "int64")

#: By an operator's name and the operand's dtype, that of the positions which its `aclnn` kernel has
#: given, or None if it gave none. That depends on the chip, the release, CANN and a setting.
_seen: dict[tuple[str, torch.dtype], torch.dtype | None] = {}


def _has_aclnn(name: str, args: tuple[Any, ...]) -> bool:
    """The adaptive one has no other kernel."""
    return name.endswith(_ADAPTIVE) or not kernels.uses_jit_kernels(args)


def _with_depth(sizes: list[int], depth: int) -> list[int]:
    """A window's sizes with one for a third dimension. One number stands for height and width."""
    return [depth, sizes[0], sizes[-1]] if sizes else []


def _by_three_dimensions(call: dict[str, Any]) -> tuple[Tensor, Tensor]:
    values, indices = torch.ops.aten.max_pool3d_with_indices(
        call["self"].unsqueeze(-3),
        _with_depth(call["kernel_size"], 1),
        _with_depth(call.get("stride", []), 1),
        _with_depth(call.get("padding", [0]), 0),
        [1, 1, 1],
        call.get("ceil_mode", False),
    )
    return values.squeeze(-3), indices.squeeze(-3)


@TABLE.wrapper([_IN_2D, _IN_3D], _KEEPS_THE_INDICES & ~DTYPE_IS_REFUSED, WRONG, reported_if=NEVER)
@TABLE.wrapper(_ADAPTIVE, Operand("self"), WRONG, reported_if=NEVER)
def with_positions(operator: OpOverload, original: Function, /, *args: Any) -> Any:
    """From the kernel if it has positions, else from that for three dimensions, else the CPU."""
    name, call = operator._schema.name, kernels.by_name(operator, args, {})
    with kernels.plainly():
        has_aclnn = _has_aclnn(name, args)
        kernel = name, call["self"].dtype
        if has_aclnn and (kernel not in _seen or _seen[kernel]):
            values, indices = original(*args)
            _seen[kernel] = indices.dtype if indices.dtype in (torch.int32, torch.int64) else None
            if _seen[kernel]:
                return values, indices.long()
        # Nothing in the chip's data says that it dilates a window in three dimensions.
        is_dilated = any(step != 1 for step in call.get("dilation", []))
        if name.endswith(_IN_2D) and has_aclnn and not is_dilated:
            return _by_three_dimensions(call)
        return _host.through_the_cpu(operator, args, {})


@TABLE.formula([f"{_IN_2D}.out", f"{_IN_3D}.out", f"{_ADAPTIVE}.out"], Operand("self"), WRONG)
@TABLE.formula(
    [f"{name}_backward.grad_input" for name in (_IN_2D, _IN_3D, _ADAPTIVE)],
    _HAS_POSITIONS,
    WRONG,
    reported_if=NEVER,
)
def without_out(operator: OpOverload, *args: Any) -> Any:
    """By the overload that has no `out=`."""
    return operator(*args)


@TABLE.wrapper(
    [f"{name}_backward" for name in (_IN_2D, _IN_3D, _ADAPTIVE)],
    _HAS_POSITIONS,
    WRONG,
    reported_if=NEVER,
)
def from_positions(operator: OpOverload, original: Function, /, *args: Any) -> Tensor:
    """By the kernel if it takes positions, and otherwise by `scatter_add`."""
    name = operator._schema.name.removesuffix("_backward")
    grad, x, *_, indices = args
    with kernels.plainly():
        dtype = _seen.get((name, x.dtype))
        if dtype and _has_aclnn(name, args):
            return original(*args[:-1], indices.to(dtype))
        start = -2 if name.endswith(_IN_2D) else -3
        wide = torch.promote_types(x.dtype, torch.float32)
        sums = x.new_zeros(x.shape, dtype=wide).flatten(start)
        sums.scatter_add_(-1, indices.flatten(start), grad.flatten(start).to(wide))
        return sums.view(x.shape).to(x.dtype)

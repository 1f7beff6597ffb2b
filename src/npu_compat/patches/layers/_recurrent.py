"""Packed sequences, and dropout between recurrent layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import OneOf, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_DROPS_BETWEEN_LAYERS = (
    ~OneOf("dropout", (0,)) & OneOf("train", (True,)) & ~OneOf("num_layers", (1,))
)


@TABLE.wrapper("lstm.input lstm.data gru.input", _DROPS_BETWEEN_LAYERS, WRONG, above_autograd=True)
def a_layer_at_a_time(operator: OpOverload, _: Function, /, *args: Any) -> Any:
    """One layer at a time, with dropout between."""
    call = kernels.by_name(operator, args, {})
    rows, states, weights = args[0], call["hx"], call["params"]
    directions = 2 if call["bidirectional"] else 1
    count = len(weights) // call["num_layers"]
    last_states = []
    for layer in range(call["num_layers"]):
        own = slice(layer * directions, (layer + 1) * directions)
        one_layer = {
            **call,
            "hx": kernels.map_tensors(lambda state, own=own: state[own], states),  # type: ignore[misc]
            "params": weights[layer * count : (layer + 1) * count],
            "num_layers": 1,
            "dropout": 0.0,
        }
        _, *others = one_layer.values()
        rows = torch.dropout(rows, call["dropout"], True) if layer else rows
        rows, *last = operator(rows, *others)
        last_states.append(last)
    return rows, *(torch.cat(of_each_layer) for of_each_layer in zip(*last_states))


@TABLE.wrapper("_pack_padded_sequence", Operand("input"), WRONG)
def packed_as_stock(operator: OpOverload, _: Function, /, *args: Any) -> Any:
    """By stock torch's kernel, which leaves the padding out."""
    with kernels.plainly():
        return kernels.run_stock(operator, "CompositeExplicitAutograd", *args)


TABLE.composition("_pad_packed_sequence gru.data", Operand("data"), WRONG)


@TABLE.wrapper("lstm.data", Operand("batch_sizes", traits="on_cpu"), WRONG)
def over_a_padded_block(
    _: OpOverload, original: Function, rows: Tensor, batch_sizes: Tensor, *args: Any
) -> Any:
    """The rows are padded for the kernel, and its results are packed again."""
    is_kept = torch.arange(int(batch_sizes[0]), device="cpu") < batch_sizes[:, None]
    sizes = batch_sizes.to(rows.device)
    if is_kept.all():
        block, *states = original(rows, sizes, *args)
        return block.flatten(0, -2), *states
    places = is_kept.flatten().nonzero().flatten().to(rows.device)
    padded = rows.new_zeros(is_kept.numel(), rows.shape[1]).index_add(0, places, rows)
    block, *states = original(padded, sizes, *args)
    return block.flatten(0, -2).index_select(0, places), *states

"""Recurrent layers, where a device's operators take or do what the CPU's do not."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...helpers import kernels
from .._formulas import formula


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@formula("aten::_thnn_fused_lstm_cell")
def lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


@formula("aten::_thnn_fused_gru_cell")
def gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    last: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset = (input_reset + hidden_reset).sigmoid()
    update = (input_update + hidden_update).sigmoid()
    candidate = (input_new + reset * hidden_new).tanh()
    return candidate + update * (last - candidate), candidate


@formula("aten::lstm.data")
def lstm_over_a_block(rows: Tensor, batch_sizes: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """op-plugin's LstmKernelNpu.cpp reads a row for each step of each sample, padding and all."""
    sizes = batch_sizes.cpu()
    is_kept = torch.arange(int(sizes[0]), device="cpu") < sizes[:, None]
    if len(rows) != is_kept.numel():  # The usual way packs a sequence as the CPU does.
        return tuple(kernels.as_composed(torch.ops.aten.lstm.data, rows, batch_sizes, *args))
    places = is_kept.flatten().nonzero().flatten().to(rows.device)
    packed = rows.view(is_kept.numel(), rows.shape[1]).index_select(0, places)
    outputs, *states = kernels.as_composed(torch.ops.aten.lstm.data, packed, sizes, *args)
    block = outputs.new_zeros(is_kept.numel(), outputs.shape[1]).index_add(0, places, outputs)
    # torch_npu's own `LSTM.forward` sends the sizes to the device, and flattens the result.
    return block.unflatten(0, is_kept.shape) if batch_sizes.is_npu else block, *states

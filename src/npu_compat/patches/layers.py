"""`nn.LSTM` **computes with stale weights**, with no error, under `functional_call` or a
parametrization.

```python
lstm = torch.nn.LSTM(3, 4)
torch.func.functional_call(lstm, other_weights, inputs)  # It uses its own weights.
```

It also refuses one sequence without a batch, does not take `input=`, and cannot be scripted.
`SyncBatchNorm` raises on the CPU, even in `eval()`.

**Cause.** torch_npu replaces both `forward` methods with edited copies of old ones. The device
needs the edits for a packed sequence, and for statistics that are shared between ranks.

**With the patch**, those two cases go to torch_npu, with fresh weights, and all others to stock
torch.

**Why it is on request.** torch_npu's name for the first parameter, `input1`, is no longer accepted.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from npu_compat import Edit, Function, Patch, Replace, Wrap, record_use
from npu_compat.helpers import is_from_torch_npu, samples, stock, torch

_LSTM = "torch.nn.modules.rnn:LSTM.forward"
_SYNC_NORM = "torch.nn.modules.batchnorm:SyncBatchNorm.forward"


def _lstm(on_device: Function, original: Function, layer: Any, inputs: Any, state: Any) -> Any:
    if isinstance(inputs, torch.nn.utils.rnn.PackedSequence) and inputs.data.device.type == "npu":
        layer._update_flat_weights()
        return on_device(layer, inputs, state)
    record_use("layers")
    return original(layer, inputs, state)


def _sync_norm(on_device: Function, original: Function, layer: Any, inputs: torch.Tensor) -> Any:
    if inputs.device.type == "npu":
        return on_device(layer, inputs)
    record_use("layers")
    return original(layer, inputs)


def _edits() -> Iterator[Edit]:
    """Put stock's function under each wrapper, as that is the source that TorchScript compiles."""
    if is_from_torch_npu(torch.nn.LSTM.forward):
        yield Replace(_LSTM, stock(_LSTM, None))
        yield Wrap(_LSTM, functools.partial(_lstm, torch.nn.LSTM.forward))
    if is_from_torch_npu(torch.nn.SyncBatchNorm.forward):
        yield Replace(_SYNC_NORM, stock(_SYNC_NORM))
        yield Wrap(_SYNC_NORM, functools.partial(_sync_norm, torch.nn.SyncBatchNorm.forward))


def lstm_uses_the_weights_it_is_given() -> None:
    lstm = torch.nn.LSTM(3, 4)
    zeros = {name: torch.zeros_like(weight) for name, weight in lstm.named_parameters()}
    output = torch.func.functional_call(lstm, zeros, torch.ones(5, 2, 3))[0]
    samples.expect(not output.any(), "wrong values")


def lstm_takes_one_sequence_by_keyword() -> None:
    samples.expect(torch.nn.LSTM(3, 4)(input=torch.ones(5, 3))[0].shape == (5, 4), "wrong shape")


def lstm_can_be_scripted() -> None:
    lstm, inputs = torch.nn.LSTM(3, 4), torch.ones(5, 2, 3)
    samples.expect_same(torch.jit.script(lstm).forward__0(inputs)[0], lstm(inputs)[0])


def sync_batch_norm_on_the_cpu() -> None:
    inputs = torch.ones(2, 3)
    samples.expect_same(
        torch.nn.SyncBatchNorm(3).eval()(inputs), torch.nn.BatchNorm1d(3).eval()(inputs)
    )


PATCH = Patch(
    name="layers",
    fault="has an LSTM or a SyncBatchNorm that differs from stock",
    edits=_edits,
    symptoms=(
        "TypeError: _lstm_forward() got an unexpected keyword argument 'input'",
        "permute_hidden(__torch__.torch.nn.modules.rnn.LSTM self",
        "Variable 'hx' previously had type Tensor (inferred) but is now being assigned",
        "ValueError: SyncBatchNorm expected input tensor to be on NPU or GPU",
    ),
    reproducers=(
        lstm_uses_the_weights_it_is_given,
        lstm_takes_one_sequence_by_keyword,
        lstm_can_be_scripted,
        sync_batch_norm_on_the_cpu,
    ),
    default=False,
)

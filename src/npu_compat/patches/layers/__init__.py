"""`nn.LSTM` **computes with stale weights**, with no error, under `functional_call` or a
parametrization.

```python
lstm = torch.nn.LSTM(3, 4)
torch.func.functional_call(lstm, other_weights, inputs)  # It uses its own weights.
```

There are more faults with no error:

- **`dropout=` is ignored** between the layers of an `nn.LSTM` or an `nn.GRU` on the NPU.
- **A packed sequence keeps its padding.** So `data` has extra rows, `pad_packed_sequence` ignores
  `padding_value`, and `nn.GRU` and `nn.RNN` read the wrong rows.

`nn.LSTM` also refuses one sequence without a batch, does not take `input=`, and cannot be scripted.
`SyncBatchNorm` raises on the CPU, even in `eval()`.

**Cause.** torch_npu replaces both `forward` methods with edited copies of old ones. Its kernel for
an LSTM reads a padded block, so it packs by reshaping. Its recurrent kernels keep every value,
whatever `dropout` is.

**With the patch**, stock torch's `forward` runs, unless statistics are shared between ranks on the
NPU. It takes torch_npu's name `input1=` too. Sequences are packed as stock torch packs them, and
are padded again only for the LSTM's kernel. With dropout, the kernel runs one layer at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from npu_compat import Edit, Function, Patch, Replace, Wrap, record_use
from npu_compat.faults.values import padding_of_a_packed_sequence
from npu_compat.helpers import is_from_torch_npu, samples, stock, torch

if TYPE_CHECKING:
    from npu_compat.helpers.mends import Table

_LSTM = "torch.nn.modules.rnn:LSTM.forward"
_SYNC_NORM = "torch.nn.modules.batchnorm:SyncBatchNorm.forward"


def _lstm(
    original: Function, self: Any, input: Any = None, hx: Any = None, *, input1: Any = None
) -> Any:
    record_use("layers")
    return original(self, input1 if input is None else input, hx)


def _sync_norm(
    on_device: Function, original: Function, self: Any, input: Any = None, *, input1: Any = None
) -> Any:
    inputs = input1 if input is None else input
    if inputs.device.type == "npu":
        return on_device(self, inputs)
    record_use("layers")
    return original(self, inputs)


def _edits() -> Iterator[Edit]:
    """Put stock's function under each wrapper, as that is the source that TorchScript compiles."""
    if is_from_torch_npu(torch.nn.LSTM.forward):
        yield Replace(_LSTM, stock(_LSTM, None))
        yield Wrap(_LSTM, _lstm, new_signature=True)
    if is_from_torch_npu(torch.nn.SyncBatchNorm.forward):
        yield Replace(_SYNC_NORM, stock(_SYNC_NORM))
        wrapper = functools.partial(_sync_norm, torch.nn.SyncBatchNorm.forward)
        yield Wrap(_SYNC_NORM, wrapper, new_signature=True)


def _mends() -> Table:
    from ._recurrent import TABLE  # Only here, as a job may never start the device.

    return TABLE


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
    fault="gives recurrent layers stale weights, padding or no dropout",
    edits=_edits,
    mends=_mends,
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
        padding_of_a_packed_sequence,
    ),
    mends_wrong_results=True,
)

"""Some operators that training loops call **run on the CPU**. Each call waits for the device, and
copies its operands both ways. For a fused optimizer, that is the whole model and its state.

```python
torch.optim.Adam(model.parameters(), fused=True).step()
```

**Cause.** torch_npu has no kernel for them, and falls back to the CPU's.

**With the patch**, these stay on the device, with no wait, in forward and in backward:

- fused Adam, AdamW and SGD, with a gradient scaler or a learning rate that is a tensor;
- `huber_loss`, `weight_norm` and `scatter_reduce`;
- `hypot`, `fmax`, `fmin` and the bit shifts;
- `nn.TransformerEncoderLayer` in eval, and `nn.TransformerEncoder`, which unpatched raises there
  for a mask of padding.

[Mends](mends.md#fallbacks) lists the calls. Where the release has a kernel of its own, that
stays. The exceptions are the steps of torch_npu's fused optimizers. Adam's can fall back. AdamW's
and SGD's need a wait under a gradient scaler, and SGD's refuses to run without a momentum.

**Limits.**

- It is on request, since it rounds in its own way and takes more device memory. An optimizer works
  on float32 copies of 16 million elements at a time, or of one parameter if that is larger.
- Each call is several of the chip's operators. That it is faster on a chip has not been measured.
- float64, complex and boolean operands still go to the CPU, as do the other operators that
  torch_npu lacks. The backward of `scatter_reduce(…, "prod")` waits, as in stock torch.
- In JIT mode, and for a private format, so do the shifts and `scatter_reduce`. The kernels that
  torch_npu then uses would divide integers in float32.
- It needs torch 2.4.
"""

from __future__ import annotations

import os
import re
import tempfile
import warnings
from typing import TYPE_CHECKING, Any

from npu_compat import Patch, Wrap
from npu_compat.helpers import samples, torch

if TYPE_CHECKING:
    from npu_compat.helpers.mends import Table

_FALLS_BACK = "is not currently supported on the NPU"
_IN_THE_WARNING = """
    _fused_adam_ _fused_sgd_ huber_loss scatter_reduce hypot fmax fmin
    bitwise_left_shift bitwise_right_shift
"""


def _mends() -> Table:
    from ._table import TABLE  # Only here, as most jobs never turn this patch on.

    return TABLE


def _edits() -> list[Wrap]:
    from ._transformer import WITHOUT_NESTING

    return [WITHOUT_NESTING]


def _steps(device: str) -> list[torch.Tensor]:
    weight, gradient, average, square = (torch.ones(4).to(device) for _ in range(4))
    shared: dict[str, Any] = {"lr": 0.1, "weight_decay": 0.0, "maximize": False}
    adam: dict[str, Any] = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False}
    count = torch.ones(()).to(device)
    torch._fused_adam_([weight], [gradient], [average], [square], [], [count], **shared, **adam)
    sgd: dict[str, Any] = {"momentum": 0.9, "dampening": 0.0, "nesterov": False}
    torch._fused_sgd_([weight], [gradient], [average], is_first_step=False, **shared, **sgd)
    return [weight, average, square]


def _everyday_calls(device: str) -> list[torch.Tensor]:
    rising, falling = (torch.linspace(-end, end, 4).to(device) for end in (2, -3))
    index = torch.tensor([2, 0, 2, 2]).to(device)
    large = torch.tensor([2**61 + 12345, -(2**61) - 77]).to(device)  # No float holds these.
    return [
        torch.nn.functional.huber_loss(rising, falling),
        rising.scatter_reduce(0, index, falling, "amax"),
        rising.hypot(falling),
        rising.fmax(falling),
        rising.fmin(falling),
        large.bitwise_left_shift(1),
        large.bitwise_right_shift(3),
    ]


def _expect_no_fallback(compute: Any) -> None:
    """Some releases give their warning from C++, so all that goes to standard error is read."""
    with tempfile.TemporaryFile("w+") as log, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            results = compute("npu")
        finally:
            os.dup2(standard_error, 2)
        log.seek(0)
        lines = [*log, *(str(warning.message) for warning in caught)]
    fallbacks = re.findall(f"'aten::\\S+ {_FALLS_BACK}", "\n".join(lines))
    samples.expect(not fallbacks, "; ".join(fallbacks))
    for result, expected in zip(results, compute("cpu")):
        samples.expect_close(result, expected)


def fused_optimizers_stay_on_the_device() -> None:
    _expect_no_fallback(_steps)


def everyday_calls_stay_on_the_device() -> None:
    _expect_no_fallback(_everyday_calls)


PATCH = Patch(
    name="fallbacks",
    fault="runs operators of training loops on the CPU",
    edits=_edits,
    mends=_mends,
    reproducers=(fused_optimizers_stay_on_the_device, everyday_calls_stay_on_the_device),
    symptoms=[f"'aten::{name}…' {_FALLS_BACK}" for name in _IN_THE_WARNING.split()],
    default=False,
    needs_torch=">=2.4",
)

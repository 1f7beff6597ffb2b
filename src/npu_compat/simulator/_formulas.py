"""Operators that have no CPU kernel, in torch operations, which give them their gradients too."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ._attention import npu_fusion_attention

Tensor = Any
_libraries: list[Any] = []


def npu_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    if x.shape[x.dim() - gamma.dim() :] != gamma.shape:
        raise RuntimeError(f"npu_rms_norm: gamma's {gamma.shape} does not end x's {x.shape}")
    mean_square = x.float().square().mean(list(range(-gamma.dim(), 0)), keepdim=True)
    inverse_rms = (mean_square + epsilon).rsqrt()
    return (x * inverse_rms * gamma).to(x.dtype), inverse_rms.detach()


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Any:
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


def npu_rotary_mul(
    x: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half", rotate: Tensor = None
) -> Tensor:
    if rotary_mode not in ("half", "interleave"):
        raise RuntimeError(f"npu_rotary_mul: rotary_mode is half or interleave, not {rotary_mode}")
    shape, axis = ((2, -1), -2) if rotary_mode == "half" else ((-1, 2), -1)
    real, imaginary = x.unflatten(-1, shape).unbind(axis)
    turned = torch.stack([-imaginary, real], axis).flatten(-2) if rotate is None else x @ rotate
    return (x.float() * cos + turned.float() * sin).to(x.dtype)


def npu_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    if x.shape[dim] % 2:
        raise RuntimeError(f"npu_swiglu: dimension {dim} has the odd size {x.shape[dim]}")
    gate, value = x.float().chunk(2, dim)
    return (gate * gate.sigmoid() * value).to(x.dtype)


def npu_silu(x: Tensor) -> Tensor:
    return torch.nn.functional.silu(x)


def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The CPU's kernel takes no generator, so it would draw from the CPU's."""
    kept = 1.0 if train is False else 1 - p
    mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(kept)
    return x * mask * (1 / kept if kept else 0), mask


def _fused_sdp_choice(*args: Any, **kwargs: Any) -> int:
    return 0  # The formula, rather than one of the CPU's fused kernels.


def _biased(gates: Tensor, bias: Tensor) -> Tensor:
    return gates if bias is None else gates + bias


def _thnn_fused_lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    bias1: Tensor = None,
    bias2: Tensor = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, bias1) + _biased(from_hidden, bias2)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _thnn_fused_gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    last: Tensor,
    bias1: Tensor = None,
    bias2: Tensor = None,
) -> tuple[Tensor, Tensor]:
    x, h = _biased(from_input, bias1).chunk(3, 1), _biased(from_hidden, bias2).chunk(3, 1)
    reset, update = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    candidate = (x[2] + reset * h[2]).tanh()
    return candidate + update * (last - candidate), candidate


_FORMULAS: dict[str, tuple[Callable[..., Any], ...]] = {
    "npu": (
        npu_rms_norm,
        npu_add_rms_norm,
        npu_rotary_mul,
        npu_swiglu,
        npu_silu,
        npu_fusion_attention,
    ),
    "aten": (native_dropout, _fused_sdp_choice, _thnn_fused_lstm_cell, _thnn_fused_gru_cell),
}


def _kernel(formula: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(formula)

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:  # Later releases have more arguments.
            raise NotImplementedError(f"{formula.__name__} is not modelled with {error}") from None
        return formula(*args, **kwargs)

    return run


def install() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that a kernel is replaced.
        for namespace, formulas in _FORMULAS.items():
            _libraries.append(library := torch.library.Library(namespace, "IMPL"))
            for formula in formulas:
                if hasattr(getattr(torch.ops, namespace), formula.__name__):
                    for key in "PrivateUse1", "AutogradPrivateUse1":
                        library.impl(formula.__name__, _kernel(formula), key)

"""Gradients that are wrong, or are left out with no error."""

from __future__ import annotations

from typing import Any

from ..helpers import torch, torch_npu
from ._declaration import DERIVATIVES, FUNCTIONS, KERNELS, fault


@fault(KERNELS + "MatmulBackwardKernelNpuOpApi.cpp", fix="beb421be")
def gradient_of_a_matrix_times_a_batch(device: str) -> Any:
    """The gradient of a matrix that multiplies a batch is scrambled

    The samples' gradients are laid side by side with a `view`, and the batch's axis is not moved
    first. The second gradient is wrong for the same reason.
    """
    weight = torch.ones(2, 3).to(device).requires_grad_()
    batch = torch.arange(24.0).view(2, 3, 4).to(device)
    (weight @ batch).backward(torch.arange(16.0).view(2, 2, 4).to(device))
    return weight.grad


@fault(FUNCTIONS)
def gradient_through_a_filled_diagonal(device: str) -> Any:
    """`fill_diagonal_` lets the gradient through to what it has overwritten

    A kernel with no derivative replaces torch's composition. Contrastive losses hide each sample's
    likeness to itself in this way.
    """
    x = torch.ones(2, 2).to(device).requires_grad_()
    (x * 3).fill_diagonal_(0).sum().backward()
    return x.grad


@fault(FUNCTIONS)
def gradient_of_slogdet(device: str) -> Any:
    """`torch.slogdet` has no gradient

    A kernel with no derivative replaces torch's composition. `torch.linalg.slogdet` is right.
    """
    x = torch.tensor([[2.0, 1], [0.5, 3]]).to(device).requires_grad_()
    (torch.slogdet(x)[1] + x.sum()).backward()
    return x.grad


@fault(DERIVATIVES, fix="60cac7a4")
def gradient_of_inverse(device: str) -> Any:
    """`torch.inverse` has no gradient

    A kernel with no derivative replaces torch's composition. `torch.linalg.inv` is right.
    """
    x = torch.tensor([[2.0, 1], [0.5, 3]]).to(device).requires_grad_()
    (torch.inverse(x).sum() + x.sum()).backward()
    return x.grad


@fault(FUNCTIONS, fix="ab405cfa")
def gradient_of_nanmean(device: str) -> Any:
    """`nanmean` has no gradient

    A kernel with no derivative replaces torch's composition.
    """
    x = torch.tensor([2.0, 1]).to(device).requires_grad_()
    (x.nanmean() + x.sum()).backward()
    return x.grad


@fault(FUNCTIONS)
def gradient_over_a_named_dimension(device: str) -> Any:
    """Reductions over a named dimension have no gradient

    Kernels with no derivative replace torch's compositions of `sum`, `mean`, `max`, `min`,
    `logsumexp` and `kthvalue`. torch 2.13 has no names for dimensions.
    """
    x = torch.ones(2).to(device).requires_grad_()
    total = x.refine_names("row").sum("row") if hasattr(x, "refine_names") else x.sum()
    (total + x.sum()).backward()
    return x.grad


@fault(DERIVATIVES, fix="5030abe8")
def gradient_of_the_target_of_kl_div(device: str) -> Any:
    """`kl_div` gives its target no gradient

    The target is declared not to be differentiable. The oldest releases raise for it.
    """
    guess = torch.tensor([-1.0, -2]).to(device).requires_grad_()
    target = torch.tensor([0.2, 0.8]).to(device).requires_grad_()
    (torch.nn.functional.kl_div(guess, target, reduction="sum") + target.sum()).backward()
    return target.grad


@fault(DERIVATIVES)
def gradient_of_the_target_of_bce_with_logits(device: str) -> Any:
    """`binary_cross_entropy_with_logits` gives its target no gradient

    The target is declared not to be differentiable. The oldest releases raise for it.
    """
    logits = torch.tensor([-1.0, 2]).to(device).requires_grad_()
    target = torch.tensor([0.2, 0.8]).to(device).requires_grad_()
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, target)
    (loss + target.sum()).backward()
    return target.grad


@fault(DERIVATIVES, fix="4696c22c")
def gradient_of_add_rms_norm(device: str) -> Any:
    """`npu_add_rms_norm` has no gradient

    It has no derivative, and autograd only warns. The fix makes backward raise.
    """
    x = torch.arange(16.0).view(1, 16).to(device)
    weight = torch.ones(16).to(device).requires_grad_()
    if device == "npu" and hasattr(torch_npu, "npu_add_rms_norm"):
        normalised = torch_npu.npu_add_rms_norm(x, x, weight)[0]
    else:
        normalised = 2 * x * (2 * x).square().mean().rsqrt() * weight
    (normalised.sum() + weight.sum()).backward()
    return weight.grad


@fault("pytorch:torch_npu/csrc/aten/VariableFallbackKernel.cpp")
def gradient_of_a_solve_with_a_transposed_matrix(device: str) -> Any:
    """`linalg.solve` gives a wrong gradient if its matrix is not contiguous

    torch factors the transpose of a contiguous matrix, and backward asks again whether it was one.
    The fallback runs forward on a contiguous copy on the CPU, so the two disagree. The same can
    hold for `linalg.det` and `linalg.slogdet`.
    """
    x = torch.tensor([[2.0, 1], [0.5, 3]]).to(device).requires_grad_()
    torch.linalg.solve(x.t(), torch.tensor([1.0, 2]).to(device)).sum().backward()
    return x.grad


@fault(DERIVATIVES)
def second_gradient_of_bce_with_logits(device: str) -> Any:
    """Second gradients are left out for some losses and layers

    torch_npu's backward operator has no derivative of its own. So a gradient penalty, as in a GAN,
    lacks that term. The same holds for `l1_loss`, `kl_div`, `repeat_interleave`, `affine_grid`,
    `conv_tbc` and, on newer releases, `renorm`.
    """
    x = torch.tensor([0.5, -1, 2]).to(device).requires_grad_()
    loss = torch.nn.functional.binary_cross_entropy_with_logits(x, torch.ones_like(x))
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    (slope.square().sum() + x.sum()).backward()
    return x.grad


@fault(DERIVATIVES)
def second_gradient_of_dropout(device: str) -> Any:
    """The second gradient of dropout is left out, or raises

    Its backward operator has no derivative. Newer releases have torch's, which takes the packed
    mask for one of booleans.
    """
    x, slope = (torch.ones(64).to(device).requires_grad_() for _ in range(2))
    dropped = torch.nn.functional.dropout(x)
    (x_grad,) = torch.autograd.grad(dropped, x, slope, create_graph=True)
    (x_grad.sum() + slope.sum()).backward()
    return (slope.grad - dropped).min()


@fault(DERIVATIVES)
def second_gradient_of_attention(device: str) -> Any:
    """The second gradient of fused attention is left out, or raises

    Its backward operator has no derivative, and autograd only warns. torch's own fused kernels
    raise. The same holds for `npu_rms_norm`, `npu_rotary_mul` and other fused operators.
    """
    x = torch.linspace(0, 1, 32).view(1, 1, 2, 16).to(device).requires_grad_()
    if device == "npu":
        attended = torch.nn.functional.scaled_dot_product_attention(x, x, x)
    else:
        attended = (x @ x.mT / 4).softmax(-1) @ x
    slope = torch.ones_like(x).requires_grad_()
    (x_grad,) = torch.autograd.grad(attended, x, slope, create_graph=True)
    return torch.autograd.grad(x_grad.sum() + slope.sum(), slope)[0]


@fault(DERIVATIVES)
def forward_gradient_of_repeat_interleave(device: str) -> Any:
    """Forward-mode gradients are lost in some operators

    torch_npu's derivative has no forward formula, and the result gets no tangent. The same holds
    for `kl_div`, `inverse`, `slogdet`, `stft`, `softmax` with a dtype, and fused attention. Older
    releases lose it in casts and in real Fourier transforms too, and newer ones in `renorm`.
    """
    forward_ad = torch.autograd.forward_ad
    x = torch.tensor([1.0, 2]).to(device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        return forward_ad.unpack_dual(dual.repeat_interleave(2).sum() + dual.sum()).tangent

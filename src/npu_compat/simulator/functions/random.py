"""Random numbers, and dropout. A seed and an offset settle them, though not as on a chip."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ._registry import Float32, Number, function

_BITS = 8
_PLACES = torch.arange(_BITS, device="cpu")
_BITS_OF_BYTES = (torch.arange(2**_BITS, device="cpu").unsqueeze(1) >> _PLACES & 1).bool()


def _generator(seed: int, offset: int) -> torch.Generator:
    return torch.Generator().manual_seed(hash((seed, offset)) % 2**63)


def _draws(like: Tensor) -> Tensor:
    """Room in which the CPU can draw, whatever the dtype and the strides."""
    return torch.empty(like.shape, dtype=torch.promote_types(like.dtype, torch.float32))


@function("InplaceUniform")
def uniform(x: Tensor, low: float, high: float, seed: int, offset: int) -> None:
    draws = torch.empty(x.shape, dtype=x.dtype) if x.is_floating_point() else _draws(x)
    x.copy_(draws.uniform_(low, high, generator=_generator(seed, offset)))


@function("InplaceNormal")
def normal(x: Tensor, mean: Float32, deviation: Float32, seed: int, offset: int) -> None:
    x.copy_(_draws(x).normal_(mean, deviation, generator=_generator(seed, offset)))


@function("NormalFloatFloat")
def normal_of_numbers(
    mean: Float32, deviation: Float32, seed: int, offset: int, out: Tensor
) -> None:
    normal(out, mean, deviation, seed, offset)


@function("NormalTensorTensor")
def normal_of_tensors(mean: Tensor, deviation: Tensor, seed: int, offset: int, out: Tensor) -> None:
    out.copy_(_draws(out).normal_(generator=_generator(seed, offset)) * deviation + mean)


@function("NormalFloatTensor")
def normal_about_a_number(
    mean: Float32, deviation: Tensor, seed: int, offset: int, out: Tensor
) -> None:
    normal_of_tensors(torch.tensor(mean), deviation, seed, offset, out)


@function("NormalTensorFloat")
def normal_about_a_tensor(
    mean: Tensor, deviation: Float32, seed: int, offset: int, out: Tensor
) -> None:
    normal_of_tensors(mean, torch.tensor(deviation), seed, offset, out)


@function("InplaceRandom")
def whole_numbers(x: Tensor, low: int, high: int, seed: int, offset: int) -> None:
    """From `low` to `high - 1`. For booleans it rounds a real number that is below `high`.

    That is in ops-math@9.0.1:random/dsa_random_uniform/op_host/op_api/aclnn_random.cpp.
    """
    generator = _generator(seed, offset)
    if x.dtype == torch.bool:
        x.copy_(_draws(x).uniform_(low, high, generator=generator).round())
    else:
        x.copy_(torch.randint(low, high, x.shape, generator=generator))


@function("InplaceRandomWithoutFromTo")
def any_whole_numbers(x: Tensor, seed: int, offset: int) -> None:
    """The manual: from 0 to the largest that the dtype holds exactly, as in torch."""
    x.copy_(torch.empty(x.shape, dtype=x.dtype).random_(generator=_generator(seed, offset)))


@function("InplaceBernoulli", "InplaceBernoulliTensor")
def coins(x: Tensor, chance: Tensor | Number, seed: int, offset: int) -> None:
    x.copy_(torch.rand(x.shape, generator=_generator(seed, offset)) < chance)


@function("SimThreadExponential")
def exponential(x: Tensor, count: int, rate: float, seed: int, offset: int) -> None:
    x.copy_(_draws(x).exponential_(rate, generator=_generator(seed, offset)))


@function("Randperm")
def shuffled(count: int, seed: int, offset: int) -> Tensor:
    return torch.randperm(count, generator=_generator(seed, offset))


@function("Multinomial")
def choices(weights: Tensor, count: int, replaces: bool, seed: int, offset: int) -> Tensor:
    return weights.multinomial(count, replaces, generator=_generator(seed, offset))


@function("RReluWithNoise")
def leaky_by_chance(
    x: Tensor, slopes: Tensor, low: Number, high: Number, is_training: bool, seed: int, offset: int
) -> Tensor:
    """The manual: in training, `slopes` gets what each element was multiplied by."""
    if not is_training:
        return torch.where(x > 0, x, x * (low + high) / 2)
    drawn = _draws(x).uniform_(low, high, generator=_generator(seed, offset))
    return x * slopes.copy_(torch.where(x > 0, 1, drawn))


def kept_by(mask: Tensor, shape: torch.Size, skipped: int = 0) -> Tensor:
    """The manual of aclnnDropoutDoMask: a bit for each element, which is 1 if it is kept."""
    bits = _BITS_OF_BYTES.index_select(0, mask.flatten().int())
    return bits.flatten()[skipped : skipped + math.prod(shape)].view(shape)


@function("DropoutGenMask")
def dropout_mask(shape: list[int], chance: float, seed: int, offset: int, out: Tensor) -> None:
    """`chance` is that of being dropped."""
    is_kept = torch.rand(out.numel(), _BITS, generator=_generator(seed, offset)) >= chance
    out.copy_((is_kept.float() @ (2**_PLACES).float()).view(out.shape))


@function("DropoutGenMaskV2")
def dropout_mask_for_a_dtype(
    shape: list[int], chance: float, seed: int, offset: int, dtype: torch.dtype, out: Tensor
) -> None:
    dropout_mask(shape, chance, seed, offset, out)


@function("DropoutDoMask")
def dropout(x: Tensor, mask: Tensor, chance: float) -> Tensor:
    """The manual: with a chance of 0 or 1, the mask is not read."""
    if chance in (0, 1):
        return torch.zeros_like(x) if chance else x
    return torch.where(kept_by(mask, x.shape), x / (1 - chance), 0)


@function("DropoutV3")
def dropout_with_its_mask(
    x: Tensor,
    noise: Tensor | None,
    chance: float,
    seed: int,
    offset: int,
    out: Tensor,
    mask: Tensor,
) -> None:
    dropout_mask([*x.shape], chance, seed, offset, mask)
    out.copy_(dropout(x, mask, chance))

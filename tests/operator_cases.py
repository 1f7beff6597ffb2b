"""Calls that a chip refuses or gets wrong, each as a function of what makes its operands."""

import torch
from torch.nn import functional as F

LAST = torch.channels_last
DOUBLE, COMPLEX = torch.float64, torch.complex64


class Operands:
    """Makes the same operands on any device, and keeps those that have a gradient."""

    def __init__(self, device):
        self.device, self.leaves = device, []

    def __call__(self, *shape, dtype=torch.float32):
        generator = torch.Generator().manual_seed(len(self.leaves))
        kind = COMPLEX if dtype.is_complex else DOUBLE
        values = (torch.randn(shape, dtype=kind, generator=generator) * 3).to(dtype).to(self.device)
        if dtype.is_floating_point or dtype.is_complex:
            self.leaves.append(values.requires_grad_())
        return values

    def of(self, *values):
        return torch.tensor(values).to(self.device)


def outcome(call, device):
    operands = Operands(device)
    results = call(operands)
    results = list(results) if isinstance(results, tuple) else [results]
    assert {result.device.type for result in results} == {device}
    if results[0].requires_grad:
        results += torch.autograd.grad(results[0], operands.leaves, results[0].detach())
    return [result.detach().cpu() for result in results]


def assert_as_on_the_cpu(call):
    for actual, expected in zip(outcome(call, "npu"), outcome(call, "cpu")):
        tolerance = {DOUBLE: 1e-12, torch.bfloat16: 0.05}.get(expected.dtype, 1e-4)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def nine(x):
    return x(*[2] * 9).transpose(0, 3)


def attend(x, *shape):
    is_seen = (torch.arange(torch.Size(shape).numel()) % 3 > 0).view(shape).to(x.device)
    return F.scaled_dot_product_attention(x(2, 4, 8, 16), x(2, 4, 8, 16), x(2, 4, 8, 16), is_seen)


ON_THE_DEVICE = {
    "double": lambda x: x(4).double(),
    "float_power": lambda x: x(4).float_power(2).detach(),
    "complex rows": lambda x: x(8, 4, dtype=COMPLEX)[x.of(1, 3, 1)],
    "complex product": lambda x: x(3, 2, dtype=COMPLEX) @ x(2, 3, dtype=COMPLEX),
    "complex in place": lambda x: x(3, dtype=COMPLEX).detach().addcmul_(x.of(1j), x.of(2j)),
    "complex deviation": lambda x: x(8, dtype=COMPLEX).std(),
    "complex variance": lambda x: x(3, 8, dtype=COMPLEX).var(1),
    "complex norm": lambda x: x(8, dtype=COMPLEX).detach().norm(),
    "float64 roll": lambda x: x(5, dtype=DOUBLE).roll(2),
    "float64 masked_fill": lambda x: x(2, dtype=DOUBLE).masked_fill(x.of(True, False), 0.1),
    "a Fourier transform": lambda x: torch.fft.rfft(x(8)).abs(),
    "foreach": lambda x: tuple(torch._foreach_div([x(2, dtype=DOUBLE).detach()], [3])),
    "logit of integers": lambda x: x.of(0, 1).logit(0.1),
    "max of int32": lambda x: tuple(x(3, 4, dtype=torch.int32).max(1)),
    "nine reshaped": lambda x: x(*[2] * 9).permute(0, 3, 6, 4, 7, 2, 1, 5, 8).reshape(32, 16),
    "nine to the host": nine,
    "nine in arithmetic": lambda x: (nine(x) * 2 + x(2)).tanh(),
    "nine ones": lambda x: torch.ones([2] * 9, device=x.device),
    "nine as a view in arithmetic": lambda x: x(512).view([2] * 9) * 2,
    "nine scaled in 16 bits": lambda x: (nine(x).detach() / 1e3).half() * 1e5 / 1e5,
    "nine in place": lambda x: nine(x).detach().add_(1).mul_(2),
    "nine summed": lambda x: nine(x).sum((1, -1), keepdim=True).mean(0),
    "pooling in 1d": lambda x: F.max_pool1d(x(1, 2, 9), 3, 2, return_indices=True),
    "pooling in 2d": lambda x: F.max_pool2d(x(1, 2, 5, 6), 3, 2, 1, return_indices=True),
    "pooling in 3d": lambda x: F.max_pool3d(x(1, 2, 4, 4, 4), 2, return_indices=True),
    "unpooling": lambda x: F.max_unpool2d(*F.max_pool2d(x(1, 2, 4, 4), 2, return_indices=True), 2),
    "contiguous": lambda x: x(1, 3, 4, 4).contiguous(memory_format=LAST) + 1,
    "clone": lambda x: x(1, 3, 4, 4).clone(memory_format=LAST),
    "empty": lambda x: x.of(*torch.empty(1, 3, 4, 4, device=x.device, memory_format=LAST).stride()),
    "resize_": lambda x: x.of(*x.of(1).resize_(1, 3, 4, 4, memory_format=LAST).stride()),
    "complex item": lambda x: x.of(x(1, dtype=COMPLEX).item()),
    "complex gather": lambda x: x(4, dtype=COMPLEX).gather(0, x.of(3, 1)),
    "the target of kl_div": lambda x: F.kl_div(x(4), x(4).sigmoid(), reduction="sum"),
    "the target of logits": lambda x: F.binary_cross_entropy_with_logits(x(4), x(4).sigmoid()),
    "adaptive pooling": lambda x: F.adaptive_max_pool3d(x(1, 2, 4, 4, 4), 2, return_indices=True),
    "zeros_like": lambda x: torch.zeros_like(x(1, 3, 4, 4), memory_format=LAST),
    "convolution": lambda x: F.conv2d(x(1, 3, 4, 4).to(memory_format=LAST), x(2, 3, 2, 2)),
    "a mask for each sample": lambda x: attend(x, 2, 1, 1, 8),
    "a mask of one row": lambda x: attend(x, 1, 8),
    "a mask for each head": lambda x: attend(x, 1, 4, 8, 8),
}
BY_THE_CPU = {
    "float64 product": lambda x: x(2, 3, 3, dtype=DOUBLE) @ x(3, 2, dtype=DOUBLE),
    "integer product": lambda x: (x(3, 3, dtype=torch.int64) * 2**26).mm(
        x.of([2**30 + 1]).expand(3, 1)
    ),
    "layer norm": lambda x: F.layer_norm(x(2, 8, dtype=DOUBLE), [8], x(8, dtype=DOUBLE)),
    "sort": lambda x: tuple(x(9, dtype=DOUBLE).sort()),
    "cross entropy": lambda x: F.cross_entropy(x(2, 3, dtype=DOUBLE), x.of(0, 2)),
    "singular values": lambda x: torch.linalg.svdvals(x(4, 3, dtype=DOUBLE)),
    "in place": lambda x: (x(4, dtype=DOUBLE) * 1).tanh_(),
    "out": lambda x: torch.tanh(x(4, dtype=DOUBLE).detach(), out=x(0, dtype=DOUBLE).detach()),
    "dilated pooling": lambda x: F.max_pool2d(x(1, 2, 6, 6), 2, 1, 0, 2, return_indices=True),
    "float64 pooling": lambda x: F.max_pool2d(x(1, 2, 5, 6, dtype=DOUBLE), 3, 2),
    "nine joined": lambda x: torch.cat([nine(x), nine(x)]),
}

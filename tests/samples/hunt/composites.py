"""The operators that torch composes of others, and for which torch_npu has a kernel of its own.

Such a kernel replaces torch's derivative too. `op_db` reaches few of them by these names.
"""

import functools
from typing import NamedTuple

import torch
from torch.testing import make_tensor
from torch.testing._internal.common_methods_invocations import SampleInput

from .operators import in_every_variant

F, aten = torch.nn.functional, torch.ops.aten
rnn = torch.nn.utils.rnn


class Operator(NamedTuple):
    """What the variants ask of an entry of `op_db`."""

    name: str
    op: object
    aliases = ()
    supports_out = True

    def __call__(self, *args, **kwargs):
        return self.op(*args, **kwargs)


def padded_again(x):
    packed = rnn.pack_padded_sequence(x, [3, 2, 1][: x.shape[1]])
    return rnn.pad_packed_sequence(packed, padding_value=7)[0], packed.data


def recurrent(layer, states):
    def call(x, start, *weights):
        state = [start] * states if states > 1 else start
        return layer(x, state, weights, True, 1, 0.0, True, False, False)

    return call


def over_a_packed_sequence(x, start, *weights):
    packed = rnn.pack_padded_sequence(x, [3, 2])
    options = True, 1, 0.0, True, False
    return torch.lstm(packed.data, packed.batch_sizes, [start, start], weights, *options)


def attention(**options):
    return functools.partial(F.scaled_dot_product_attention, **options)


def attention_with_a_mask(query, key, value):
    mask = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril(1)
    return F.scaled_dot_product_attention(query, key, value, mask.to(query.device))


def weights(gates):
    return [(gates * 3, 4), (gates * 3, 3), (gates * 3,), (gates * 3,)]


def labels_of(x):
    return torch.tensor([2, 0, -1, 1]).expand(x.shape).contiguous().to(x.device)


def repeats_for(x):
    return torch.tensor([2, 0, 1]).to(x.device)


ONE, TWO, HEADS = [(3, 4)], [(3, 4), (3, 4)], [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)]
#: By the operator's name and a word for the case: a call, and the shapes of its operands.
CALLS = {
    "__ior__": (lambda x, other: x.clone().__ior__(other), TWO),
    "_pad_packed_sequence": (padded_again, [(3, 3, 2)]),
    "_weight_norm": (torch._weight_norm, [(3, 4), (3, 1)]),
    "_weight_norm last": (lambda v, g: torch._weight_norm(v, g, 2), [(2, 3, 4), (1, 1, 4)]),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, [2, 3]), [(2, 2, 5, 4)]),
    "affine_grid_generator_backward": (lambda x: F.affine_grid(x, [2, 1, 3, 4]), [(2, 2, 3)]),
    "argsort": (lambda x: x.argsort(dim=0, descending=True, stable=True), ONE),
    "cdist": (torch.cdist, [(2, 3, 4), (5, 4)]),
    "contiguous": (lambda x: x.t().contiguous(), ONE),
    "conv_tbc_backward": (torch.conv_tbc, [(5, 2, 3), (2, 3, 4), (4,)]),
    "dropout": (lambda x: F.dropout(x, 1.0), ONE),
    "dropout_": (lambda x: F.dropout(x.clone(), 1.0, inplace=True), ONE),
    "fft_fftshift": (torch.fft.fftshift, ONE),
    "fft_ifftshift": (torch.fft.ifftshift, ONE),
    "fill_diagonal_": (lambda x: x.clone().fill_diagonal_(2), ONE),
    "flatten_dense_tensors": (lambda *tensors: aten.flatten_dense_tensors(tensors), TWO),
    "gru": (recurrent(torch.gru, 1), [(3, 2, 4), (1, 2, 3), *weights(3)]),
    "gru_cell": (torch.gru_cell, [(2, 4), (2, 3), *weights(3)]),
    "inverse": (torch.inverse, [(3, 3)]),
    "isclose": (torch.isclose, TWO),
    "isfinite": (torch.isfinite, ONE),
    "kl_div": (lambda x, target: torch.kl_div(x, target.abs()), TWO),
    "kl_div log": (lambda x, target: torch.kl_div(x, target, 2, log_target=True), TWO),
    "l1_loss": (aten.l1_loss, TWO),
    "log_sigmoid": (F.logsigmoid, ONE),
    "lstm": (recurrent(torch.lstm, 2), [(3, 2, 4), (1, 2, 3), *weights(4)]),
    "lstm packed": (over_a_packed_sequence, [(3, 2, 4), (1, 2, 3), *weights(4)]),
    "lstm_cell": (
        lambda x, start, *weights: torch.lstm_cell(x, [start, start], *weights),
        [(2, 4), (2, 3), *weights(4)],
    ),
    "matmul": (torch.matmul, [(1, 2, 3), (2, 3, 4)]),
    "matmul vector": (torch.matmul, [(2, 2, 3), (3,)]),
    "max": (torch.max, TWO),
    "min": (torch.min, TWO),
    "mish_backward": (aten.mish_backward, TWO),
    "multilabel_margin_loss": (lambda x: F.multilabel_margin_loss(x, labels_of(x)), ONE),
    "one_hot": (lambda x: F.one_hot(x.abs()), ONE),
    "pdist": (torch.pdist, ONE),
    "repeat_interleave": (lambda x: x.repeat_interleave(2, 0), ONE),
    "repeat_interleave flat": (lambda x: x.repeat_interleave(2), ONE),
    "repeat_interleave tensor": (lambda x: x.repeat_interleave(repeats_for(x), 0), ONE),
    "scaled_dot_product_attention": (attention(scale=0.3), HEADS),
    "scaled_dot_product_attention causal": (attention(is_causal=True), HEADS),
    "scaled_dot_product_attention masked": (attention_with_a_mask, HEADS),
    "scaled_dot_product_attention biased": (attention(), [*HEADS, (3, 5)]),
    "scaled_dot_product_attention grouped": (
        attention(enable_gqa=True),
        [(2, 4, 3, 8), *HEADS[1:]],
    ),
    "silu_backward": (aten.silu_backward, TWO),
    "slogdet": (torch.slogdet, [(3, 3)]),
    "softmax": (lambda x: torch.softmax(x, 0), ONE),
    "stft": (lambda x: torch.stft(x, 8, return_complex=True), [(2, 32)]),
    "to": (lambda x: x.to(x.dtype, copy=True), ONE),
    "to like": (lambda x, other: x.to(other, copy=True), TWO),
    "to device": (lambda x: x.to(x.device, x.dtype, copy=True), ONE),
    "where": (lambda x: torch.where(x.abs() > 1), ONE),
}


def samples_of(shapes, dtype):
    torch.manual_seed(0)
    has_gradient = dtype.is_floating_point or dtype.is_complex
    options = {"dtype": dtype, "device": "cpu", "requires_grad": has_gradient}
    first, *others = (make_tensor(shape, low=-2, high=3, **options) for shape in shapes)
    return [SampleInput(first, args=tuple(others))]


SUBJECTS = {
    f"aten.{name}": functools.partial(
        in_every_variant,
        f"aten.{name}",
        Operator(name, call),
        functools.partial(samples_of, shapes),
    )
    for name, (call, shapes) in CALLS.items()
}

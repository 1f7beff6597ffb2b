import functools
import inspect

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, rnn

import npu_compat

pytestmark = pytest.mark.patch("layers")


def by_cell(lstm, inputs):
    cell, state = nn.LSTMCell(3, 4), None
    weights = {name: getattr(lstm, f"{name}_l0").cpu() for name, _ in cell.named_parameters()}
    for step in inputs.cpu():
        state = torch.func.functional_call(cell, weights, (step, state))
    return state[0]


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("shape", [(5, 3), (5, 2, 3)])
def test_an_lstm_follows_a_parametrization(device, shape):
    lstm, inputs = nn.LSTM(3, 4).to(device), torch.randn(shape).to(device)
    parametrize.register_parametrization(lstm, "weight_ih_l0", Doubled())
    for _ in range(2):
        torch.testing.assert_close(lstm(input=inputs, hx=None)[0][-1].cpu(), by_cell(lstm, inputs))
        lstm.parametrizations.weight_ih_l0.original.data.add_(0.1)


@pytest.mark.guards_against_harm
def test_a_packed_sequence_on_the_cpu():
    lstm, inputs = nn.LSTM(3, 4), torch.randn(5, 3)
    last = lstm(rnn.pack_sequence([inputs, inputs[:2]]))[1][0][0]
    torch.testing.assert_close(
        last, torch.stack([by_cell(lstm, it) for it in (inputs, inputs[:2])])
    )


def test_sync_batch_norm_evaluates_on_the_cpu_and_as_before_on_the_npu():
    layer, inputs = nn.SyncBatchNorm(3).eval(), torch.randn(2, 3, 4)
    torch.testing.assert_close(layer(inputs), nn.BatchNorm1d(3).eval()(inputs))
    patched = layer.to("npu")(inputs.npu()).tolist()
    npu_compat.revert()
    assert layer(inputs.npu()).tolist() == patched


@pytest.mark.guards_against_harm
@pytest.mark.parametrize(
    "make",
    [
        functools.partial(kind, *sizes)
        for kind, sizes in [(nn.LSTM, (3, 4)), (nn.SyncBatchNorm, (2,))]
        if "input1" in inspect.signature(kind.forward).parameters
    ],
)
def test_torch_npus_name_for_the_input_is_still_taken(make):
    layer, inputs = make().npu(), torch.randn(5, 2, 3).npu()
    assert layer(input1=inputs)[0].equal(layer(inputs)[0])


@pytest.mark.with_kernels
@pytest.mark.either_way
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("lengths", [[2, 5, 3], [4, 4, 4]])
def test_a_packed_sequence_gives_the_cpus_results_and_gradients(kind, lengths):
    def run(device):
        torch.manual_seed(0)
        layer, inputs = kind(3, 4, bidirectional=True), torch.randn(5, 3, 3)
        inputs = inputs.to(device).requires_grad_()
        packed = rnn.pack_padded_sequence(inputs, lengths, enforce_sorted=False)
        outputs, states = layer.to(device)(packed)
        padded, _ = rnn.pad_packed_sequence(outputs, padding_value=7, total_length=6)
        return packed.data, padded, states, torch.autograd.grad(padded.square().sum(), inputs)

    torch.testing.assert_close(run("npu"), run("cpu"), check_device=False)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dropout_comes_between_the_layers(kind):
    def run(device, dropout, is_training=True):
        torch.manual_seed(0)
        layers = kind(3, 4, 3, dropout=dropout, bidirectional=True, batch_first=True)
        return layers.train(is_training).to(device)(torch.randn(2, 5, 3).to(device))

    torch.testing.assert_close(run("npu", 1.0), run("cpu", 1.0), check_device=False)
    torch.testing.assert_close(run("npu", 1e-9), run("cpu", 0.0), check_device=False)
    torch.testing.assert_close(run("npu", 0.5, False), run("cpu", 0.0), check_device=False)

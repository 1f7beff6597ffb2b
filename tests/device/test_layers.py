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

import pytest
import torch
import torch_npu.optim
from support import counting, our_warnings

import npu_compat

pytestmark = pytest.mark.patch("fused")

NAMES = [
    name for name in dir(torch_npu.optim) if name.startswith("NpuFused") and "Base" not in name
]


def parameters():
    return [torch.nn.Parameter(torch.full(shape, 0.5).npu()) for shape in [(2, 3), (4,)]]


def loss_of(weights):
    return sum((weight - 1).square().sum() for weight in weights)


def drop_gradients(optimizer, weights):
    """As `model.zero_grad()` does."""
    for weight in weights:
        weight.grad = None


def fit(name, clear, step=lambda optimizer, loss: loss.backward() or optimizer.step()):
    weights = parameters()
    optimizer = getattr(torch_npu.optim, name)(weights, lr=0.1)
    for _ in range(4):
        step(optimizer, loss_of(weights))
        clear(optimizer, weights)
    return [weight.tolist() for weight in weights]


def keep_gradients(optimizer, weights):
    optimizer.zero_grad()


@pytest.mark.parametrize("name", NAMES)
def test_dropping_the_gradients_equals_zeroing_them(name):
    assert fit(name, drop_gradients) == fit(name, keep_gradients)


def test_zero_grad_can_set_them_to_none():
    dropped = fit("NpuFusedAdamW", lambda optimizer, _: optimizer.zero_grad(set_to_none=True))
    assert dropped == fit("NpuFusedAdamW", keep_gradients)


@pytest.mark.parametrize("clips", ["not", "fused", "by torch"])
def test_under_a_gradient_scaler(clips):
    def fit_scaled(clear):
        scaler = torch.npu.amp.GradScaler()

        def step(optimizer, loss):
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            if clips == "fused":
                optimizer.clip_grad_norm_fused_(0.5)
            elif clips == "by torch":
                torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.5)
            scaler.step(optimizer)
            scaler.update()

        return fit("NpuFusedSGD", clear, step)

    assert fit_scaled(drop_gradients) == fit_scaled(keep_gradients)


@pytest.mark.parametrize("name", NAMES)
def test_a_closure_makes_the_gradients(name):
    weights = parameters()
    optimizer = getattr(torch_npu.optim, name)(weights, lr=0.1)

    def closure():
        drop_gradients(optimizer, weights)
        loss_of(weights).backward()
        return "the loss"

    assert [optimizer.step(closure) for _ in range(4)] == ["the loss"] * 4
    assert [weight.tolist() for weight in weights] == fit(name, keep_gradients)


@pytest.mark.parametrize("name", NAMES)
def test_a_parameter_with_no_gradient_and_its_state_stay_as_they_are(name):
    used, unused = weights = parameters()
    optimizer = getattr(torch_npu.optim, name)(weights, lr=0.1, weight_decay=0.1)

    def snapshot(weight):
        values = [weight, *optimizer.state[weight].values()]
        return [value.tolist() if torch.is_tensor(value) else value for value in values]

    loss_of(weights).backward()
    optimizer.step()
    before = snapshot(used), snapshot(unused)
    drop_gradients(optimizer, weights)
    loss_of([used]).backward()
    optimizer.step()
    assert snapshot(used) != before[0]
    assert (snapshot(unused), unused.grad) == (before[1], None)


def test_a_parameter_that_the_buffer_has_no_room_for_gives_a_warning():
    weights = parameters()
    optimizer = torch_npu.optim.NpuFusedSGD(weights, lr=0.1)
    with our_warnings() as messages:
        for used in weights[:1], weights:
            loss_of(used).backward()
            optimizer.step()
    assert len(messages) == 1 and "had no gradient at its first step" in messages[0]


@pytest.mark.guards_against_harm
def test_gradients_that_stay_in_the_buffer_are_not_copied():
    weights = parameters()
    optimizer = torch_npu.optim.NpuFusedSGD(weights, lr=0.1)
    loss_of(weights).backward()
    optimizer.step()
    with counting() as moved:
        optimizer.step()
        optimizer.zero_grad()
    assert (moved["copies"], moved["syncs"]) == (0, 0)


def stepped(name, weights, between_steps=lambda: None):
    optimizer = getattr(torch_npu.optim, name)([{"params": [it]} for it in weights], lr=0.1)
    for _ in range(3):
        slopes = [torch.arange(it.numel()).view(it.shape).to(it) for it in weights]
        sum((it * slope).square().sum() for it, slope in zip(weights, slopes)).backward()
        optimizer.step()
        between_steps()
        optimizer.zero_grad()
    return [it.detach().cpu().float() for it in weights]


@pytest.mark.parametrize("name", NAMES)
def test_a_weight_that_is_not_contiguous_is_stepped_as_one_that_is(name):
    values = torch.arange(6.0).view(2, 3) / 10
    expected = stepped(name, [torch.nn.Parameter(values.npu())])
    transposed = torch.nn.Parameter(values.t().contiguous().npu().t())
    torch.testing.assert_close(stepped(name, [transposed]), expected)


@pytest.mark.parametrize("name", NAMES)
def test_float64_is_stepped_beside_float32(name):
    npu_compat.apply("operators")
    expected = stepped(name, [*parameters(), *parameters()])
    doubles = [torch.nn.Parameter(it.detach().double()) for it in parameters()]
    torch.testing.assert_close(stepped(name, [*parameters(), *doubles]), expected)
    torch.testing.assert_close(
        stepped(name, [torch.nn.Parameter(it.detach().double()) for it in parameters()]),
        expected[:2],
    )


def test_a_model_that_has_been_to_the_cpu_and_back_is_still_stepped():
    model = torch.nn.ParameterList(parameters())
    actual = stepped("NpuFusedAdamW", list(model), lambda: model.cpu().npu())
    torch.testing.assert_close(actual, stepped("NpuFusedAdamW", parameters()))


def test_while_the_model_is_away_its_gradients_are_cleared_and_a_step_raises():
    model = torch.nn.ParameterList(parameters())
    optimizer = torch_npu.optim.NpuFusedSGD(model.parameters(), lr=0.1)
    loss_of(model).backward()
    optimizer.step()
    model.cpu()
    optimizer.zero_grad()
    assert not any(weight.grad.any() for weight in model)
    with pytest.raises(RuntimeError, match="move the model back"):
        optimizer.step()

import copy
import functools
import gc
import random

import pytest
import torch
import torch_npu.optim
from support import counting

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


#: By a fused optimizer, stock torch's and the options on which they agree.
STOCK = {
    "NpuFusedSGD": ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    "NpuFusedAdam": ("Adam", {"weight_decay": 0.1}),
    "NpuFusedAdamW": ("AdamW", {"weight_decay": 0.1, "amsgrad": True}),
    "NpuFusedRMSprop": ("RMSprop", {"momentum": 0.5}),
    "NpuFusedAdadelta": ("Adadelta", {}),
}


def irregular_job(make_optimizer, device, seed):
    """Parameters come late, sit out and swap gradients; a group is added, and a state loaded."""
    chance, numbers = random.Random(seed), torch.Generator().manual_seed(seed)
    flat = torch.randn(24, generator=numbers).to(device)
    weights = [torch.nn.Parameter(part.view(2, 3)) for part in flat.split(6)]
    optimizer = make_optimizer(weights[:3])
    for step in range(8):
        if step == 3:
            optimizer.add_param_group({"params": weights[3:], "lr": 0.05})
            earlier = copy.deepcopy(optimizer.state_dict())
        if step == 6:
            optimizer.load_state_dict(earlier)
        for weight in weights:
            slope = torch.randn(2, 3, generator=numbers).to(device)
            if chance.random() < 0.3 and weight is not weights[0]:
                weight.grad = None
            elif weight.grad is None:
                weight.grad = slope
            else:
                weight.grad.copy_(slope)
        first, second = chance.sample(weights, 2)
        if first.grad is not None and second.grad is not None:
            first.grad, second.grad = second.grad, first.grad
        optimizer.step()
    return [weight.detach().cpu() for weight in weights]


@pytest.mark.parametrize("name", STOCK)
def test_an_irregular_job_ends_where_it_does_with_stock_torch(name):
    stock, options = STOCK[name]
    for seed in range(6):
        actual, expected = (
            irregular_job(functools.partial(kind, lr=0.1, **options), device, seed)
            for kind, device in [
                (getattr(torch_npu.optim, name), "npu"),
                (getattr(torch.optim, stock), "cpu"),
            ]
        )
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_late_parameter_is_unscaled_clipped_and_stepped(name):
    weights, scaler = parameters(), torch.npu.amp.GradScaler()
    optimizer = getattr(torch_npu.optim, name)(weights, lr=0.1)
    for used, norm in (weights[:1], 6**0.5), (weights[1:], 2):
        scaler.scale(sum(it.sum() for it in used)).backward()
        scaler.unscale_(optimizer)
        assert optimizer.clip_grad_norm_fused_(100).item() == pytest.approx(norm)
        scaler.step(optimizer)
        scaler.update()
        drop_gradients(optimizer, weights)
    assert all((weight < 0.5).all() for weight in weights)


def test_weights_outlive_their_optimizer():
    weights = parameters()
    loss_of(weights).backward()
    torch_npu.optim.NpuFusedSGD(weights, lr=0.25).step()
    gc.collect()
    others = [torch.full([10], 7.0).npu() for _ in range(20)]
    assert others and [weight.unique().tolist() for weight in weights] == [[0.75], [0.75]]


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

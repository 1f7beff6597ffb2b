import pytest
import torch
import torch_npu.optim
from support import counting, our_warnings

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

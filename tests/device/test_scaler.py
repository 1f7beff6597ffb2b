import pytest
import torch
from ranks import on_ranks
from torch.distributed.fsdp import sharded_grad_scaler

pytestmark = pytest.mark.patch("scaler")


@pytest.mark.parametrize("dynamic", [True, False])
def test_a_stock_state_loads_and_leaves_dynamic_alone(dynamic):
    state = torch.amp.GradScaler("cpu", 8.0, growth_interval=5).state_dict()
    scaler = torch.npu.amp.GradScaler(dynamic=dynamic)
    scaler.load_state_dict(state)
    assert scaler.state_dict() == {**state, "dynamic": dynamic}
    assert "dynamic" not in state


@pytest.mark.guards_against_harm
def test_its_own_state_still_sets_dynamic():
    scaler = torch.npu.amp.GradScaler()
    scaler.load_state_dict(torch.npu.amp.GradScaler(dynamic=False).state_dict())
    assert scaler.state_dict()["dynamic"] is False


@pytest.mark.parametrize(("args", "options"), [(["npu", 4.0], {}), ([], {"device": "npu"})])
def test_the_sharded_scaler_takes_a_device(args, options):
    options = options and {**options, "init_scale": 4.0}
    scaler = sharded_grad_scaler.ShardedGradScaler(*args, **options)
    assert scaler.scale(torch.ones(1).npu()).item() == 4


@pytest.mark.parametrize("overflows", [False, True])
def test_ranks_agree_on_an_overflow_in_offloaded_gradients(overflows):
    def step(rank):
        # Stock torch too reads the scale on the CPU without waiting for its copy.
        to = torch.Tensor.to
        torch.Tensor.to = lambda *args, non_blocking=False, **kwargs: to(*args, **kwargs)
        weight, scaler = torch.nn.Parameter(torch.ones(1)), sharded_grad_scaler.ShardedGradScaler()
        scaler.scale(torch.ones(1).npu())
        weight.grad = torch.tensor([torch.inf if rank and overflows else scaler.get_scale()])
        scaler.step(torch.optim.SGD([weight], 1))
        scaler.update()
        return weight.item(), scaler.get_scale()

    assert on_ranks(2, step) == [(1, 2**15) if overflows else (0, 2**16)] * 2


def fit(optimizer_of, scaler, device, clips):
    """Four steps, of which the second overflows."""
    weight = torch.nn.Parameter(torch.ones(3, device=device))
    optimizer = optimizer_of([weight])
    for factor in 1, torch.inf, 2, 3:
        scaler.scale((weight * factor).square().sum()).backward()
        if clips:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_([weight], 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert optimizer._step_supports_amp_scaling
    return weight.cpu(), scaler.get_scale()


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("name", ["AdamW", "Adam", "SGD"])
def test_a_fused_optimizer_steps_as_on_the_cpu(name, clips):
    def optimizer_of(parameters):
        options = {"momentum": 0.9} if name == "SGD" else {}  # 2.13.0 refuses it without.
        return getattr(torch.optim, name)(parameters, lr=0.01, fused=True, **options)

    expected = fit(optimizer_of, torch.amp.GradScaler("cpu"), "cpu", clips)
    torch.testing.assert_close(
        fit(optimizer_of, torch.npu.amp.GradScaler(), "npu", clips), expected
    )


@pytest.mark.either_way
@pytest.mark.parametrize("clips", [False, True])
def test_fused_adamw_heeds_stocks_scaler(clips):
    def optimizer_of(parameters):
        return torch.optim.AdamW(parameters, lr=0.01, eps=1, fused=True, amsgrad=True)

    expected = fit(optimizer_of, torch.amp.GradScaler("cpu"), "cpu", clips)
    torch.testing.assert_close(
        fit(optimizer_of, torch.amp.GradScaler("npu"), "npu", clips), expected
    )


def test_fused_adamw_skips_an_overflowed_step_in_a_graph():
    weight, gradient, average, square, count = (torch.ones(1).npu() for _ in range(5))
    options = {"lr": 0.5, "beta1": 0.0, "beta2": 0.0, "weight_decay": 0, "eps": 0}
    options.update(amsgrad=False, maximize=False, found_inf=torch.ones(()).npu())
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        torch._fused_adamw_([weight], [gradient], [average], [square], [], [count], **options)
    for overflowed, expected in (1, 1), (0, 0.5):
        options["found_inf"].fill_(overflowed)
        graph.replay()
        assert weight.item() == expected


def test_a_subclass_that_passes_its_arguments_on_is_stepped():
    class Logged(torch.optim.AdamW):
        def step(self, *args, **kwargs):
            return super().step(*args, **kwargs)

    def optimizer_of(parameters):
        return Logged(parameters, lr=0.01, fused=True)

    expected = fit(optimizer_of, torch.amp.GradScaler("cpu"), "cpu", False)
    torch.testing.assert_close(
        fit(optimizer_of, torch.npu.amp.GradScaler(), "npu", False), expected
    )


class TakesTheScaler(torch.optim.SGD):
    _step_supports_amp_scaling = True

    def step(self, closure=None, grad_scaler=None):
        return grad_scaler


class TakesAnything(TakesTheScaler):
    def step(self, **options):
        return options["grad_scaler"]


@pytest.mark.guards_against_harm
@pytest.mark.parametrize("kind", [TakesTheScaler, TakesAnything])
def test_an_optimizer_that_takes_the_scaler_still_gets_it(kind):
    weight, scaler = torch.nn.Parameter(torch.ones(1).npu()), torch.npu.amp.GradScaler()
    scaler.scale(weight.sum()).backward()
    assert scaler.step(kind([weight], lr=1)) is scaler

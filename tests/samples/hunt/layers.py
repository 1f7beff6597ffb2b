"""The layers of `module_db`, and the optimizers of `optim_db`."""

import copy
import functools
import itertools

import compare
import torch
from fates import Case
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_map

from .operators import spread
from .variants import differentiable, fetched

STEPS = 3


def check(dtype):
    return functools.partial(compare.assert_close, dtype=dtype)


def is_random(layer):
    def draws(part):
        is_dropout = "Dropout" in type(part).__name__ and part.p
        chance = getattr(part, "dropout", 0)
        return is_dropout or isinstance(part, torch.nn.RReLU) or (chance and type(chance) is float)

    return layer.training and any(map(draws, layer.modules()))


def through_a_layer(original, inputs, device):
    """Its buffers count as results."""

    def moved(value):
        if isinstance(value, torch.nn.utils.rnn.PackedSequence):
            return value.to(device)
        return compare.moved(value, device)

    def is_packed(value):
        return isinstance(value, torch.nn.utils.rnn.PackedSequence)

    layer = copy.deepcopy(original).to(device)
    args, kwargs = tree_map(moved, [list(inputs.args), inputs.kwargs], is_packed)
    results = compare.tensors_in(layer(*args, **kwargs))
    roots, leaves = differentiable(results), differentiable([args, kwargs, [*layer.parameters()]])
    weights = [compare.weights_for(root).to(root.device) for root in roots]
    gradients = torch.autograd.grad(roots, leaves, weights, materialize_grads=True) if roots else []
    return fetched([[*results, *layer.buffers()], list(gradients)])


def cases_of_a_layer(entry):
    for is_training in True, False:
        torch.manual_seed(0)
        options = {"device": "cpu", "dtype": torch.float32, "training": is_training}
        for sample in spread(list(entry.module_inputs_func(entry, requires_grad=True, **options))):
            made_with = sample.constructor_input
            layer = entry.module_cls(*made_with.args, **made_with.kwargs).train(is_training)
            if sample.forward_input is None or is_random(layer):
                continue
            work = functools.partial(through_a_layer, layer, sample.forward_input)
            variant = "training" if is_training else "eval"
            yield Case(variant, torch.float32, work, check(torch.float32), layer.__repr__)


def stepped(optimizer_class, options, dtype, has_scaler, device):
    """With a scaler, the second step overflows."""
    start = torch.arange(6.0).view(2, 3) / 4
    weights = [(start + place).to(dtype).to(device).requires_grad_() for place in range(2)]
    optimizer = optimizer_class(weights, **options)
    scaler = torch.amp.GradScaler(device, enabled=has_scaler)
    for step in range(STEPS):
        optimizer.zero_grad()
        slopes = (start + step).sin() * (torch.inf if has_scaler and step == 1 else 1)
        loss = sum((weight.square() * slopes.to(device)).sum() for weight in weights)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return fetched([weights, []])


def cases_of_an_optimizer(entry):
    ways = {"one by one": {}, "foreach": {"foreach": True}, "fused": {"fused": True}}
    settings = (torch.float32, False), (torch.float32, True), (torch.bfloat16, False)
    samples = entry.optim_inputs_func(device="cpu")
    for sample, way, (dtype, has_scaler) in itertools.product(samples, ways, settings):
        options = {**sample.kwargs, **ways[way]}
        work = functools.partial(stepped, entry.optim_cls, options, dtype, has_scaler)
        variant = f"{way}, with a scaler" if has_scaler else way
        yield Case(variant, dtype, work, check(dtype), options.__repr__)


SUBJECTS = {
    **{entry.name: functools.partial(cases_of_a_layer, entry) for entry in module_db},
    **{f"optim.{it.name}": functools.partial(cases_of_an_optimizer, it) for it in optim_db},
}

"""The ways in which a sample is run. Each gives the results and the gradients, on the CPU.

One that does not suit a sample raises on the CPU too, and the sample is passed over.
"""

import compare
import torch
from compare import call_of, leaves_of, on_the_cpu, outcome, tensors_in, weights_for
from torch.autograd import forward_ad
from torch.testing._internal.common_methods_invocations import SampleInput
from torch.utils._pytree import tree_map_only


def each_tensor(change, values):
    return tree_map_only(torch.Tensor, change, values)


def fetched(values):
    return each_tensor(lambda it: it.detach().resolve_conj().resolve_neg().cpu(), values)


def run(operator, call):
    first, args, kwargs = call
    return leaves_of(operator(first, *args, **kwargs))


def differentiable(values):
    return [tensor for tensor in tensors_in(values) if tensor.requires_grad]


def strided(tensor):
    """The same values, with gaps and an offset, and with the dimensions backwards in memory."""
    room = torch.ones([*tensor.shape[::-1], 2], dtype=tensor.dtype).to(tensor.device)
    view = room[..., 1].permute([*reversed(range(tensor.dim()))])
    return view.copy_(tensor.detach()).detach().requires_grad_(tensor.requires_grad)


def with_strides(operator, sample, device):
    """The gradients of the results have such strides too."""
    call = each_tensor(strided, call_of(sample, device))
    results = run(operator, call)
    roots, leaves = differentiable(results), differentiable(call)
    if not roots or not leaves:
        return fetched([results, []])
    weights = [strided(weights_for(root).to(root.device)) for root in roots]
    return fetched([results, torch.autograd.grad(roots, leaves, weights, materialize_grads=True)])


def by_other_names(operator, sample, device):
    """Such as torch.slogdet for torch.linalg.slogdet. torch_npu may have a kernel for only one."""
    assert operator.aliases
    return list(zip(*(outcome(alias.op, sample, device) for alias in operator.aliases)))


@torch.no_grad()
def side_effects(operator, sample, device):
    """What the operands hold afterwards, and whether each result is a part of one."""
    call = each_tensor(torch.detach, call_of(sample, device))
    results = [it for it in tensors_in(run(operator, call)) if it.numel()]
    storages = {it.untyped_storage().data_ptr() for it in tensors_in(call) if it.numel()}
    is_shared = [result.untyped_storage().data_ptr() in storages for result in results]
    return fetched([[tensors_in(call), torch.tensor(is_shared)], []])


def with_a_bit(set_the_bit):
    """torch notes a conjugate or a negation in a bit, which CANN cannot see."""

    def change(tensor):
        has_signs = tensor.is_complex() or tensor.is_floating_point()
        return set_the_bit(tensor.detach()) if has_signs else tensor

    @torch.no_grad()
    def variant(operator, sample, device):
        return fetched([run(operator, each_tensor(change, call_of(sample, device))), []])

    return variant


def second_gradients(operator, sample, device):
    """The last term keeps the total differentiable, as a loss beside a penalty does."""
    call = call_of(sample, device)
    roots, leaves = differentiable(run(operator, call)), differentiable(call)
    weights = [weights_for(root).to(root.device).requires_grad_() for root in roots]
    slopes = torch.autograd.grad(roots, leaves, weights, create_graph=True, materialize_grads=True)
    total = sum((it * weights_for(it).to(it.device)).sum() for it in slopes) + leaves[0].sum()
    return fetched([[], torch.autograd.grad(total, leaves + weights, materialize_grads=True)])


def forward_gradients(operator, sample, device):
    """A result with no tangent has one of zeros, as `torch.func.jvp` has it."""

    def dual(tensor):
        if not tensor.requires_grad:
            return tensor
        return forward_ad.make_dual(tensor.detach(), weights_for(tensor).to(tensor.device))

    call = call_of(sample, device)
    assert differentiable(call)
    with forward_ad.dual_level():
        pairs = map(forward_ad.unpack_dual, tensors_in(run(operator, each_tensor(dual, call))))
        tangents = [torch.zeros_like(value) if it is None else it.clone() for value, it in pairs]
    return fetched([[], tangents])


@torch.no_grad()
def in_place(operator, sample, device):
    first, args, kwargs = each_tensor(torch.detach, call_of(sample, device))
    first = strided(first)
    operator.inplace_variant(first, *args, **kwargs)
    return fetched([[first], []])


def in_place_with_gradients(operator, sample, device):
    def on_a_copy(first, *args, **kwargs):
        return operator.inplace_variant(first.clone(), *args, **kwargs)

    return outcome(on_a_copy, sample, device)


def into(make_room):
    @torch.no_grad()
    def variant(operator, sample, device):
        assert operator.supports_out
        first, args, kwargs = each_tensor(torch.detach, call_of(sample, device))
        outs = [make_room(it, device) for it in compare.results_of(operator, sample, "cpu")]
        operator(first, *args, **kwargs, out=outs[0] if len(outs) == 1 else tuple(outs))
        return fetched([outs, []])

    return variant


def room_of_another_dtype(result, device):
    wider = {torch.float32: torch.float16, torch.int64: torch.float32, torch.bool: torch.int32}
    return torch.ones(result.shape, dtype=wider[result.dtype]).to(device)


@torch.no_grad()
def into_an_operand(operator, sample, device):
    """`out` is the last operand with the result's shape and dtype. Only some operators allow it."""
    is_by_element = type(operator).__name__.endswith("UfuncInfo")
    assert is_by_element or operator.name.startswith(("addc", "lerp", "where", "clamp"))
    first, args, kwargs = call = each_tensor(torch.detach, call_of(sample, device))
    (result,) = compare.results_of(operator, sample, "cpu")
    *_, out = (
        it for it in tensors_in(call) if (it.shape, it.dtype) == (result.shape, result.dtype)
    )
    operator(first, *args, **kwargs, out=out)
    return fetched([[out], []])


def changed(first=None, others=None):
    """The sample, with a change to its first operand, to its other tensors, or to both."""

    def keeping_gradients(change):
        def apply(tensor):
            new = change(tensor.detach()) if change else tensor.detach()
            return new.requires_grad_(tensor.requires_grad and new.is_floating_point())

        return apply

    def variant(operator, sample, device):
        rest = [list(sample.args), dict(sample.kwargs)]
        assert (first and others) or tensors_in(rest)
        args, kwargs = each_tensor(keeping_gradients(others), rest)
        new_first = each_tensor(keeping_gradients(first), sample.input)
        return outcome(operator, SampleInput(new_first, args=tuple(args), kwargs=kwargs), device)

    return variant


def as_dtype(dtype):
    return lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor


def cut(dim, length):
    return lambda tensor: tensor.narrow(dim, 0, length).clone() if tensor.dim() else tensor


def one_element(tensor):
    return tensor.flatten()[0].clone()


def expanded(tensor):
    return cut(0, 1)(tensor).expand(tensor.shape)


@torch.no_grad()
def with_numbers_on_the_cpu(operator, sample, device):
    """A tensor with no dimensions may stay on the CPU, as it may beside one on a GPU."""
    assert type(operator).__name__ == "BinaryUfuncInfo" and not sample.kwargs
    first, (second,), _ = call_of(sample, device)
    numbers = [one_element(on_the_cpu(it)) for it in (first, second)]
    return fetched([[operator(numbers[0], second), operator(first, numbers[1])], []])


FLOAT, WHOLE, COMPLEX = [torch.float32], [torch.int64], [torch.complex64]
#: By name: the way, and the dtypes of the samples that are run so.
VARIANTS = {
    "plain": (outcome, [*FLOAT, *WHOLE, *COMPLEX, torch.bool, torch.int32, torch.uint8]),
    "16 bits": (outcome, [torch.bfloat16]),
    "other names": (by_other_names, FLOAT),
    "side effects": (side_effects, FLOAT),
    "strides": (with_strides, FLOAT + WHOLE),
    "expanded": (changed(expanded, expanded), FLOAT),
    "conjugate bit": (with_a_bit(torch.conj), COMPLEX),
    "negative bit": (with_a_bit(lambda tensor: (-tensor)._neg_view()), FLOAT),
    "second gradients": (second_gradients, FLOAT),
    "forward gradients": (forward_gradients, FLOAT),
    "in place": (in_place, FLOAT + WHOLE),
    "in place, with gradients": (in_place_with_gradients, FLOAT),
    "out with strides": (into(lambda it, device: strided(torch.ones_like(it).to(device))), FLOAT),
    "out that is empty": (into(lambda it, device: it.new_empty(0).to(device)), FLOAT + WHOLE),
    "out of another dtype": (into(room_of_another_dtype), FLOAT + WHOLE),
    "out that is an operand": (into_an_operand, FLOAT),
    "integer first": (changed(first=as_dtype(torch.int32)), FLOAT),
    "integer others": (changed(others=as_dtype(torch.int32)), FLOAT),
    "float16 first": (changed(first=as_dtype(torch.float16)), FLOAT),
    "no rows": (changed(cut(0, 0), cut(0, 0)), FLOAT),
    "no columns": (changed(cut(-1, 0), cut(-1, 0)), FLOAT),
    "no dimensions": (changed(one_element, one_element), FLOAT),
    "others with no dimensions": (changed(others=one_element), FLOAT),
    "first broadcasts": (changed(first=cut(-1, 1)), FLOAT + WHOLE),
    "others broadcast": (changed(others=cut(0, 1)), FLOAT),
    "numbers on the CPU": (with_numbers_on_the_cpu, FLOAT + WHOLE),
}
#: The operands of these are in 16 bits, whatever the sample's dtype.
ROUNDED = ("float16 first", "out of another dtype")

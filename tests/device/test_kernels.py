"""The `Kernel` edit, as another package's patch would use it."""

import functools
import inspect
import itertools
import signal
import sys
import threading

import pytest
import torch
from support import files_entered_by, go_without_the_gate, python

import npu_compat
from npu_compat import Kernel, Patch
from npu_compat._core import catalogue
from npu_compat.conditions import (
    ANY,
    FIRST,
    TRAITS,
    DefaultDtype,
    Deterministic,
    Fractional,
    Given,
    Longer,
    OneOf,
    Operand,
    Size,
    Wider,
    Within,
)
from npu_compat.helpers import kernels
from npu_compat.helpers.mends import WRONG, Table


def either_way(test):
    """Run a test with the gate, and as on a machine that cannot build it."""

    @functools.wraps(test)
    def run(has_the_gate, **arguments):
        if not has_the_gate:
            go_without_the_gate()
        test(**arguments)

    parameters = inspect.signature(test).parameters.values()
    first = inspect.Parameter("has_the_gate", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([first, *parameters])
    return pytest.mark.parametrize("has_the_gate", [True, False])(run)


def turn_on(*edits, name="test.kernel"):
    catalogue.everything()[name] = Patch(name, "is odd", lambda: edits)
    npu_compat.apply(name)


def plus(number):
    return lambda original, *args, **kwargs: original(*args, **kwargs).add_(number)


def watching(calls):
    def wrapper(original, *args, **kwargs):
        calls.append(args)
        return original(*args, **kwargs)

    return wrapper


def ones(device="npu"):
    return torch.ones(2, 2, device=device)


def registered(target):
    return torch._C._dispatch_dump(target)


@either_way
def test_it_takes_the_npus_calls_and_no_others_until_it_is_reverted():
    before = registered("aten::mm")
    turn_on(Kernel("aten::mm", plus(1)))
    assert ones().mm(ones()).tolist() == [[3, 3], [3, 3]]
    assert ones("cpu").mm(ones("cpu")).tolist() == [[2, 2], [2, 2]]
    assert ones("meta").mm(ones("meta")).is_meta
    npu_compat.revert()
    assert ones().mm(ones()).tolist() == [[2, 2], [2, 2]]
    assert registered("aten::mm") == before


@either_way
def test_backward_and_inference_mode_reach_it():
    turn_on(Kernel("aten::mm", watching(calls := [])))
    x = ones().requires_grad_()
    x.mm(x).sum().backward()
    assert len(calls) == 3 and x.grad.tolist() == [[4, 4], [4, 4]]
    with torch.inference_mode():
        x.mm(x)
    assert len(calls) == 4


@either_way
def test_out_and_in_place_are_overloads_of_their_own():
    turn_on(Kernel("aten::mm.out", plus(1)), Kernel("aten::neg_", plus(5)))
    out, x = torch.empty(0).npu(), ones()
    assert torch.mm(x, x, out=out) is out and out.tolist() == [[3, 3], [3, 3]]
    assert x.neg_() is x and x.tolist() == [[4, 4], [4, 4]]


@either_way
def test_autocast_has_cast_its_operands():
    turn_on(Kernel("aten::mm", watching(calls := [])))
    with torch.autocast("npu", torch.bfloat16):
        assert ones().mm(ones()).dtype == calls[0][0].dtype == torch.bfloat16


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@either_way
def test_compiled_code_reaches_it(backend):
    turn_on(Kernel("aten::mm", plus(1)))
    compiled = torch.compile(lambda x: x.mm(x).relu(), backend=backend, fullgraph=True)
    assert compiled(ones()).tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("number", [2, 0.1, True, 1j, 65536.0])
@pytest.mark.parametrize("dtype", [torch.float16, torch.int32, torch.float64])
@either_way
def test_a_number_in_a_tensors_place_promotes_as_it_did(number, dtype):
    value = 0.5 if dtype.is_floating_point else 3
    operands = [torch.tensor(value, dtype=dtype), torch.tensor([value], dtype=dtype)]
    if isinstance(number, complex):
        operands = [operand.to(torch.complex64) for operand in operands]
    turn_on(Kernel("aten::mul.Tensor", watching(calls := [])))
    for operand in operands:
        torch.testing.assert_close((operand.npu() * number).cpu(), operand * number)
    assert len(calls) == 2


@either_way
def test_a_factory_keeps_its_device():
    turn_on(Kernel("aten::eye", plus(1)))
    assert torch.eye(1, device="npu:1").tolist() == [[2]] and torch.eye(1).tolist() == [[1]]


@either_way
def test_above_autograd_the_gradient_comes_from_what_it_calls():
    turn_on(Kernel("aten::sin", lambda original, x: x * 3, above_autograd=True))
    x = ones().requires_grad_()
    x.sin().sum().backward()
    assert x.grad.tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("order", [["test.a", "test.b"], ["test.b", "test.a"]])
@either_way
def test_two_patches_nest_in_one_order_and_come_off_apart(order):
    wrappers = {"test.a": plus(1), "test.b": lambda original, x: original(x) * 10}
    for name, wrapper in wrappers.items():
        edits = [Kernel("aten::neg", wrapper)]
        catalogue.everything()[name] = Patch(name, "is odd", edits.copy)
    for name in order:
        npu_compat.apply(name)
    x = torch.tensor(3.0).npu()
    assert x.neg().item() == -20
    npu_compat.revert("test.a")
    assert x.neg().item() == -30


@pytest.mark.parametrize("target", ["aten::no_such", "aten::mm.no_such", "mm", "aten::add.int"])
@either_way
def test_an_unknown_operator_fails_the_patch_and_leaves_nothing(target):
    before = registered("aten::neg")
    with pytest.raises(AttributeError, match="does not exist"):
        turn_on(Kernel("aten::neg", plus(1)), Kernel(target, plus(1)))
    assert registered("aten::neg") == before


@either_way
def test_it_can_be_reverted_while_another_thread_is_in_it():
    has_entered, may_leave, results = threading.Event(), threading.Event(), []

    def slow(original, x):
        has_entered.set()
        may_leave.wait()
        return original(x) + 1

    turn_on(Kernel("aten::neg", slow))
    x = torch.tensor(3.0).npu()
    thread = threading.Thread(target=lambda: results.append(x.neg().item()))
    thread.start()
    has_entered.wait()
    npu_compat.revert()
    assert x.neg().item() == -3
    may_leave.set()
    thread.join()
    assert results == [-2]


@either_way
def test_the_cpu_never_crosses_it():
    turn_on(*(Kernel(f"aten::{name}", plus(1)) for name in ("mul.Tensor", "clone")))
    torch.npu.init()
    x = ones("cpu")
    assert files_entered_by(lambda: (x * 2**63).clone()) == set()


@either_way
def test_torch_npus_own_derivative_can_be_reached():
    x, rows = ones().requires_grad_(), torch.zeros(1, 2, dtype=torch.int64).npu()
    before = type(x.gather(0, rows).grad_fn)
    turn_on(Kernel("aten::gather", watching(calls := []), above_autograd=True))
    assert kernels.has_torch_npus_derivative("aten::gather")
    assert type(x.gather(0, rows).grad_fn) is before and len(calls) == 1


def test_a_derivative_is_told_from_a_composition():
    assert kernels.is_composed("aten::scaled_dot_product_attention")
    assert not kernels.is_composed("aten::kl_div")
    turn_on(Kernel("aten::huber_loss", plus(1)))
    torch.npu.init()
    assert kernels.has_torch_npus_kernel("aten::mm")
    assert not kernels.has_torch_npus_kernel("aten::huber_loss")


@either_way
def test_other_threads_run_while_the_original_waits():
    """No switch of threads is forced, so the other can run only if the lock is released."""
    is_inside, seen, is_over = [False], [], threading.Event()

    def noting(original, x):
        is_inside[0] = True
        try:
            return original(x)
        finally:
            is_inside[0] = False

    def watch():
        while not is_over.wait(0.001):
            seen.append(is_inside[0])

    turn_on(Kernel("aten::nonzero", noting))
    x = torch.ones(1 << 22).npu()
    x.nonzero()  # The simulator enters Python as it first meets a call.
    sys.setswitchinterval(1000)
    threading.Thread(target=watch).start()
    for _ in range(5):
        x.nonzero()
    is_over.set()
    assert any(seen)


def test_without_the_gate_a_signals_handler_has_autograd():
    seen, weight = [], torch.ones(1, requires_grad=True)

    def handler(*_):
        seen.append((weight * 2).requires_grad)

    def interrupted(original, x):
        signal.raise_signal(signal.SIGUSR1), signal.raise_signal(signal.SIGUSR2)
        return original(x)

    signal.signal(signal.SIGUSR1, handler)
    go_without_the_gate()
    turn_on(Kernel("aten::neg", interrupted))
    x = ones()
    signal.signal(signal.SIGUSR2, handler)
    x.neg()
    assert seen == [True, True]
    assert signal.getsignal(signal.SIGUSR1) is handler is signal.signal(signal.SIGUSR2, handler)


def tensors_of_each_kind():
    complex_ones = torch.ones(2, 2, dtype=torch.complex64).npu()
    return [
        ones(),
        ones().half().t(),
        torch.ones(1, 2, 2).npu().requires_grad_(),
        torch.ones(3, 0, 2).npu(),
        complex_ones.conj(),
        complex_ones.conj().imag,
    ]


def copies():
    for source in *tensors_of_each_kind(), ones("cpu"):
        yield functools.partial(torch.empty_like(source, device="npu").copy_, source)


def pools():
    x = torch.ones(1, 1, 2, 2).npu()
    yield functools.partial(torch.nn.functional.max_pool2d, x, 2)
    yield functools.partial(torch.nn.functional.max_pool2d, x, 2, return_indices=True)


def factories():
    def make(default, size, dtype):
        torch.set_default_dtype(default)
        torch.ones(size, dtype=dtype, device="npu")

    cases = [torch.float32, torch.float16], [[1], [1, 1, 1]], [None, torch.int32]
    return (functools.partial(make, *case) for case in itertools.product(*cases))


def joins():
    for tensors, dim in itertools.product(
        [[ones(), ones().half()], [ones().half(), ones()]], [0, 1]
    ):
        yield functools.partial(torch.cat, tensors, dim)


def products():
    x = ones()
    return (functools.partial(torch.mul, x, it) for it in (2.0, torch.tensor(2.0), x, x[:1]))


def matrix_products():
    return (functools.partial(torch.mm, ones(), torch.ones(2, it).npu()) for it in (1, 2, 3))


def sums():
    def add(is_deterministic, alpha):
        torch.use_deterministic_algorithms(is_deterministic)
        torch.add(ones(), ones(), alpha=alpha)

    return (functools.partial(add, *it) for it in itertools.product([True, False], [2, 2.0, -2.5]))


#: An operator, a condition, some calls, and which of those meet it.
CONDITIONS = [
    ("copy_", Operand("src", "float16 complex64"), copies, [1, 4]),
    ("copy_", Operand("src", least_dimensions=3), copies, [2, 3]),
    ("copy_", ~Operand("src", most_dimensions=2) & ~Operand(ANY, traits="empty"), copies, [2]),
    ("copy_", Operand("src", traits="on_npu non_contiguous"), copies, [1, 5]),
    ("copy_", Operand("src", traits="on_cpu") | Operand("src", traits="batched"), copies, [3, 6]),
    ("copy_", Operand("src", traits="conjugated"), copies, [4]),
    ("copy_", Operand("src", traits="negated"), copies, [5]),
    ("copy_", Operand("src", traits="wanting_a_gradient"), copies, [2]),
    ("cat", Operand(FIRST, "float16"), joins, [2, 3]),
    ("cat", Operand(ANY, "float16") & OneOf("dim", (0,)), joins, [0, 2]),
    ("ones", Given("dtype") & Longer("size", 2), factories, [3, 7]),
    ("ones", DefaultDtype("float16") | OneOf("dtype", ("int32",)), factories, [1, 3, 4, 5, 6, 7]),
    ("mul.Tensor", Operand("other") | Given("absent?"), products, [1, 2, 3]),
    ("mul.Tensor", Size("other", -2, ("self", 0)), products, [2]),
    ("mm", Wider("self", "mat2"), matrix_products, [0]),
    ("mul.Tensor", Size("other", 0, 1), products, [3]),
    ("add.Tensor", Fractional("alpha"), sums, [2, 5]),
    ("add.Tensor", Deterministic(), sums, [0, 1, 2]),
    ("max_pool2d_with_indices", ~Within("aten::max_pool2d"), pools, [1]),
]


@either_way
def test_only_the_calls_that_meet_a_condition_reach_the_wrapper():
    # No unpatched kernel takes these two. The tests of the patches that ask for them run both ways.
    traits = TRAITS.keys() - {"having_a_tangent", "without_memory"}
    assert all(any(trait in repr(it[1]) for it in CONDITIONS) for trait in traits)
    for name, condition, calls_of, expected in CONDITIONS:
        calls, reached = list(calls_of()), []
        turn_on(Kernel(f"aten::{name}", watching(seen := []), when=condition))
        for number, call in enumerate(calls):
            call()
            if seen:
                reached.append(number)
            seen.clear()
        npu_compat.revert()
        torch.set_default_dtype(torch.float32)
        assert reached == expected, str(condition)


def test_with_the_gate_no_other_call_enters_python():
    for name, condition, calls_of, expected in CONDITIONS:
        calls = list(calls_of())
        turn_on(Kernel(f"aten::{name}", watching([]), when=condition))
        entered = [number for number, call in enumerate(calls) if files_entered_by(call)]
        npu_compat.revert()
        torch.set_default_dtype(torch.float32)
        assert entered == expected, str(condition)


@either_way
def test_a_condition_on_symbolic_sizes_is_tested_as_code_is_compiled():
    edit = Kernel("aten::sin", lambda _, x: x.cos(), above_autograd=True, when=Size("self", 0, 3))
    turn_on(edit)
    compiled = torch.compile(torch.sin, backend="aot_eager", dynamic=True)
    for size, function in (3, torch.cos), (4, torch.sin):
        assert compiled(torch.ones(size).npu()).cpu().allclose(function(torch.ones(size)))


@pytest.mark.parametrize(
    ("when", "complaint"),
    [
        (Operand("selff"), "has no 'selff', only self, mat2"),
        (Operand("self", "double"), "'double' is no name"),
        (~Within("aten::no_such"), "does not exist"),
        (lambda: True, "one of npu_compat.conditions"),
    ],
)
def test_a_misspelt_condition_fails_the_patch(when, complaint):
    with pytest.raises((AttributeError, TypeError, ValueError), match=complaint):
        turn_on(Kernel("aten::mm", plus(1), when=when))


@pytest.mark.parametrize(
    ("operators", "complaint"),
    [
        ("mm mmm", "aten::mmm does not exist"),
        ("huber_loss lgamma mmm?", "found torch_npu's kernels for 0 of 2"),
    ],
)
def test_a_table_that_is_misspelt_or_finds_nothing_fails_as_the_device_starts(operators, complaint):
    table = Table()
    table.formula(operators, Operand(), WRONG)(lambda *_: NotImplemented)
    catalogue.everything()["test.table"] = Patch("test.table", "is odd", tuple, mends=lambda: table)
    npu_compat.apply("test.table")
    with pytest.warns(RuntimeWarning, match=complaint):
        assert ones().mm(ones()).sum().item() == 8
    assert npu_compat.status()["test.table"].state == "failed"


AT_EXIT = """
import atexit, torch, torch_npu
class Late:
    def __del__(self, x=torch.ones(1), write=__import__("os").write):
        write(1, b"cloned %d" % x.clone().item())
late = Late()
atexit.register(lambda: print(torch.ones(1).npu().double().dtype, flush=True))
torch.ones(1).npu().clone()
"""


@pytest.mark.parametrize("cache", [{}, {"XDG_CACHE_HOME": "/dev/null/cache", "PATH": ""}])
def test_operators_work_as_the_process_ends(cache):
    assert python(AT_EXIT, NPU_COMPAT="all", **cache).stdout.endswith("torch.float64\ncloned 1")

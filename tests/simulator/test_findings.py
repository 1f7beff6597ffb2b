"""Each kind of finding, in a process that is watched as one is for a report."""

import contextlib
import warnings

import pytest
import torch
import torch_npu
from support import findings_during, lenient

import npu_compat
from npu_compat import simulator

F = torch.nn.functional


def found_in(work):
    simulator.watch_for_a_report()
    with lenient(), findings_during() as found, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with contextlib.suppress(RuntimeError, AssertionError):
            work()
    return [(finding["kind"], finding["operator"], finding["patch"]) for finding in found]


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (lambda: torch.autocast("cuda"), "torch.autocast"),
        (lambda: torch.amp.GradScaler("cuda"), "torch.amp.GradScaler"),
        (lambda: torch.cuda.is_available(), "torch.cuda.is_available"),
        (lambda: torch.cuda.manual_seed_all(0), "torch.cuda.manual_seed_all"),
        (lambda: torch.cuda.empty_cache(), "torch.cuda.empty_cache"),
        (lambda: torch.cuda.max_memory_allocated(), "torch.cuda.max_memory_allocated"),
        (lambda: torch.cuda.synchronize(), "torch.cuda.synchronize"),
        (lambda: torch.nn.Linear(1, 1).cuda(), "the device cuda"),
        (
            lambda: setattr(torch.backends.cudnn, "deterministic", True),
            "torch.backends.cudnn.deterministic",
        ),
    ],
)
def test_a_call_that_is_left_for_cuda(work, name):
    assert found_in(work) == [("cuda", name, None)]


def test_what_torch_itself_asks_of_cuda_and_a_stock_scaler_are_no_findings():
    def train():
        torch.manual_seed(0)
        weight, scaler = torch.nn.Parameter(torch.ones(2).npu()), torch.amp.GradScaler("npu")
        with torch.autocast("npu"), torch.autocast("cuda", enabled=False):
            loss = F.max_pool2d(weight.view(1, 1, 1, 2), 1).sum()
        F.dropout(torch.ones_like(weight, device="npu"))[None][:, weight > 0] = 0
        scaler.scale(loss).backward()
        scaler.step(torch.optim.SGD([weight], lr=1))
        steps.append(weight.tolist())

    steps = []
    assert found_in(train) == [] and steps == [[0, 0]]


def test_what_transfer_to_npu_translates_is_no_finding():
    def work():
        from torch_npu.contrib import transfer_to_npu  # noqa: F401

        with torch.autocast("cuda"):
            devices.append(torch.ones(torch.cuda.device_count()).cuda().device.type)

    devices = []
    assert found_in(work) == [] and devices == ["npu"]


@pytest.mark.parametrize(("device", "kind"), [("CPU", "cpu-fallback"), ("CUDA", "refused")])
def test_another_packages_operator(device, kind):
    library = torch.library.Library("kit", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, device)
    assert found_in(lambda: torch.ops.kit.twice(torch.ones(2).npu())) == [
        (kind, "kit::twice", None)
    ]


def test_an_operator_with_no_kernel_for_sparse_tensors():
    sparse = torch.eye(2).to_sparse().npu()
    assert [kind for kind, *_ in found_in(lambda: torch.sparse.softmax(sparse, 0))] in (
        ["refused"],
        ["cpu-fallback"],
    )


def test_what_a_patch_sends_through_the_cpu():
    npu_compat.apply("operators")
    doubles = torch.ones(2, 2).npu().double()
    assert found_in(lambda: doubles.mm(doubles)) == [("cpu-fallback", "aten::mm", None)]


def test_what_a_patch_sends_through_the_cpu_inside_a_composed_operator():
    npu_compat.apply("operators")
    doubles = torch.ones(2, 2, dtype=torch.float64).npu()
    assert found_in(lambda: doubles @ doubles) == [("cpu-fallback", "aten::mm", None)]


def test_generated_code_is_not_the_users_line():
    with lenient(), findings_during() as found:
        exec("x.lgamma()", {"x": torch.ones(2).npu()})
    assert [finding["where"].rpartition(":")[0] for finding in found] == [__file__]


def test_a_fallback_in_a_capture_is_refused():
    x = torch.ones(2).npu()

    def capture():
        with torch.npu.graph(torch.npu.NPUGraph()):
            x.hypot(x)

    assert found_in(capture) == [("refused", "aten::hypot", "fallbacks")]


def assign_to_nothing():
    x = torch.zeros(2, 3).npu()
    x[x[:, 0] > 0, [1]] = 1.0


def lose_a_sign():
    torch.ones(2, dtype=torch.complex64).npu().conj().copy_(torch.ones(2, dtype=torch.complex64))


def fill_a_diagonal():
    (torch.ones(2, 2).npu().requires_grad_() * 2).fill_diagonal_(0)


@pytest.mark.parametrize(
    ("work", "operator", "patch"),
    [
        (assign_to_nothing, "aten::_index_put_impl_", "values"),
        (lose_a_sign, "aten::copy_", "operators"),
        (fill_a_diagonal, "aten::fill_diagonal_", "gradients"),
    ],
)
def test_a_known_wrong_result_is_listed_for_as_long_as_its_patch_is_off(work, operator, patch):
    with npu_compat.applied(patch):
        assert found_in(work) == []
    assert found_in(work) == [("differs", operator, patch)]


@pytest.mark.parametrize("is_training", [True, False])
def test_attention_holds_only_what_the_fused_kernel_does(is_training):
    query = torch.randn(1, 2, 1024, 16)
    expected = F.scaled_dot_product_attention(query, query, query)
    query = query.npu().requires_grad_(is_training)
    torch.npu.reset_peak_memory_stats()
    with torch.inference_mode(not is_training):
        result = F.scaled_dot_product_attention(query, query, query)
    if is_training:
        result.sum().backward()
    assert torch.npu.max_memory_allocated() < 10 * query.nbytes
    torch.testing.assert_close(result.cpu(), expected)


def test_causal_attention_holds_as_much_as_in_the_trial_of_torch_npus_kernel():
    query = torch.randn(1, 2, 64, 16).npu().requires_grad_()
    peaks = []
    for _ in "trial", "formula":
        torch.npu.reset_peak_memory_stats()
        F.scaled_dot_product_attention(query, query, query, is_causal=True)
        peaks.append(torch.npu.max_memory_allocated() // 2**20)
    assert peaks == [8, 8]


def test_what_a_formula_keeps_for_itself_stays_whole():
    kept = []

    @simulator.formula("npu::npu_fast_gelu")
    def remembering(x):
        kept.append(x + len(kept))
        return kept[0] * 2

    x = torch.ones(1 << 16).npu()
    results = [torch_npu.npu_fast_gelu(x) for _ in range(3)]
    assert [it.unique().tolist() for it in [*kept, *results]] == [[1], [2], [3], [2], [2], [2]]
    assert torch.npu.memory_allocated() >= 7 * x.nbytes

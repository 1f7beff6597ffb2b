import pytest
import torch
from support import counting, files_entered_by

from npu_compat.helpers import chips

pytestmark = [pytest.mark.patch("values"), pytest.mark.with_kernels]


def on(device, values, dtype=None):
    return torch.tensor(values, dtype=dtype).to(device)


def grid(device):
    return torch.arange(12.0).view(3, 4).square().to(device)


def assigned(select, value=-1.0):
    def case(device):
        x = grid(device)
        x[select(x)] = value if isinstance(value, float) else value.to(device)
        return x

    return case


def copied(device):
    x = grid(device)
    x.to(x.dtype, copy=True).zero_()
    return x


def into_nothing(function, dtype=None):
    def case(device):
        out = torch.empty(0, dtype=dtype).to(device)
        function(grid(device), out)
        return out

    return case


def lower(device):
    return on(device, [[1, 0], [2j, 1]])


CASES = {
    "no row, one column": assigned(lambda x: (x[:, 0] < 0, [1])),
    "one row, no column": assigned(lambda x: (on(x.device, [2]), on(x.device, [], torch.long))),
    "rows against no column": assigned(lambda x: (on(x.device, [[0], [2]]), x[0] < 0)),
    "two masks, one empty": assigned(lambda x: (x[:, 0] == 0, x[0] < 0)),
    "two masks that select": assigned(lambda x: (x[:, 0] > 0, x[0] > 2), torch.tensor([7.0, 8])),
    "a mask on the CPU": assigned(lambda x: (torch.zeros(3, dtype=torch.bool), [1])),
    "a mask and a column": assigned(lambda x: (x[:, 0] > 0, [1])),
    "a copy": copied,
    "right of tensors": lambda it: torch.searchsorted(grid(it)[0], grid(it)[0], side="right"),
    "right of a number": lambda it: torch.searchsorted(grid(it)[0], 4.0, side="right"),
    "left": lambda it: torch.searchsorted(grid(it)[0], grid(it)[0], side="left"),
    "variance": lambda it: grid(it).var(1, correction=0.5, keepdim=True),
    "deviation and mean": lambda it: torch.std_mean(grid(it), correction=-1.5),
    "a correction beyond the count": lambda it: grid(it).var(0, correction=3.5),
    "variance into nothing": into_nothing(lambda x, out: torch.std(x, 0, correction=0.5, out=out)),
    "isin into nothing": into_nothing(lambda x, out: torch.isin(x, x[0], out=out), torch.bool),
    "over bytes": lambda it: torch.div(-300, on(it, [2, 7], torch.uint8)),
    "over booleans": lambda it: torch.div(3, on(it, [True])),
    "over int32": lambda it: torch.div(2**40, on(it, [2], torch.int32)),
    "a range": lambda it: torch.arange(-1.5, 2, dtype=torch.int32, device=it),
    "a range by a fraction": lambda it: torch.arange(0, 8, 1.5, dtype=torch.int32, device=it),
    "a range into nothing": into_nothing(
        lambda x, out: torch.arange(-2.5, 2, out=out), torch.int32
    ),
    "fmod": lambda it: on(it, [4, -9]).fmod(2.5),
    "a shift of two dtypes": lambda it: on(it, [64], torch.int32) >> on(it, [1, 2]),
    "a shift that broadcasts": lambda it: on(it, [[64], [32]]) >> on(it, [1, 2]),
    "a shift that gains a dimension": lambda it: on(it, [64]) >> on(it, [[1]]),
    "a solve of a conjugate": lambda it: torch.linalg.solve_triangular(
        lower(it).mH, lower(it).conj(), upper=True
    ),
    "a shift of a conjugate": lambda it: torch.fft.ifftshift(lower(it).conj()).resolve_conj(),
    "repeats of a negation": lambda it: lower(it).conj().imag.repeat_interleave(on(it, [1, 2]), 0),
    "slogdet of a negation": lambda it: torch.slogdet(grid(it)[:, 1:]._neg_view()).sign,
    "slogdet of complex numbers": lambda it: tuple(torch.slogdet(lower(it).conj() + 1)),
    "a transform of columns": lambda it: torch.fft.ifft(lower(it)[..., None], dim=0),
    "argmin": lambda it: grid(it).argmin(keepdim=True),
    "argmax into nothing": into_nothing(
        lambda x, out: torch.argmax(x, keepdim=True, out=out), torch.long
    ),
    "factors of a long list": lambda it: torch._foreach_addcmul(
        *[[on(it, [1.0])] * 40] * 3, torch.arange(40.0)
    ),
    "addcmul of two dtypes": lambda it: torch.addcmul(grid(it).half(), grid(it), on(it, 2.0)),
    "a loss of two dtypes": lambda it: torch.nn.functional.smooth_l1_loss(
        grid(it).half(), grid(it) / 3
    ),
    "a norm of no rows": lambda it: torch.native_layer_norm(grid(it)[:0], [4], None, None, 1e-5),
    "norms": lambda it: torch._foreach_norm([grid(it), grid(it)[0]]),
}


@pytest.mark.either_way
def test_each_call_gives_the_cpus_result():
    for name, case in CASES.items():
        torch.testing.assert_close(
            case("npu"), case("cpu"), check_device=False, msg=lambda it, name=name: f"{name}: {it}"
        )


def test_random_booleans_are_fair_and_small_integers_reach_their_largest():
    coins = torch.randint(2, [20_000], dtype=torch.bool, device="npu")
    assert 0.48 < coins.float().mean().item() < 0.52
    signed = torch.empty(20_000, dtype=torch.int8, device="npu")
    assert signed.random_().cpu().unique().tolist() == list(range(128))
    assert signed.random_(125, None).cpu().unique().tolist() == [125, 126, 127]


@pytest.mark.skipif(torch.__version__ >= "2.10", reason="CI's releases of that age do so too")
def test_a_deterministic_index_add_on_a_950_is_an_assignment(monkeypatch):
    monkeypatch.setattr(chips, "started", lambda: chips.read("950"))

    def results(device):
        x, index = grid(device), on(device, [2, 0, 2], torch.int32)
        out = torch.index_add(x, 0, index, x, out=torch.empty(0).to(device))
        return out, x.index_add(-1, index, x[:, :3], alpha=2), x.index_add_(0, index, x / 2)

    torch.use_deterministic_algorithms(True)
    with torch.autograd.profiler.profile() as profile:
        actual = results("npu")
    assert [event.name for event in profile.function_events].count("aten::index_put_") == 3
    torch.testing.assert_close(actual, results("cpu"), check_device=False)


def test_values_that_do_not_fit_an_empty_selection_are_refused_and_nothing_is_written():
    x = grid("npu")
    with pytest.raises((RuntimeError, IndexError)):
        x[x[:, 0] < 0, [1]] = torch.ones(3).npu()
    with pytest.raises(IndexError, match="shape of the mask"):
        x[x[0] < 0, [1]] = 1.0
    x[x[:, 0] < 0, [1]] = 1.0
    assert x.cpu().equal(grid("cpu"))


@pytest.mark.guards_against_harm
def test_a_mask_costs_no_more_waits_than_torch_npus_own():
    x, column, one = grid("npu"), on("npu", [1]), on("npu", 1.0)
    mask = x[:, 0] > 0
    with counting() as with_a_column:
        x[mask, column] = one
    with counting() as with_columns:
        x[mask, column.expand(2)] = one
    assert with_a_column["syncs"] <= with_columns["syncs"]


@pytest.mark.guards_against_harm
@pytest.mark.skipif(torch.__version__ >= "2.13", reason="it has no names for dimensions")
def test_a_tensor_with_names_goes_to_the_kernel():
    variance = grid("npu").refine_names("row", "column").var(1, correction=2)
    torch.testing.assert_close(variance.rename(None).cpu(), grid("cpu").var(1, correction=2))


@pytest.mark.guards_against_harm
def test_everyday_calls_never_enter_python():
    x, places = grid("npu"), on("npu", [0, 2])

    def work():
        x[places, places] = x[0, :2].clone()
        x[x > 50] = 0
        x.half().float().to(torch.float32).var(1).std(correction=0).argmax()
        x.argmax(1, keepdim=True), places >> places, places[None] >> places[:1], places / 2
        torch.searchsorted(x[0], x[1]), x.repeat_interleave(2), torch.randint(2, [3], device="npu")
        torch.arange(1.0, 5, dtype=torch.int32, device="npu"), x.index_add(0, places, x[:2])

    assert files_entered_by(work) == set()

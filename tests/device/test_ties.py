"""What 2.7.1 and 2.8.0 lose as they save, and the default set keeps."""

import pickle
import random
import threading

import pytest
import torch
import torch_npu
from support import SAVES_COPIES, Tagged, assert_same, format_of, fractal, matrix, reloaded, saved

import npu_compat

pytestmark = [
    pytest.mark.patch("save", by_itself=True),
    pytest.mark.skipif(not SAVES_COPIES, reason="other releases leave the tensors to torch"),
]


def views_of(base, seed):
    chance = random.Random(seed)

    def view():
        rows, columns = (sorted(chance.sample(range(9), 2)) for _ in range(2))
        part = base[slice(*rows), slice(*columns, chance.choice([1, 2]))]
        return chance.choice([part, part.t(), part[0], part[:1].expand(2, -1), base.detach()])

    return [view() for _ in range(chance.randint(2, 5))]


def test_a_write_to_one_view_shows_in_the_others_as_in_stock_torch():
    npu_compat.apply()
    for seed in range(60):
        loaded, expected = (
            reloaded(views_of(torch.arange(64.0).view(8, 8).to(device), seed))
            for device in ("npu", "cpu")
        )
        for number, pair in enumerate(zip(loaded, expected)):
            assert [it.tolist() for it in loaded] == [it.tolist() for it in expected], seed
            for view in pair:
                (view if all(view.stride()) else view[0]).fill_(-number)
        assert all(it.is_npu for it in loaded)


@pytest.mark.parametrize("weights_only", [False, True])
def test_tied_weights_are_saved_once_and_land_on_the_current_device(weights_only):
    npu_compat.apply()
    model = torch.nn.Sequential(torch.nn.Embedding(999, 64), torch.nn.Linear(64, 999, False))
    model[1].weight = model.to("npu:1")[0].weight
    file = saved(model.state_dict())
    first, second = torch.load(file, weights_only=weights_only).values()
    assert first.data_ptr() == second.data_ptr() and first.device == torch.device("npu:0")
    assert file.getbuffer().nbytes < 1.1 * first.nbytes
    assert_same(second.cpu(), model[0].weight.detach().cpu())


def test_each_of_two_tied_tensors_has_its_own_need_of_a_gradient():
    npu_compat.apply()
    weight = torch.ones(4).npu().requires_grad_()
    first, second = reloaded([weight, weight.detach()[:2]])
    assert (first.requires_grad, second.requires_grad) == (True, False)
    assert first.is_leaf and first.data_ptr() == second.data_ptr()


@pytest.mark.parametrize("order", [1, -1])
def test_a_private_format_and_a_tensor_with_attributes_stay_tied(order):
    npu_compat.apply()
    noted = matrix().npu()
    noted.note = "kept"
    for whole in fractal(matrix()), noted:
        loaded, row = reloaded([whole, whole[2]][::order])[::order]
        assert_same(loaded, whole)
        assert_same(row, whole[2])
        assert loaded.untyped_storage().data_ptr() == row.untyped_storage().data_ptr()


@pytest.mark.guards_against_harm
def test_views_that_do_not_overlap_are_saved_small_and_a_format_is_kept():
    npu_compat.apply()
    base = torch.arange(100_000.0).npu()
    assert saved([base[:4], base[-4:], base[8:800:100]]).getbuffer().nbytes < 3000
    assert format_of(reloaded(fractal(matrix()))) == format_of(fractal(matrix()))


@pytest.mark.guards_against_harm
def test_a_process_with_no_patch_reads_the_right_values():
    npu_compat.apply()
    views = views_of(torch.arange(64.0).view(8, 8).npu(), seed=1)
    file = saved(views)
    npu_compat.revert()
    for loaded, view in zip(torch.load(file, weights_only=False), views):
        assert_same(loaded, view)


def test_save_async_keeps_ties(tmp_path):
    npu_compat.apply()
    weight, before = matrix().npu(), set(threading.enumerate())
    torch_npu.utils.save_async([weight[1], weight], tmp_path / "state.pt")
    for thread in set(threading.enumerate()) - before:
        thread.join()
    row, whole = torch.load(tmp_path / "state.pt", weights_only=False)
    assert row.data_ptr() == whole[1].data_ptr()


@pytest.mark.parametrize("again", [reloaded, lambda it: pickle.loads(pickle.dumps(it))])
@pytest.mark.parametrize(("device", "lands_on"), [("cpu", "cpu"), ("npu:1", "npu:0")])
def test_a_subclass_is_kept(again, device, lands_on):
    npu_compat.apply()
    tensor = matrix().to(device).as_subclass(Tagged)
    assert_same(again(tensor), tensor.to(lands_on))

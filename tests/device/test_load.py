import io
import mmap
import pickle
import tarfile
from pathlib import Path

import pytest
import torch
from support import (
    NZ,
    SAVES_COPIES,
    assert_same,
    format_of,
    fractal,
    matrix,
    our_warnings,
    raw,
    reloaded,
    saved,
    saved_legacy,
)

import npu_compat

pytestmark = pytest.mark.patch("load")

OLD_FILE = Path(__file__).parent.parent / "data/written_by_2.7.1.pt"


def to_second_device(storage, location):
    return storage.npu(1) if location == "npu:0" else None


@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        (None, "npu:1"),
        ("cpu", "cpu"),
        (torch.device("cpu"), "cpu"),
        ("npu:0", "npu:0"),
        ("npu", "npu:1"),
        (torch.device("npu:0"), "npu:0"),
        ("meta", "meta"),
        ({"npu:0": "cpu"}, "cpu"),
        ({"npu:0": "npu:1"}, "npu:1"),
        ({"npu:1": "cpu"}, "npu:1"),
        (lambda storage, location: storage, "cpu"),
        (lambda storage, location: None, "npu:1"),
        (to_second_device, "npu:1"),
    ],
)
@pytest.mark.parametrize("weights_only", [None, False])
def test_a_file_from_2_7_1_goes_where_it_is_told(map_location, expected, weights_only):
    torch.npu.set_device(1)
    state = torch.load(OLD_FILE, map_location=map_location, weights_only=weights_only)
    assert {str(tensor.device) for tensor in state.values()} == {expected}
    assert state["leaf"].requires_grad and state["leaf"].is_leaf
    if expected != "meta":
        assert raw(state["weight"]) == raw(torch.arange(33 * 40).reshape(33, 40).half())


def test_loading_onto_the_cpu_leaves_the_npu_alone():
    torch.load(OLD_FILE, map_location="cpu")
    assert not torch.npu.is_initialized()


@pytest.mark.skipif(not SAVES_COPIES, reason="only these releases write such files")
@pytest.mark.parametrize("allow_internal_format", [True, False])
@pytest.mark.guards_against_harm
def test_a_private_format_is_restored_as_it_was(allow_internal_format):
    npu_compat.revert()
    tensor = fractal(matrix())
    torch.npu.config.allow_internal_format = allow_internal_format
    unpatched = format_of(reloaded(tensor))
    npu_compat.apply("load")
    loaded = reloaded(tensor, weights_only=True)
    assert_same(loaded, tensor)
    assert format_of(loaded) == unpatched
    assert unpatched == NZ or not allow_internal_format


def test_a_private_format_loads_onto_a_device_that_is_not_current():
    """Unpatched, 2.6.0 loses this race about one time in six."""
    for step in range(200):
        source = matrix() + step
        assert raw(reloaded(fractal(source, "npu:1"))) == raw(source)


def test_weights_only_admits_two_more_names_and_no_other():
    def admitted():
        unpickler = torch._weights_only_unpickler
        return {*unpickler._get_user_allowed_globals(), *unpickler._get_allowed_globals()}

    patched = admitted()
    npu_compat.revert()
    two = {"torch_npu.utils.storage._rebuild_npu_tensor", "torch_npu.npu._format.Format"}
    assert patched == admitted() | two


class CallsGetattr:
    def __reduce__(self):
        return getattr, ("text", "upper")


@pytest.mark.parametrize("save", [saved, saved_legacy])
@pytest.mark.guards_against_harm
def test_weights_only_still_refuses(save):
    with pytest.raises(pickle.UnpicklingError, match="getattr was not an allowed global"):
        torch.load(save(CallsGetattr()), weights_only=True)


@pytest.mark.guards_against_harm
def test_a_tar_file_is_refused_under_weights_only(tmp_path):
    with tarfile.open(tmp_path / "old.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("storages"), io.BytesIO())
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match=r"(?i)\btar\b"):
        torch.load(tmp_path / "old.tar", weights_only=True)


@pytest.mark.parametrize("save", [saved, saved_legacy])
def test_a_missing_device_is_not_blamed_on_weights_only(save):
    with pytest.raises(RuntimeError) as error:
        torch.load(save(torch.ones(2)), map_location="npu:9", weights_only=True)
    assert "weights_only" not in str(error.value)
    assert isinstance(error.value, pickle.UnpicklingError)  # As it is unpatched.


def test_no_memory_is_not_blamed_on_weights_only():
    def too_much(storage, location):
        return torch.empty(1 << 36, device="npu").untyped_storage()

    with pytest.raises(RuntimeError, match="out of memory"):
        torch.load(saved(torch.ones(2)), map_location=too_much, weights_only=True)


@pytest.mark.parametrize("as_path", [str, Path])
@pytest.mark.parametrize(("flags", "expected"), [(mmap.MAP_SHARED, 1), (mmap.MAP_PRIVATE, 0)])
def test_mmap(tmp_path, as_path, flags, expected):
    path = as_path(tmp_path / "zeros.pt")
    torch.save(torch.zeros(4), path)
    torch.serialization.set_default_mmap_options(flags)
    torch.load(path, mmap=True).add_(1)
    assert torch.load(path).tolist() == [expected] * 4


@pytest.mark.parametrize(
    "map_location",
    ["npu:1", torch.device("npu:1"), {"cpu": "npu:1"}, lambda storage, _: storage.npu(1)],
)
def test_a_module_in_a_legacy_file_follows_map_location(map_location):
    module = torch.nn.Linear(4, 4)
    module.register_buffer("row", module.weight.detach()[1])
    loaded = torch.load(saved_legacy(module), map_location=map_location, weights_only=False)
    assert {str(it.device) for it in loaded.state_dict().values()} == {"npu:1"}
    assert raw(loaded.weight) == raw(module.weight)
    assert loaded.row.data_ptr() == loaded.weight.data_ptr() + 16


@pytest.mark.parametrize("map_location", [None, "cpu", "cuda:0", {"cuda:1": "cpu"}])
@pytest.mark.guards_against_harm
def test_a_legacy_file_tagged_for_cuda_loads_where_it_did(map_location):
    tag = b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0"
    data = saved_legacy(matrix()).getvalue().replace(*tag)

    def load():
        try:
            return torch.load(io.BytesIO(data), map_location=map_location, weights_only=False)
        except Exception:
            return None

    patched = load()
    npu_compat.revert()
    unpatched = load()
    assert unpatched is not None or map_location != "cpu"
    if unpatched is not None:
        assert_same(patched, unpatched)


@pytest.mark.skipif(torch.__version__ < "2.10", reason="older files record no format")
@pytest.mark.parametrize("shape", [(32, 64), (33, 40), (16, 16)])
@pytest.mark.parametrize("writer", ["", "save"])
@pytest.mark.parametrize("way", ["legacy", "pickle"])
def test_values_that_were_scrambled_when_saved_are_repaired_if_that_is_certain(shape, writer, way):
    def write():
        npu_compat.revert()
        npu_compat.apply(writer)
        tensor = fractal(matrix(*shape))
        return pickle.dumps(tensor) if way == "pickle" else saved_legacy(tensor).getvalue()

    data = write()
    npu_compat.apply("load")
    with our_warnings() as messages:
        is_pickle = way == "pickle"
        loaded = pickle.loads(data) if is_pickle else torch.load(io.BytesIO(data), "cpu")
    is_wrong = raw(loaded) != raw(matrix(*shape))
    assert is_wrong == (not writer and is_pickle and shape == (32, 64))  # It has no padding.
    assert ["checkpoint inspect" in it for it in messages] == [True] * is_wrong
    if not is_pickle:
        assert_same(torch.load(io.BytesIO(data), "npu:1"), matrix(*shape).to("npu:1"))


@pytest.mark.parametrize(
    ("make", "map_location"),
    [
        (lambda: torch.nn.Linear(2, 2), "npu:9"),
        (lambda: torch.ones(3), {"cpu": "npu:9"}),
        (lambda: torch.nn.ParameterList([torch.eye(3), torch.eye(3).to_sparse()]), "npu:9"),
    ],
)
def test_a_legacy_file_is_never_left_on_the_cpu_in_place_of_a_missing_device(make, map_location):
    with pytest.raises((RuntimeError, pickle.UnpicklingError)):
        torch.load(saved_legacy(make()), map_location, weights_only=False)


@pytest.mark.parametrize(
    ("make", "map_location"),
    [
        (lambda: torch.eye(3).to_sparse(), "npu:0"),
        (lambda: [torch.quantize_per_tensor(torch.ones(3), 0.5, 0, torch.qint8), Path()], "npu:0"),
    ],
)
@pytest.mark.guards_against_harm
def test_a_legacy_file_that_cannot_be_placed_loads_where_it_did(make, map_location):
    def load():
        try:
            return repr(torch.load(saved_legacy(obj), map_location, weights_only=False))
        except Exception:
            return None

    obj = make()
    patched = load()
    npu_compat.revert()
    assert load() in (patched, None)


@pytest.mark.guards_against_harm
def test_a_path_may_give_bytes(tmp_path):
    class BytesPath:
        def __fspath__(self):
            return bytes(tmp_path / "ones.pt")

    torch.save(torch.ones(2), tmp_path / "ones.pt")
    assert torch.load(BytesPath()).tolist() == [1, 1]

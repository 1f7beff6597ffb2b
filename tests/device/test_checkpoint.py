"""Files as this release writes them, read by `npu-compat checkpoint`. tests/laptop has the rest."""

import pickle

import pytest
import torch
from support import SAVES_COPIES, fractal, int4_weights, matrix, our_warnings, pin_saves, raw

import npu_compat
from npu_compat import checkpoint

RECORDS_FORMATS = torch.__version__ >= "2.10"


def write(way, state, path):
    if way == "pickle":
        return path.write_bytes(pickle.dumps(state))
    if way == "pinned":
        pin_saves()
    return torch.save(state, path, _use_new_zipfile_serialization=way != "legacy")


def expected_verdict(way, is_patched, is_padded):
    if SAVES_COPIES:
        return "repairable"
    if is_patched or not RECORDS_FORMATS:
        return "sound"
    if way == "legacy" or (way == "pickle" and is_padded):
        return "repairable"
    return "sound" if is_padded else "suspect"


CASES = [
    (way, names, shape)
    for way in ("zip", "legacy", "pickle", "pinned")
    for names in ("", "default")
    for shape in [(32, 64), (33, 40)]
    if way != "pinned" or (torch.__version__ >= "2.7" and (names or shape == (32, 64)))
    if names or way == "zip" or torch.__version__ >= "2.7"
]


@pytest.mark.parametrize(("way", "names", "shape"), CASES)
def test_the_verdict_is_true_to_the_values(way, names, shape, tmp_path):
    npu_compat.apply(names)
    source, target, rows = tmp_path / "in.pt", tmp_path / "out.pt", matrix(*shape)
    write(way, {"tiles": fractal(rows), "more": [rows.to("npu:1"), 3]}, source)
    npu_compat.revert()
    report = checkpoint.inspect(source)[str(source)]
    assert report["verdict"] == expected_verdict(way, names, shape == (33, 40))
    with our_warnings() as messages:
        checkpoint.convert(source, target)
    assert len(messages) == (report["verdict"] == "suspect")
    state = torch.load(target, weights_only=True)
    assert (raw(state["more"][0]), state["more"][1]) == (raw(rows), 3)
    is_lost = report["verdict"] == "suspect" and way != "zip"
    assert (raw(state["tiles"]) == raw(rows)) != is_lost
    if is_lost and way == "pickle":
        assert raw(checkpoint.load(source, untile=True)["tiles"]) == raw(rows)
    assert checkpoint.inspect(target)[str(target)]["verdict"] == "sound"


@pytest.mark.skipif(not RECORDS_FORMATS, reason="older releases leave no tiles to repair")
@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32])
@pytest.mark.parametrize("shape", [(3, 17, 40), (1, 70), (64, 64)])
def test_untiling_any_shape_and_dtype(dtype, shape, tmp_path):
    rows = (torch.arange(torch.Size(shape).numel()) % 127).reshape(shape).to(dtype)
    tiles = fractal(rows)
    write("legacy", [torch.nn.Parameter(tiles, False), tiles.transpose(-1, -2)], tmp_path / "in.pt")
    weight, view = checkpoint.load(tmp_path / "in.pt", untile=16 if dtype.itemsize == 4 else False)
    assert weight.equal(rows) and view.equal(rows.transpose(-1, -2))
    assert weight.data_ptr() == view.data_ptr()


@pytest.mark.parametrize("way", ["zip", "legacy", "pickle"])
@pytest.mark.parametrize("shape", [(32, 256), (32, 192), (20, 40), (32, 64)])
def test_unpatched_int4_weights_are_right_or_suspect(way, shape, tmp_path):
    if way != "zip" and torch.__version__ < "2.7":
        way = "zip"  # Those releases record no format in the others.
    tiled, rows = int4_weights(*shape)
    write(way, tiled, path := tmp_path / "in.pt")
    verdict = checkpoint.inspect(path)[str(path)]["verdict"]
    assert verdict == "suspect" or checkpoint.load(path).equal(rows)
    if RECORDS_FORMATS and way != "zip":
        assert checkpoint.load(path, untile=8).equal(rows)

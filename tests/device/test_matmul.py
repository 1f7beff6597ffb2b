import itertools

import pytest
import torch
from support import files_entered_by

import npu_compat
from npu_compat import Kernel, Patch
from npu_compat._core import catalogue

pytestmark = pytest.mark.patch("matmul")
SHAPES = list(itertools.product([(3,), (2, 3), (1, 2, 3), (1, 1, 2, 3)], [(5, 3, 4), (2, 5, 3, 4)]))


def gradients(device, shapes, is_transposed):
    generator = torch.Generator().manual_seed(0)
    operands = [torch.randn(it, generator=generator).to(device).requires_grad_() for it in shapes]
    product = torch.matmul(*operands)
    slopes = torch.randn(product.mT.shape, generator=generator).to(device).mT
    found = torch.autograd.grad(product, operands, slopes if is_transposed else slopes.contiguous())
    return [gradient.cpu() for gradient in found]


@pytest.mark.either_way
@pytest.mark.parametrize(("is_transposed", "is_jit"), [(False, False), (True, False), (True, True)])
def test_each_gradient_is_the_cpus(is_transposed, is_jit):
    torch.npu.set_compile_mode(jit_compile=is_jit)
    for shapes in SHAPES:
        expected = gradients("cpu", shapes, is_transposed)
        torch.testing.assert_close(gradients("npu", shapes, is_transposed), expected)


def test_the_kernel_is_never_asked_for_the_gradient_that_it_gets_wrong():
    """The simulator gives the right one, so this watches what reaches it."""
    asked = []

    def watching(original, grad, left, right, is_needed):
        asked.append(is_needed[0])
        return original(grad, left, right, is_needed)

    npu_compat.revert()
    patches = catalogue.everything()
    others = dict(patches)
    patches.clear()  # The first patch is the innermost.
    watcher = Patch(
        "test.watch", "is unwatched", lambda: [Kernel("aten::matmul_backward", watching)]
    )
    patches.update({"test.watch": watcher, **others})
    npu_compat.apply(["test.watch", "matmul"], force=True)
    for shapes in SHAPES[2:]:
        gradients("npu", shapes, is_transposed=False)
    assert asked == [False] * len(SHAPES[2:])


@pytest.mark.guards_against_harm
def test_the_products_of_a_layer_and_of_attention_never_enter_python():
    torch.autograd.set_multithreading_enabled(False)
    for shapes in [(5, 2, 3), (3, 4)], [(1, 2, 4, 3), (1, 2, 3, 4)], [(2, 3), (3, 4)]:
        assert files_entered_by(lambda shapes=shapes: gradients("npu", shapes, False)) == set()

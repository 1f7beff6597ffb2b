import itertools

import pytest
import torch
from support import files_entered_by

import npu_compat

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
@pytest.mark.with_kernels
@pytest.mark.parametrize(("is_transposed", "is_jit"), [(False, False), (True, False), (True, True)])
def test_each_gradient_is_the_cpus(is_transposed, is_jit):
    torch.npu.set_compile_mode(jit_compile=is_jit)
    # In JIT mode, a release that does not need the patch still raises for a vector.
    skips_vectors = is_jit and npu_compat.status()["matmul"].state != "active"
    for shapes in SHAPES[2 * skips_vectors :]:
        expected = gradients("cpu", shapes, is_transposed)
        torch.testing.assert_close(gradients("npu", shapes, is_transposed), expected)


@pytest.mark.with_kernels
def test_a_contiguous_gradient_is_not_scrambled():
    expected = gradients("cpu", SHAPES[2], is_transposed=False)
    torch.testing.assert_close(gradients("npu", SHAPES[2], is_transposed=False), expected)


@pytest.mark.with_kernels
def test_the_gradient_of_a_penalty_is_the_cpus():
    def second(device, shapes):
        torch.manual_seed(0)
        operands = [torch.randn(it).to(device).requires_grad_() for it in shapes]
        loss = torch.matmul(*operands).sin().sum()
        slopes = torch.autograd.grad(loss, operands, create_graph=True)
        penalty = sum(slope.square().sum() for slope in slopes)
        return [gradient.cpu() for gradient in torch.autograd.grad(penalty, operands)]

    for shapes in SHAPES:
        actual, expected = second("npu", shapes), second("cpu", shapes)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.guards_against_harm
def test_the_products_of_a_layer_and_of_attention_never_enter_python():
    torch.autograd.set_multithreading_enabled(False)
    for shapes in [(5, 2, 3), (3, 4)], [(1, 2, 4, 3), (1, 2, 3, 4)], [(2, 3), (3, 4)]:
        assert files_entered_by(lambda shapes=shapes: gradients("npu", shapes, False)) == set()

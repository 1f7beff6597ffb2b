"""The operators that frameworks call, against plain torch on the CPU."""

import pytest
import torch
import torch_npu
from support import counting, findings_during, needs_torch
from torch.nn import functional as F

pytestmark = needs_torch("2.10")
TOKENS, WIDTH, EXPERTS, K = 6, 8, 4, 2


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_alike(on_the_npu, on_the_cpu, *operands, tolerance=1e-4):
    """With the gradients of the floating operands."""

    def outcome(function, device):
        copies = [x.clone().to(device).requires_grad_(x.is_floating_point()) for x in operands]
        result = function(*copies)
        leaves = [x for x in copies if x.requires_grad and result.requires_grad]
        gradients = torch.autograd.grad(result.square().sum(), leaves) if leaves else ()
        return [x.detach().cpu() for x in (result, *gradients)]

    with findings_during() as found:
        actual = outcome(on_the_npu, "npu")
    assert found == []
    expected = outcome(on_the_cpu, "cpu")[: len(actual)]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("is_left", [False, True])
@pytest.mark.parametrize("approximate", [0, 1])
def test_geglu(approximate, is_left):
    def plain(x):
        value, gate = x.chunk(2, 0)[:: -1 if is_left else 1]
        return value * F.gelu(gate, approximate=["none", "tanh"][approximate])

    assert_alike(lambda x: torch_npu.npu_geglu(x, 0, approximate, is_left)[0], plain, numbers(4, 3))


def test_permuting_and_back_with_their_gradients():
    def fused(tokens, shares, experts):
        rows, places = torch_npu.npu_moe_token_permute(tokens, experts)
        factors = experts.flatten().sort().values.unsqueeze(1)
        return torch_npu.npu_moe_token_unpermute(rows * factors, places, shares)

    def plain(tokens, shares, experts):
        return tokens * (shares * experts).sum(1, keepdim=True)

    experts = numbers(TOKENS, EXPERTS).topk(K).indices
    assert_alike(fused, plain, numbers(TOKENS, WIDTH), numbers(TOKENS, K), experts)


def mixture(tokens, logits, weights):
    shares, experts = logits.softmax(1).topk(K)
    return torch.einsum("tw,tkwv,tk->tv", tokens, weights[experts], shares)


@torch.no_grad()
def routed(tokens, logits, weights):
    shares, experts, copies = torch_npu.npu_moe_gating_top_k_softmax(logits, None, K)
    rows, places, by_row = torch_npu.npu_moe_init_routing(tokens, copies, experts, TOKENS)
    ends = torch_npu.npu_moe_compute_expert_tokens(by_row, EXPERTS).long()
    groups = {"group_list": ends, "split_item": 2, "group_type": 0}
    (rows,) = torch_npu.npu_grouped_matmul([rows], [weights], **groups)
    return torch_npu.npu_moe_finalize_routing(rows, None, None, None, shares, places, experts)


@torch.no_grad()
def routed_by_later_operators(tokens, logits, weights):
    shares, experts, _ = torch_npu.npu_moe_gating_top_k(logits, K)
    counting = {"expert_num": EXPERTS, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
    rows, places, counts, _ = torch_npu.npu_moe_init_routing_v2(
        tokens, experts, active_expert_range=[0, EXPERTS], quant_mode=-1, **counting
    )
    with pytest.raises(NotImplementedError, match="quant_mode=1"):
        torch_npu.npu_moe_init_routing_v2(
            tokens, experts, active_expert_range=[0, EXPERTS], quant_mode=1, **counting
        )
    groups = {"group_list": counts, "split_item": 2, "group_type": 0, "group_list_type": 1}
    (rows,) = torch_npu.npu_grouped_matmul([rows], [weights], **groups)
    return torch_npu.npu_moe_token_unpermute(rows, places, shares)


@pytest.mark.parametrize("fused", [routed, routed_by_later_operators])
def test_a_mixture_of_experts_and_that_it_never_waits(fused):
    operands = numbers(TOKENS, WIDTH), numbers(TOKENS, EXPERTS), numbers(EXPERTS, WIDTH, 3)
    assert_alike(fused, mixture, *operands)
    operands = [operand.npu() for operand in operands]
    with counting() as moved:
        fused(*operands)
    assert moved["syncs"] == 0


def test_the_gradient_of_the_experts_weights():
    rows, grads, sizes = numbers(5, 3), numbers(5, 4), [2, 0, 3]
    groups = {"group_list": torch.tensor(sizes).npu(), "group_list_type": 1, "group_type": 2}
    (actual,) = torch_npu.npu_grouped_matmul([rows.npu().T], [grads.npu()], split_item=3, **groups)
    expected = [left.T @ right for left, right in zip(rows.split(sizes), grads.split(sizes))]
    torch.testing.assert_close(actual.cpu(), torch.stack(expected))


def test_attention_over_a_cache_that_padding_leaves_alone():
    lengths, news, table = [5, 2], [2, 1], torch.tensor([[2, 1], [0, 0]], dtype=torch.int32)
    keys, values, queries = (
        numbers(8, 1, 16).half(),
        numbers(1, 8, 16)[0, :, None].half(),
        numbers(3, 2, 16).half(),
    )
    slots = torch.tensor([8, 9, 10, 11, 4, 0, 1, -1], dtype=torch.int32)
    caches = [torch.zeros(3, 4, 1, 16).half().npu() for _ in range(2)]
    torch_npu._npu_reshape_and_cache(keys.npu(), values.npu(), *caches, slots.npu())
    assert caches[0].view(12, -1).any(1).sum().item() == 7
    actual, _ = torch_npu.npu_fused_infer_attention_score(
        queries.npu(),
        *(cache.flatten(2) for cache in caches),
        atten_mask=torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu(),
        block_table=table.npu(),
        block_size=4,
        actual_seq_lengths=[2, 3],
        actual_seq_lengths_kv=lengths,
        num_heads=2,
        num_key_value_heads=1,
        scale=0.25,
        input_layout="TND",
        sparse_mode=3,
    )
    sequences = (
        actual.cpu().split(news),
        queries.split(news),
        keys[:7].split(lengths),
        values[:7].split(lengths),
    )
    for result, *operands in zip(*sequences):
        query, key, value = (x.float().transpose(0, 1) for x in operands)
        is_seen = (
            torch.ones(query.shape[1], key.shape[1]).tril(key.shape[1] - query.shape[1]).bool()
        )
        expected = F.scaled_dot_product_attention(query, key, value, is_seen).transpose(0, 1)
        torch.testing.assert_close(result.float(), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float32, "FLOAT"), (torch.float64, "DOUBLE")])
def test_inference_attention_refuses_wide_floats(dtype, name):
    x = numbers(1, 1, 2, 16).to(dtype).npu()
    with pytest.raises(RuntimeError, match=f"DT_{name}"):
        torch_npu.npu_fused_infer_attention_score(x, x, x, input_layout="BNSD")


def test_attention_refuses_values_that_are_wider_than_keys():
    narrow, wide = numbers(1, 1, 2, 16).npu(), numbers(1, 1, 2, 32).npu()
    assert torch_npu.npu_fusion_attention(wide, wide, narrow, 1, "BNSD")[0].shape == narrow.shape
    with pytest.raises(RuntimeError, match="no wider than keys"):
        torch_npu.npu_fusion_attention(narrow, narrow, wide, 1, "BNSD")


def test_top_k_and_top_p():
    logits = torch.tensor([[0.1, 0.4, 0.2, 0.3]] * 2).log().npu()
    p, k = torch.tensor([1.0, 0.4]).npu(), torch.tensor([3, 3], dtype=torch.int32).npu()
    kept = torch_npu.npu_top_k_top_p(logits, p, k).isfinite()
    assert kept.tolist() == [[False, True, True, True], [False, True, False, False]]


@pytest.mark.parametrize("is_neox_style", [True, False])
def test_rotary_embedding_in_place(is_neox_style):
    angles, positions, x = numbers(5, 2), torch.tensor([4, 1]), numbers(2, 8)
    query, key, table = x.npu(), x.npu(), torch.cat([angles.cos(), angles.sin()], 1).npu()
    torch_npu._npu_rotary_embedding(positions.npu(), query, key, 4, table, is_neox_style)

    def as_complex(x):
        pairs = x.view(2, 2, 2, 2)
        return torch.view_as_complex((pairs.mT if is_neox_style else pairs).contiguous())

    expected = as_complex(x) * (1j * angles[positions, None]).exp()
    torch.testing.assert_close([as_complex(query.cpu()), as_complex(key.cpu())], [expected] * 2)


def test_a_quantized_variant_and_a_wrong_dtype_name_themselves():
    whole = torch.ones(2, 2, dtype=torch.int8).npu()
    with pytest.raises(NotImplementedError, match=r"npu_grouped_matmul.*not modelled"):
        torch_npu.npu_grouped_matmul([whole], [whole], group_type=-1)
    with pytest.raises(RuntimeError, match="sortedIndices is not implemented for DT_INT64"):
        torch_npu.npu_moe_token_unpermute(whole.float(), torch.arange(2).npu())

"""`flash_attn` and `flex_attention`, against attention as it is written down, on the CPU."""

import importlib.util
import itertools
import sys

import pytest
import torch
from support import findings_during

import npu_compat

pytestmark = pytest.mark.patch("cuda", by_itself=True)
HEADS, KEY_HEADS, WIDTH = 4, 2, 8


def cuda():
    npu_compat.apply("default,cuda")
    torch.manual_seed(0)


def assert_alike(on_the_npu, on_the_cpu, *operands):
    """With the gradients, and with nothing that a chip would refuse or run on the CPU."""

    def outcome(function, device):
        leaves = [operand.clone().to(device).requires_grad_() for operand in operands]
        result = function(*leaves)
        (result.sin().sum() + sum(leaf.sum() for leaf in leaves)).backward()
        return [each.cpu() for each in (result.detach(), *(leaf.grad for leaf in leaves))]

    with findings_during() as found:
        actual = outcome(on_the_npu, "cuda")
    assert found == []
    torch.testing.assert_close(actual, outcome(on_the_cpu, "cpu"), atol=1e-4, rtol=1e-4)


def attention(q, k, v, change, scale=WIDTH**-0.5):
    """The sequence comes before the heads. `change` is given the scores, by head."""
    k, v = (each.repeat_interleave(q.size(-2) // k.size(-2), -2) for each in (k, v))
    weights = change(torch.einsum("...qhw,...khw->...hqk", q, k) * scale).exp()
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)
    return torch.einsum("...hqk,...khw->...qhw", weights, v)


def as_flash(q, k, v, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None, **scale):
    queries, keys = q.size(-3), k.size(-3)
    bias = torch.zeros(HEADS, queries, keys)
    for query, key in itertools.product(range(queries), range(keys)):
        ahead = key - (query + keys - queries)
        is_outside = 0 <= window_size[0] < -ahead or 0 <= window_size[1] < ahead
        if is_outside or (causal and ahead > 0):
            bias[:, query, key] = -torch.inf
        elif alibi_slopes is not None:
            bias[:, query, key] = -alibi_slopes * abs(ahead)

    def change(scores):
        return (torch.tanh(scores / softcap) * softcap if softcap else scores) + bias

    return attention(q, k, v, change, *scale.values())


OPTIONS = [{}, {"causal": True}, {"softmax_scale": 0.5}, {"softcap": 2.0, "causal": True}]
OPTIONS += [{"window_size": size} for size in [(1, 2), (2, -1), (-1, 1)]]
OPTIONS += [{"window_size": (1, -1), "causal": True}, {"alibi_slopes": torch.arange(4) / 4}]


def on_the_device(options):
    return {name: it.cuda() if torch.is_tensor(it) else it for name, it in options.items()}


def operands(*batch, queries, keys):
    return torch.randn(*batch, queries, HEADS, WIDTH), *torch.randn(
        2, *batch, keys, KEY_HEADS, WIDTH
    )


def test_a_batch():
    cuda()
    from flash_attn import flash_attn_func

    def check(queries, keys, options):
        assert_alike(
            lambda *given: flash_attn_func(*given, **on_the_device(options)),
            lambda *given: as_flash(*given, **options),
            *operands(2, queries=queries, keys=keys),
        )

    for lengths, options in itertools.product([(5, 5), (2, 6), (6, 3)], OPTIONS):
        check(*lengths, options)


def ends_of(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32).cuda()


def test_sequences_of_several_lengths():
    cuda()
    from flash_attn.flash_attn_interface import flash_attn_varlen_func

    def check(queries, keys, options):
        def flash(*given):
            ends = ends_of(queries), ends_of(keys), max(queries), max(keys)
            return flash_attn_varlen_func(*given, *ends, **on_the_device(options))

        def plain(q, k, v):
            parts = zip(q[:-1].split(queries), k.split(keys), v.split(keys))
            return torch.cat([*(as_flash(*part, **options) for part in parts), q[-1:] * 0])

        assert_alike(flash, plain, *operands(queries=sum(queries) + 1, keys=sum(keys)))

    for options in OPTIONS:
        check([3, 0, 4], [3, 0, 6], options)
        check([4, 0, 2, 1], [2, 3, 0, 1], options)
    check([1] * 1030, [1] * 1030, {})


def test_packed_operands_padding_and_dropout():
    cuda()
    import flash_attn
    from flash_attn.bert_padding import pad_input, unpad_input

    qkv = torch.randn(2, 5, 3, HEADS, WIDTH).cuda()
    expected = as_flash(*qkv.cpu().unbind(2), causal=True).cuda()
    rest = 0.0, None, True
    torch.testing.assert_close(flash_attn.flash_attn_qkvpacked_func(qkv, *rest), expected)
    actual = flash_attn.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], *rest)
    torch.testing.assert_close(actual, expected)
    is_token = torch.tensor([[1, 1, 1, 0, 0], [1] * 5]).cuda()
    tokens, places, ends, longest = unpad_input(qkv, is_token)
    lengths = ends, ends, longest, longest
    for actual in (
        flash_attn.flash_attn_varlen_qkvpacked_func(tokens, ends, longest, *rest),
        flash_attn.flash_attn_varlen_kvpacked_func(tokens[:, 0], tokens[:, 1:], *lengths, *rest),
    ):
        padded = pad_input(actual, places, 2, 5)
        torch.testing.assert_close(padded, expected * is_token[..., None, None])
    assert not flash_attn.flash_attn_qkvpacked_func(qkv, 0.5, causal=True).allclose(expected, 0.1)
    with pytest.raises(NotImplementedError, match=r"test_cuda_attention.py:\d+.*return_attn_probs"):
        flash_attn.flash_attn_qkvpacked_func(qkv, return_attn_probs=True)


@pytest.mark.guards_against_harm
def test_the_real_flash_attn_is_not_hidden_or_claimed(tmp_path):
    cuda()
    assert importlib.util.find_spec("flash_attn") is None
    (tmp_path / "flash_attn").mkdir()
    (tmp_path / "flash_attn/__init__.py").write_text("is_real = True")
    sys.path.append(str(tmp_path))
    assert importlib.import_module("flash_attn").is_real
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("flash_attn.bert_padding")


LENGTH = 130


def test_flex_attention():
    cuda()
    from torch.nn.attention import flex_attention as flex

    documents = (torch.arange(LENGTH) // torch.tensor([[50], [70]])).cuda()
    rows, columns = torch.arange(LENGTH)[:, None], torch.arange(LENGTH)
    same_document = documents.cpu()[:, None, :, None] == documents.cpu()[:, None, None]
    heads = torch.arange(HEADS)[:, None, None]

    def masked(function, batch=None, heads=None):
        return flex.create_block_mask(function, batch, heads, LENGTH, LENGTH, "cuda")

    # The second block of queries sees only the second of keys, and the first sees none.
    counts, blocks = torch.tensor([[[0, 1]]]).int(), torch.tensor([[[[0, 1], [1, 0]]]]).int()
    by_blocks = flex.BlockMask.from_kv_blocks(
        counts.cuda(), blocks.cuda(), seq_lengths=[LENGTH] * 2
    )
    cases = [
        (None, torch.tensor(True)),
        (masked(lambda b, h, q, k: q > k), rows > columns),
        (masked(lambda b, h, q, k: documents[b][q] == documents[b, k], 2), same_document),
        (masked(lambda b, h, q, k: q - k >= h, None, HEADS), rows - columns >= heads),
        (by_blocks, (rows >= 128) & (columns >= 128)),
    ]
    compiled = torch.compile(flex.flex_attention, fullgraph=True)

    def check(attend, mask, visible, is_biased):
        def on_the_npu(q, k, v, slopes):
            def bias(score, b, h, q, k):
                return score + slopes[h] * (q - k) / LENGTH

            by_head = (each.transpose(1, 2) for each in (q, k, v))
            return attend(*by_head, bias if is_biased else None, mask, None, True).transpose(1, 2)

        def plain(q, k, v, slopes):
            bias = slopes[heads] * (rows - columns) / LENGTH * is_biased
            return attention(q, k, v, lambda it: (it + bias).masked_fill(~visible, -torch.inf))

        given = operands(2, queries=LENGTH, keys=LENGTH)
        assert_alike(on_the_npu, plain, *given, torch.rand(HEADS))

    for case, is_biased in itertools.product(cases, [False, True]):
        check(flex.flex_attention, *case, is_biased)
    check(compiled, *cases[2], False)
    check(compiled, *cases[1], True)
    q = torch.randn(1, 1, 3, WIDTH).cuda()
    _, totals = flex.flex_attention(q, q, q, scale=1.0, return_lse=True)
    torch.testing.assert_close(totals, (q @ q.mT).logsumexp(-1))
    with pytest.raises(ValueError, match="block_mask is for the lengths"):
        flex.flex_attention(q, q, q, block_mask=by_blocks)

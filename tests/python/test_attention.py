"""Attention against PyTorch's, on the caches that docs/attention.md describes."""

import math

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

import kiln
import kiln.torch

HEADS, KV_HEADS, SIZE, PAGE = 6, 2, 32, 16


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def normal(device, *shape):
    return torch.randn(shape, device=device).bfloat16()


def integers(device, values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def check_causal(out, q, k, v):
    """For one sequence."""
    mask = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).tril(len(k) - len(q))
    heads = [each.double().transpose(0, 1) for each in (q, k, v)]
    wanted = scaled_dot_product_attention(*heads, attn_mask=mask, enable_gqa=True).transpose(0, 1)
    assert_close(out.double(), wanted, rtol=0.01, atol=0.01)


def check_pages(out, q, k, v, offsets, table, lengths):
    for begin, end, pages, length in zip(offsets[:-1], offsets[1:], table, lengths, strict=True):
        keys, values = (each[pages].flatten(0, 1)[:length] for each in (k, v))
        check_causal(out[begin:end], q[begin:end], keys, values)


def test_it_reads_the_pages_of_vllm_and_of_sglang(device):
    q, offsets = normal(device, 23, HEADS, SIZE), integers(device, [0, 20, 21, 23])
    table, lengths = integers(device, [[5, 1], [0, 4], [3, 2]]), integers(device, [20, 32, 7])
    vllm = normal(device, 6, KV_HEADS, PAGE, 2 * SIZE).transpose(1, 2).split(SIZE, -1)
    sglang = [each.view(-1, PAGE, KV_HEADS, SIZE) for each in normal(device, 2, 96, KV_HEADS, SIZE)]
    for k, v in vllm, sglang:
        out = kiln.attention(
            q, k, v, q_offsets=offsets, page_table=table, kv_lens=lengths, causal=True
        )
        check_pages(out, q, k, v, offsets, table, lengths)


def test_it_reads_a_static_cache_with_left_padding(device):
    query, (key, value) = normal(device, 2, HEADS, 3, SIZE), normal(device, 2, 2, KV_HEADS, 9, SIZE)
    mask = torch.tensor([[0, 0, 1, 1, 1, 1, 1, 0, 0], [1] * 7 + [0, 0]], device=device) == 1
    q, k, v = query.transpose(1, 2).flatten(0, 1), key.transpose(1, 2), value.transpose(1, 2)
    k[mask == 0] = v[mask == 0] = math.nan
    out = kiln.attention(q, k, v, kv_starts=mask.int().argmax(1), kv_lens=mask.sum(1), causal=True)
    for b, rows in enumerate([slice(0, 3), slice(3, 6)]):
        check_causal(out[rows], q[rows], k[b, mask[b] == 1], v[b, mask[b] == 1])


def test_a_prefix_and_the_rest_merge_to_the_whole(device):
    q, (k, v) = normal(device, 4, HEADS, SIZE), normal(device, 2, 40, KV_HEADS, SIZE)
    prefix, prefix_lse = kiln.attention(q, k[:30], v[:30], lse=True)
    rest, rest_lse = kiln.attention(q, k[30:], v[30:], causal=True, lse=True)
    check_causal(kiln.attention_merge(prefix, prefix_lse, other=rest, other_lse=rest_lse), q, k, v)


def test_mla_is_attention_whose_values_are_part_of_its_keys(device):
    q, cache = normal(device, 2, 4, 48), normal(device, 2, PAGE, 48)
    table, lengths = integers(device, [[1], [0]]), integers(device, [9, 16])
    out = kiln.mla_decode(*q.split(32, -1), *cache.split(32, -1), table, lengths, 48**-0.5)
    check_pages(out, q, cache[:, :, None], cache[:, :, None, :32], [0, 1, 2], table, lengths)


def test_the_table_has_cosines_and_then_sines():
    wanted = [
        [2, 2, 0, 0],
        [2 * math.cos(1), 2 * math.cos(0.5), 2 * math.sin(1), 2 * math.sin(0.5)],
    ]
    table = kiln.rope_table(torch.tensor([1, 0.5]), 2, factor=2)
    assert_close(torch.from_numpy(table), torch.tensor(wanted))
    with pytest.raises(kiln.ArgumentError):
        kiln.rope_table([1], -1)


class Layer:
    """Sequence b has pages 2 b + 1 and 2 b, and starts with no keys."""

    def __init__(self, device):
        self.table = integers(device, [[1, 0], [3, 2], [5, 4]])
        self.cache = torch.full((6, PAGE, KV_HEADS, 2 * SIZE), math.nan, device=device).bfloat16()
        frequencies = 100 ** -(torch.arange(0, SIZE, 2) / SIZE)
        self.cos_sin = torch.from_numpy(kiln.rope_table(frequencies, 2 * PAGE)).to(device)
        self.seen = [normal(device, 0, HEADS + 2 * KV_HEADS, SIZE)] * 3

    def __call__(self, qkv, positions, slots, offsets, lengths):
        q, k, v = (qkv * 1).split([HEADS, KV_HEADS, KV_HEADS], 1)
        caches = self.cache.split(SIZE, -1)
        kiln.torch.rope_kv_append(q, k, v, positions, self.cos_sin, slots, *caches)
        return kiln.torch.attention(
            q, *caches, q_offsets=offsets, page_table=self.table, kv_lens=lengths, causal=True
        )

    def inputs_for(self, counts):
        device = self.table.device
        new = [normal(device, count, HEADS + 2 * KV_HEADS, SIZE) for count in counts]
        places = [(b, len(self.seen[b]) + i) for b in range(3) for i in range(counts[b])]
        self.seen = [torch.cat(each) for each in zip(self.seen, new, strict=True)]
        positions = [position for _, position in places]
        slots = [(2 * b + 1 - position // PAGE) * PAGE + position % PAGE for b, position in places]
        offsets, lengths = [sum(counts[:b]) for b in range(4)], [len(each) for each in self.seen]
        return torch.cat(new), *(integers(device, x) for x in (positions, slots, offsets, lengths))

    def check(self, out, counts):
        for got, seen in zip(out.split(counts), self.seen, strict=True):
            (a, b), (cos, sin) = seen.chunk(2, -1), self.cos_sin[: len(seen), None].chunk(2, -1)
            turned = torch.cat([a * cos - b * sin, b * cos + a * sin], -1).bfloat16()
            q, k = turned[len(seen) - len(got) :, :HEADS], turned[:, HEADS:-KV_HEADS]
            check_causal(got, q, k, seen[:, -KV_HEADS:])


def test_a_layer_compiles_once_for_any_batch(device):
    layer = Layer(device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for stance, counts in ("default", [18, 2, 5]), ("fail_on_recompile", [1, 9, 1]):
        with torch.compiler.set_stance(stance):
            layer.check(compiled(*layer.inputs_for(counts)), counts)


def test_a_graph_replays_with_another_mixture(gpu):
    layer, graph = Layer(gpu), torch.cuda.CUDAGraph()
    inputs = layer.inputs_for([4, 4, 4])
    layer(*inputs)
    with torch.cuda.graph(graph):
        out = layer(*inputs)
    for counts in [10, 1, 1], [1, 0, 11]:
        for place, values in zip(inputs, layer.inputs_for(counts), strict=True):
            place.copy_(values)
        graph.replay()
        layer.check(out, counts)

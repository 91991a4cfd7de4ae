"""Seeds, leading axes and index widths, as a PyTorch program meets them."""

import numpy as np
import pytest
import torch

import kiln
import kiln.torch


def flat_logits(device):
    return torch.zeros(8, 1000, device=device)


def are_all_different(draws):
    return len({tuple(each.tolist()) for each in draws}) == len(draws)


def test_a_call_without_a_seed_draws_anew(arrays):
    logits = arrays.of(np.zeros((8, 1000), np.float32))
    assert are_all_different([arrays.on_host(kiln.sample(logits, top_p=0.9)) for _ in range(4)])
    negative, unsigned = (kiln.sample(logits, seed=seed) for seed in (-1, 2**64 - 1))
    assert (arrays.on_host(negative) == arrays.on_host(unsigned)).all()


@pytest.mark.parametrize("way", ["plain", "custom", "compiled"])
def test_manual_seed_repeats_a_run(device, way):
    sample = kiln.sample if way == "plain" else kiln.torch.sample

    def twice(logits):
        return sample(logits), sample(logits)

    draw = torch.compile(twice, fullgraph=True, backend="aot_eager") if way == "compiled" else twice

    def run(seed):
        torch.manual_seed(seed)
        return torch.stack([*draw(flat_logits(device)), *draw(flat_logits(device))])

    assert torch.equal(run(1), run(1))
    assert are_all_different([*run(1), *run(2)])


def test_a_custom_operator_takes_a_seed_of_either_sign(device):
    logits = flat_logits(device)
    assert torch.equal(kiln.torch.sample(logits, seed=-2), kiln.sample(logits, seed=2**64 - 2))


@pytest.mark.parametrize("sample", [kiln.sample, kiln.torch.sample])
def test_a_graph_draws_anew_at_each_replay(gpu, sample):
    logits, graph = flat_logits(gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens = sample(logits)

    def run(seed):
        torch.manual_seed(seed)
        return torch.stack([graph.replay() or tokens.clone() for _ in range(3)])

    assert torch.equal(run(1), run(1))
    assert are_all_different([*run(1), *run(2)])


def test_a_named_stream_follows_the_generator_too(gpu):
    logits, stream = flat_logits(gpu), torch.cuda.Stream()
    torch.manual_seed(3)
    wanted = kiln.sample(logits)
    tokens = torch.empty_like(wanted)
    torch.manual_seed(3)
    kiln.sample(logits, tokens=tokens, stream=stream)
    stream.synchronize()
    assert torch.equal(tokens, wanted)


def test_cupys_capture_without_a_seed_is_refused(gpu):
    cupy = pytest.importorskip("cupy")
    logits, tokens = cupy.zeros((2, 9), "float32"), cupy.zeros(2, "int32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(kiln.ArgumentError, match="pass 'seed' as a tensor"):
            kiln.sample(logits, tokens=tokens)
        stream.end_capture()


def test_rmsnorm_takes_the_heads_of_a_fused_tensor(device):
    qkv = torch.randn(2, 5, 3, 4, 64, device=device).bfloat16()
    q, weight = qkv[:, :, 0].transpose(1, 2), torch.randn(64, device=device)
    normalised = torch.nn.functional.rms_norm(q.double(), [64], eps=1e-6)
    for got, wanted in (
        (kiln.rmsnorm(q), normalised),
        (kiln.rmsnorm(q, weight, weight_offset=1), normalised * (1 + weight.double())),
        (kiln.rmsnorm(q, weight=weight, epsilon=torch.tensor([1e-6])), normalised * weight),
    ):
        torch.testing.assert_close(got.double(), wanted, rtol=2**-8, atol=1e-6)

    before = qkv.clone()
    kiln.rmsnorm(q, y=qkv[:, :, 1].transpose(1, 2))
    assert torch.equal(qkv[:, :, 1].transpose(1, 2), kiln.rmsnorm(q))
    assert torch.equal(qkv[:, :, ::2], before[:, :, ::2])
    with pytest.raises(kiln.ArgumentError, match="'y' is written, and overlaps 'x'"):
        kiln.rmsnorm(qkv[:, :4], y=qkv[:, 1:])


def test_outputs_have_the_leading_axes_and_the_width_that_is_asked_for(device):
    def pick(x):
        q, scales = kiln.torch.quantize(kiln.torch.rmsnorm(x), out_dtype=torch.int8)
        _, indices = kiln.torch.topk(x, 3, out_dtype=torch.int64)
        return q, scales, indices, kiln.torch.sample_greedy(x[0, 0])

    compiled = torch.compile(pick, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch, length in (2, 5), (3, 7):
        x = torch.randn(batch, length, 64, device=device)
        q, scales, indices, token = compiled(x)
        assert (q.shape, scales.shape, token.shape) == (x.shape, (batch, length, 1), ())
        assert indices.dtype == torch.int64
        assert torch.equal(indices, x.topk(3).indices)


def test_a_scalar_that_is_passed_by_value_takes_one_element_only(device):
    x = torch.arange(8.0, device=device)
    assert kiln.topk(x, torch.tensor(2, device=device))[1].tolist() == [7, 6]
    with pytest.raises(kiln.ArgumentError, match="'k' is a tensor"):
        kiln.topk(x, torch.tensor([2, 3], device=device))


def test_a_compiled_call_takes_one_element_for_a_scalar(device):
    x, epsilon = torch.full((2, 8), 3.0, device=device), torch.tensor(16.0)
    normalise = torch.compile(lambda x, e: kiln.torch.rmsnorm(x, epsilon=e), backend="aot_eager")
    assert torch.allclose(normalise(x, epsilon), x / 5)


@pytest.mark.parametrize("rows", [(3,), (2, 3)])
def test_a_column_that_keeps_its_last_axis_does_not_shape_the_outputs(device, rows):
    x, ends = torch.rand(*rows, 40, device=device), torch.full((*rows, 1), 9, device=device)
    compiled = torch.compile(lambda x, e: kiln.torch.topk(x, 2, ends=e), backend="aot_eager")
    for values, _ in kiln.topk(x, 2, ends=ends), compiled(x, ends):
        assert torch.equal(values, x[..., :9].topk(2).values)


def test_hstu_without_causality_has_its_gradient(device):
    q, k, v = (torch.ones(2, 1, 1, device=device, requires_grad=True) for _ in range(3))
    offsets = torch.tensor([0, 2], device=device)
    out = kiln.torch.hstu_attention(q, k, v, offsets, 2, 1.0, causal=False)
    out.sum().backward()
    for got in out, v.grad:
        assert got.flatten().tolist() == pytest.approx([0.7311] * 2, abs=1e-4)

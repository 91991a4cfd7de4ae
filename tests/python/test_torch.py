"""kiln.torch under torch.compile, autograd and CUDA graphs; and streams."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import kiln
import kiln.torch


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def step(x, gain, head, residual, offset):
    logits = kiln.torch.gemm(kiln.torch.rmsnorm(x * 2, gain, residual=residual), head)
    values, _ = kiln.torch.topk(logits, 3)
    return values + 1, kiln.torch.sample(logits, seed=2**63 + 1, offset=offset)


def tensors_for_a_step(rows, device):
    return [
        torch.randn(shape, device=device) for shape in [(rows, 32), (32,), (50, 32), (rows, 32)]
    ]


def check_step(results, x, gain, head, residual, offset):
    total = (x * 2 + residual).double()
    logits = (
        torch.nn.functional.rms_norm(total, (32,), gain.double(), 1e-6) @ head.double().T
    ).float()
    assert_close(results[0], logits.topk(3).values + 1, rtol=1e-4, atol=1e-4)
    assert_close(results[1], kiln.sample(logits, seed=2**63 + 1, offset=offset))


def test_one_compile_serves_every_batch_and_offset(device):
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for rows, offset in [(4, 5), (7, 6), (9, 1000)]:
        *others, residual = tensors_for_a_step(rows, device)
        updated = residual.clone()
        with torch.compiler.set_stance("default" if rows == 4 else "fail_on_recompile"):
            check_step(compiled(*others, updated, offset), *others, residual, offset)
        assert_close(updated, others[0] * 2 + residual)


def test_an_extent_that_is_computed_is_right_for_each_size():
    compiled = torch.compile(
        lambda ids: kiln.torch.moe_sort(ids, 4)[0] + 0,
        fullgraph=True,
        dynamic=True,
        backend="aot_eager",
    )
    for tokens in (5, 70):
        ids = torch.randint(4, (tokens, 2), dtype=torch.int32)
        assert compiled(ids).shape == kiln.moe_sort(ids, 4)[0].shape
    assert len(kiln.torch.sample(torch.randn(2, 8), valid=True)) == 2
    with pytest.raises(kiln.ArgumentError, match="allocates 'tokens'"):
        kiln.torch.sample(torch.randn(2, 8), tokens=torch.empty(2))


def hstu_reference(q, k, v, offsets, pos_weights, longest, alpha):
    outputs = []
    for start, end in itertools.pairwise(offsets):
        places = torch.arange(end - start, device=q.device)
        scores = alpha * torch.einsum("ihd,jhd->hij", q[start:end], k[start:end])
        scores = scores + pos_weights[places[None] - places[:, None] + longest - 1]
        weights = torch.nn.functional.silu(scores).tril() / longest
        outputs.append(torch.einsum("hij,jhd->ihd", weights, v[start:end]))
    return torch.cat(outputs)


def check_gradients(ours, reference, tensors):
    leaves = [each.requires_grad_() for each in tensors]
    exact = [each.detach().double().requires_grad_() for each in tensors]
    got, wanted = ours(*leaves), reference(*exact)
    assert_close(got.double(), wanted, rtol=1e-3, atol=1e-4)
    # A sum's gradient is a broadcast one.
    for seed in (torch.randn_like(got), got.new_ones(()).expand_as(got)):
        gradients = torch.autograd.grad(got, leaves, seed, retain_graph=True)
        expected = torch.autograd.grad(wanted, exact, seed.double(), retain_graph=True)
        assert_close([each.double() for each in gradients], list(expected), rtol=1e-3, atol=1e-4)


def maybe_compiled(function, is_compiled):
    return torch.compile(function, fullgraph=True, backend="aot_eager") if is_compiled else function


@pytest.mark.parametrize("is_compiled", [False, True])
def test_hstu_has_gradients(device, is_compiled):
    offsets = [0, 5, 5, 16]
    on_device = torch.tensor(offsets, device=device)

    def ours(q, k, v, table):
        return kiln.torch.hstu_attention(q, k, v, on_device, 12, 0.25, pos_weights=table)

    check_gradients(
        maybe_compiled(ours, is_compiled),
        lambda q, k, v, table: hstu_reference(q, k, v, offsets, table, 12, 0.25),
        [torch.randn(shape, device=device) for shape in [(16, 2, 16)] * 3 + [(23,)]],
    )


@pytest.mark.parametrize(
    ("transposed", "is_compiled"), [(False, False), (True, False), (False, True)]
)
def test_the_disco_layer_has_gradients(device, transposed, is_compiled):
    """Against the layer as a dense matrix, read off from its answers to impulses."""
    filter = kiln.DiscoFilter((6, 8), (4, 4), (3, 0), theta_cutoff=1.0, transposed=transposed)
    grid, result = ((4, 4), (6, 8)) if transposed else ((6, 8), (4, 4))
    size = filter.kernel_size()
    impulses = torch.eye(grid[0] * grid[1], device=device).reshape(-1, 1, *grid)
    psi = (
        kiln.DiscoPlan(filter, impulses)
        .layer(impulses, torch.eye(size, device=device)[:, None])
        .double()
    )
    assert psi.shape[1:] == (size, *result) and psi.abs().sum() > 1

    def reference(x, weight, bias):
        return torch.einsum("bcp,ock,pkhw->bohw", x.flatten(2), weight, psi) + bias[:, None, None]

    check_gradients(
        maybe_compiled(lambda *tensors: kiln.torch.disco_layer(filter, *tensors), is_compiled),
        reference,
        [torch.randn(shape, device=device) for shape in [(2, 3, *grid), (5, 3, size), (5,)]],
    )


def test_the_disco_module_learns(device):
    layer = kiln.torch.DiscoConv(
        2, 2, kiln.DiscoFilter((6, 8), (6, 8), (3, 0)), groups=2, bias=False
    ).to(device)
    x, optimiser, losses = (
        torch.randn(1, 2, 6, 8, device=device),
        torch.optim.Adam(layer.parameters(), 0.1),
        [],
    )
    for _ in range(40):
        optimiser.zero_grad()
        loss = (layer(x) - x).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2


def test_a_graph_replays_on_new_inputs(gpu):
    tensors, offset = tensors_for_a_step(4, gpu), torch.zeros((), dtype=torch.int64, device=gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(*tensors, offset)
    for number in range(3):
        fresh = tensors_for_a_step(4, gpu)
        torch._foreach_copy_(tensors, fresh)
        offset.fill_(number)
        graph.replay()
        check_step(results, *fresh, number)


@pytest.mark.parametrize("way", ["torch", "cupy", "named"])
def test_a_call_waits_its_turn_on_the_callers_stream(gpu, way):
    x, stream = torch.zeros(1, 64, device=gpu), torch.cuda.Stream()
    tokens = kiln.sample(x, temperature=0)
    cupy = pytest.importorskip("cupy") if way == "cupy" else None
    arrays = [cupy.from_dlpack(each) for each in (x, tokens)] if cupy else [x, tokens]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x[0, 9:10].fill_(1)
    context = (
        cupy.cuda.ExternalStream(stream.cuda_stream)
        if cupy
        else torch.cuda.stream(stream if way == "torch" else None)
    )
    with context:
        kiln.sample(
            arrays[0], tokens=arrays[1], temperature=0, stream=stream if way == "named" else None
        )
    torch.cuda.synchronize()
    assert tokens.item() == 9


def test_a_tensor_on_another_device_is_named(gpu):
    with pytest.raises(kiln.ArgumentError, match="'weight' is on cpu"):
        kiln.rmsnorm(torch.ones(1, 8, device=gpu), torch.ones(8))

"""kiln.torch under torch.compile, autograd and CUDA graphs; and streams."""

import itertools
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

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


def test_a_fused_layer_compiles_whole_for_any_number_of_rows():
    def fused(x, gain, up, down):
        hidden = kiln.torch.gemm(x, up, activation="silu", gate="halves", norm_weight=gain)
        return kiln.torch.layernorm(kiln.torch.gemm(hidden, down, residual=x), gain)

    def apart(x, gain, up, down):
        gates, ups = (torch.nn.functional.rms_norm(x, (32,), gain, 1e-6) @ up.T).chunk(2, -1)
        total = x + (torch.nn.functional.silu(gates) * ups) @ down.T
        return torch.nn.functional.layer_norm(total, (32,), gain)

    compiled = torch.compile(fused, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 70):
        tensors = [torch.randn(each).half() for each in [(rows, 32), (32,), (48, 32), (32, 24)]]
        wanted = apart(*(each.double() for each in tensors))
        assert_close(compiled(*tensors).double(), wanted, rtol=0.01, atol=0.01)
    assert kiln.gated_activation(torch.ones(2, 3, 8)).shape == (2, 3, 4)


def test_one_compile_serves_every_batch_and_offset(device):
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for rows, offset in [(4, 5), (7, 6), (9, 1000)]:
        *others, residual = tensors_for_a_step(rows, device)
        updated = residual.clone()
        with torch.compiler.set_stance("default" if rows == 4 else "fail_on_recompile"):
            check_step(compiled(*others, updated, offset), *others, residual, offset)
        assert_close(updated, others[0] * 2 + residual)


def probabilities(*shape):
    return torch.randn(shape).softmax(-1)


def integers(limit, *shape):
    return torch.randint(limit, shape, dtype=torch.int32)


# Modules whose outputs have computed extents, and their arguments for a number of rows.
COMPUTED = [
    ("moe_sort", lambda n: {"ids": integers(4, n, 2), "experts": 4}),
    ("moe_route", lambda n: {"logits": torch.randn(n, 16), "k": 2}),
    (
        "moe_route",
        lambda n: {"logits": torch.randn(n, 16), "k": 4, "shared_logits": torch.randn(n, 3)},
    ),
    ("quantize", lambda n: {"x": torch.randn(n, 256), "group": "tile"}),
    ("sample_probs", lambda n: {"probs": probabilities(n, 9), "seed": 1}),
    (
        "sample_probs",
        lambda n: {"probs": probabilities(3, 9), "indices": integers(3, n), "seed": 1},
    ),
    (
        "sample_chain",
        lambda n: {
            "draft_probs": probabilities(n, 2, 9),
            "draft_tokens": integers(9, n, 2),
            "target_probs": probabilities(n, 3, 9),
            "seed": 1,
        },
    ),
]


@pytest.mark.parametrize(("name", "arguments_for"), COMPUTED)
def test_an_extent_that_is_computed_stays_dynamic(name, arguments_for):
    def with_sizes(**arguments):
        results = getattr(kiln.torch, name)(**arguments)
        first, *others = results if isinstance(results, tuple) else [results]
        # These take their sizes from the trace.
        return first, [torch.zeros(each.shape) for each in (first, *others)]

    compiled = torch.compile(with_sizes, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in 135, 300:
        arguments = arguments_for(rows)
        with torch.compiler.set_stance("default" if rows == 135 else "fail_on_recompile"):
            first, zeros = compiled(**arguments)
        wanted = getattr(kiln, name)(**arguments)
        wanted = wanted if isinstance(wanted, tuple) else [wanted]
        assert [each.shape for each in zeros] == [each.shape for each in wanted]
        assert_close(first.float()[:8], wanted[0].float()[:8])


def module_of(name, extent):
    variant = {"name": "v", "source": "k.cu", "entry": "k", "pass": []}
    return {
        "schema": 1,
        "name": name,
        "args": [{"name": "x", "in": "f32[N]"}, {"name": "y", "out": f"f32[{extent}]"}],
        "variants": [{**variant, "launch": {"grid": [1], "block": [1]}}],
    }


def runtime_with(config):
    runtime = kiln.Runtime()
    runtime.add_module(config, {"k.cu": 'extern "C" __global__ void k() {}'})
    return runtime


def test_an_extent_that_cannot_be_traced_is_right_for_each_size():
    padded = kiln.torch.register("padded", runtime_with(module_of("padded", "next_pow2(N)")))
    compiled = torch.compile(
        lambda x: torch.zeros(padded(x).shape), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    assert [len(compiled(torch.ones(n))) for n in (5, 70)] == [8, 128]


def test_a_size_may_depend_on_data():
    def kept_rows(x, mask):
        return kiln.torch.rmsnorm(x[mask], torch.ones(8))

    x, mask = torch.randn(4, 8), torch.tensor([True, False, True, True])
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(kept_rows, fullgraph=True, backend="aot_eager")
        assert_close(compiled(x, mask), kept_rows(x, mask))


def test_registering_again_moves_a_module_but_cannot_change_it():
    first, second = (runtime_with(module_of("moved", "N")) for _ in range(2))
    moved = kiln.torch.register("moved", first)
    assert kiln.torch.register("moved", second) is moved
    moved(torch.ones(2))
    assert first.stats() == kiln.Runtime().stats() != second.stats()
    with pytest.raises(kiln.ArgumentError, match="a different module"):
        kiln.torch.register("moved", runtime_with(module_of("moved", "N + 1")))
    with pytest.raises(kiln.ArgumentError, match="another use"):
        kiln.torch.register("register", runtime_with(module_of("register", "N")))


def test_every_seed_draws_what_it_does_without_pytorch():
    x = torch.randn(8, 500)
    compiled = torch.compile(
        lambda x, seed: kiln.torch.sample(x, seed=seed), fullgraph=True, backend="aot_eager"
    )
    for seed in 1, 2, 2**63 + 5, 2**64 - 1, -1, 3:
        assert_close(compiled(x, seed), kiln.sample(x, seed=seed))
    for seed in -(2**63) - 1, 2**64:
        with pytest.raises(kiln.ArgumentError, match="'seed'"):
            kiln.torch.sample(x, seed=seed)


def test_its_functions_take_what_the_plain_ones_do_but_outputs():
    x = torch.randn(2, 8)
    assert len(kiln.torch.sample(x, valid=True)) == 2
    assert kiln.torch.gemm(x, x, out_dtype="f32").dtype == torch.float32
    assert pickle.loads(pickle.dumps(kiln.torch.sample)) is kiln.torch.sample
    with pytest.raises(kiln.ArgumentError, match="allocates 'tokens'"):
        kiln.torch.sample(x, tokens=torch.empty(2))


def test_no_gradient_is_silently_wrong():
    x, gain = torch.randn(2, 8, requires_grad=True), torch.ones(8)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        kiln.torch.rmsnorm(x, gain).sum().backward()
    with pytest.raises(kiln.ArgumentError, match="'residual' is updated in place"):
        kiln.torch.rmsnorm(x, gain, residual=torch.zeros(2, 8))
    with pytest.raises(kiln.ArgumentError, match="forward-mode"):
        torch.func.jvp(lambda x: kiln.torch.rmsnorm(x, gain), (x.detach(),), (x.detach(),))


def test_the_operators_pass_pytorchs_own_checks():
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "kiln":
                calls.append((operator, args))
            return operator(*args, **kwargs)

    with Recorder():
        step(*tensors_for_a_step(4, "cpu"), 5)
    assert len(calls) == 4
    for operator, args in calls:
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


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
    filter = kiln.DiscoFilter(
        in_shape=(6, 8), out_shape=(4, 4), kernel_shape=3, theta_cutoff=1.0, transposed=transposed
    )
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


SMALL_FILTER = kiln.DiscoFilter(in_shape=(6, 8), out_shape=(6, 8), kernel_shape=3)


@pytest.mark.parametrize("params", [None, {"THREADS": 256}])
def test_a_plan_contracts_as_its_layer_does_and_has_an_adjoint(params):
    x = torch.randn(2, 1, 6, 8)
    plan = kiln.DiscoPlan(SMALL_FILTER, x)
    y = plan.contract(x, params=params)
    assert_close(y[:, 0], plan.layer(x, torch.eye(plan.kernel_size)[:, None]))
    other = torch.randn_like(y)
    assert_close((y * other).sum(), (x * plan.contract_adjoint(other, params=params)).sum())
    with pytest.raises(kiln.NotFoundError, match="ABSENT"):
        plan.contract(x, params={"ABSENT": 1})


def test_a_filter_names_a_wrong_field():
    with pytest.raises(kiln.ArgumentError, match="'in_shape' is 6"):
        kiln.DiscoFilter(in_shape=6, out_shape=(6, 8), kernel_shape=3)
    with pytest.raises(kiln.ArgumentError, match="'basis' is None"):
        kiln.DiscoFilter(in_shape=(6, 8), out_shape=(6, 8), kernel_shape=3, basis=None)


def test_the_disco_module_checks_its_channels_and_follows_autocast():
    layer, x = kiln.torch.DiscoConv(2, 4, SMALL_FILTER), torch.randn(1, 2, 6, 8)
    with pytest.raises(kiln.ArgumentError, match=r"'input' must be \[B, 2,"):
        layer(torch.randn(1, 4, 6, 8))
    with torch.autocast("cpu", torch.bfloat16):
        narrow = layer(x)
    assert narrow.dtype == torch.bfloat16
    assert_close(narrow.float(), layer(x), rtol=0.03, atol=0.03)
    assert_close(pickle.loads(pickle.dumps(layer))(x), layer(x))


def test_the_disco_module_learns(device):
    layer = kiln.torch.DiscoConv(2, 2, SMALL_FILTER, groups=2, bias=False).to(device)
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


def test_a_call_that_would_race_with_its_framework_is_refused(gpu):
    x, stream = torch.zeros(1, 64, device=gpu), torch.cuda.Stream()
    with pytest.raises(kiln.ArgumentError, match="allocates an output"):
        kiln.sample(x, stream=stream)
    weight = pytest.importorskip("cupy").ones(64, "f")
    assert kiln.rmsnorm(x, weight).sum() == 0
    with torch.cuda.stream(stream), pytest.raises(kiln.ArgumentError, match="another stream"):
        kiln.rmsnorm(x, weight)


def test_a_tensor_on_another_device_is_named(gpu):
    with pytest.raises(kiln.ArgumentError, match="'weight' is on cpu"):
        kiln.rmsnorm(torch.ones(1, 8, device=gpu), torch.ones(8))

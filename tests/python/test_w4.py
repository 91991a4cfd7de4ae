"""Four-bit checkpoints, among them those that compressed-tensors itself has packed."""

import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import kiln
import kiln.torch
from kiln.torch import LinearW4

# N is no whole number of the packed form's tiles.
N, K = 72, 256


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def check_close(found, wanted):
    assert found.shape == wanted.shape
    errors = (found.float().cpu() - wanted).norm(dim=-1) / wanted.norm(dim=-1)
    assert errors.max() < 0.01


def compressed(preset, format, **changes):
    """A random matrix as compressed-tensors quantizes and stores it, and as it reads that back."""
    pytest.importorskip("compressed_tensors")
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=changes)
    weight = (torch.randn(N, K) * torch.rand(N, 1).add(0.2)).bfloat16()
    state = {"weight": weight}
    if preset.startswith("NVFP4"):
        state["weight_global_scale"] = generate_gparam(*weight.aminmax())
    groups = weight.unflatten(1, (-1, scheme.weights.group_size or K))
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        *groups.aminmax(dim=-1), scheme.weights, state.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(format)
    stored = compressor.compress(state, scheme)
    return stored, compressor.decompress(stored, scheme)["weight"].float()


@pytest.mark.parametrize(
    ("preset", "theirs", "ours", "group_size"),
    [
        ("W4A16", "pack-quantized", "pack_quantized", 128),
        ("W4A16", "pack-quantized", "pack_quantized", -1),
        ("W4A16_ASYM", "pack-quantized", "pack_quantized", 32),
        ("MXFP4A16", "mxfp4-pack-quantized", "mxfp4", 32),
        ("NVFP4A16", "nvfp4-pack-quantized", "nvfp4", 16),
    ],
)
def test_it_reads_what_compressed_tensors_packs(preset, theirs, ours, group_size, device):
    whole_rows = {"strategy": "channel", "group_size": None}
    changes = whole_rows if group_size == -1 else {"group_size": group_size}
    stored, weight = compressed(preset, theirs, **changes)
    layer = LinearW4(
        stored["weight_packed"],
        stored["weight_scale"],
        ours,
        group_size=group_size,
        zeros=stored.get("weight_zero_point"),
        w_scale=1 / stored.get("weight_global_scale", 1),
    ).to(device)
    # The identity gives back every weight, to within bf16's rounding.
    found = layer(torch.eye(K, dtype=torch.bfloat16, device=device))
    assert_close(found.float().cpu(), weight.T, rtol=0.01, atol=0)
    a = torch.randn(1, K).bfloat16()
    check_close(layer(a.to(device)), a.float() @ weight.T)


def words_of(nibbles):
    """Packs the last axis, as GPTQ does."""
    return (nibbles.unflatten(-1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).int()


class Gptq:
    """A checkpoint of the first version, whose columns are in groups by their importance."""

    def __init__(self, device):
        codes, zeros = torch.randint(16, (N, K)), torch.randint(1, 16, (K // 64, N))
        scales, g_idx = torch.rand(K // 64, N).add(0.5).half(), torch.randperm(K).int() // 64
        self.weight = (codes - zeros[g_idx].T) * scales[g_idx].T.float()
        stored = words_of(codes).T.contiguous(), scales, words_of(zeros - 1), g_idx
        self.qweight, self.scales, self.qzeros, self.g_idx = (each.to(device) for each in stored)

    def layer(self, **more):
        usual = {"group_size": 64, "zeros": self.qzeros, "g_idx": self.g_idx}
        return LinearW4(self.qweight, self.scales, "gptq", **usual | more)


def test_a_checkpoint_with_g_idx_goes_through_the_plain_functions(device):
    stored, a = Gptq(device), torch.randn(3, K).half()
    shared = {"group_size": 64, "order": kiln.order_of_groups(stored.g_idx, 64)}
    packed, scales, zeros = kiln.pack_w4(
        stored.qweight, stored.scales, "gptq", zeros=stored.qzeros, **shared
    )
    y = torch.empty(3, N, dtype=a.dtype, device=device)
    kiln.gemm_w4(a.to(device), packed, scales, y=y, packed_zeros=zeros, **shared)
    check_close(y, a.float() @ stored.weight.T)


def test_the_layer_reads_awq():
    codes, zeros, scales = torch.randint(16, (K, N)), torch.randint(16, (1, N)), torch.rand(1, N)
    places = torch.arange(N).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    qweight, qzeros = words_of(codes[:, places]), words_of(zeros[:, places])
    layer, a = LinearW4(qweight, scales, "awq", group_size=-1, zeros=qzeros), torch.randn(K).half()
    check_close(layer(a), a.float() @ ((codes - zeros) * scales))


def test_the_layer_refuses_rows_that_end_before_its_own():
    with pytest.raises(kiln.ArgumentError, match="'a' has 248 columns"):
        Gptq("cpu").layer(g_idx=None)(torch.zeros(2, K - 8).half())


def test_the_order_is_an_array_like_g_idx(arrays):
    g_idx = arrays.of([1, 0] * 32)
    order = kiln.order_of_groups(g_idx, 32)
    assert type(order) is type(g_idx) and order.device == g_idx.device
    assert arrays.on_host(order).dtype == np.int32
    assert arrays.on_host(order).tolist() == [*range(1, 64, 2), *range(0, 64, 2)]


@pytest.mark.parametrize(
    "g_idx",
    [np.repeat([0, 1], [31, 33]), np.full(32, 2**32), np.zeros(32), np.zeros((2, 32), int), None],
    ids=["broken groups", "huge", "floats", "two axes", "no array"],
)
def test_a_bad_g_idx_is_named(g_idx):
    with pytest.raises(kiln.ArgumentError, match="'g_idx'"):
        kiln.order_of_groups(g_idx, 32)


def test_the_layer_drops_an_order_and_zero_points_that_change_nothing():
    stored = Gptq("cpu")
    layer = stored.layer(g_idx=torch.arange(K) // 64, zeros=stored.qzeros.fill_(0x77777777))
    assert layer.order is None and layer.packed_zeros is None


def test_the_layer_keeps_its_scales_when_it_is_converted_and_stored():
    stored, by_row, bias = Gptq("cpu"), torch.rand(N) + 0.5, torch.randn(N).bfloat16()
    layer = stored.layer(w_scale=by_row, bias=bias)
    a = torch.randn(2, 3, K).bfloat16()
    y = layer(a)
    check_close(y, a.float() @ stored.weight.T * by_row + bias)
    assert torch.equal(pickle.loads(pickle.dumps(layer.bfloat16()))(a), y)


def test_one_compile_serves_every_number_of_rows(device):
    stored = Gptq(device)
    layer = stored.layer(w_scale=0.01)

    def gated(a, residual):
        return 2 * layer(a, activation="silu", gate="halves", residual=residual)

    compiled = torch.compile(gated, fullgraph=True, dynamic=True)
    for stance, rows in ("default", 3), ("fail_on_recompile", 70):
        a, residual = torch.randn(rows, K).half(), torch.randn(rows, N // 2).half()
        gates, ups = (0.01 * a.float() @ stored.weight.T).chunk(2, -1)
        with torch.compiler.set_stance(stance):
            found = compiled(a.to(device), residual.to(device))
        check_close(found, 2 * (torch.nn.functional.silu(gates) * ups + residual))


def test_a_grouped_product_compiles_for_any_number_of_rows(device):
    codes, scales = torch.randint(16, (2, N, K)), torch.rand(2, N, 1)
    packed = kiln.pack_w4(
        words_of(codes).to(device), scales.to(device), "pack_quantized", group_size=0
    )

    def product(a):
        return kiln.torch.grouped_gemm_w4(a, *packed, N, group_size=0)

    compiled = torch.compile(product, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, rows in ("default", 3), ("fail_on_recompile", 20):
        a = torch.randn(2, rows, K).half()
        with torch.compiler.set_stance(stance):
            found = compiled(a.flatten(0, 1).to(device).clone())
        check_close(found, (a.float() @ ((codes - 8) * scales).mT).flatten(0, 1))


def test_the_layer_can_be_exported():
    layer, a = Gptq("cpu").layer(), torch.randn(3, K).half()
    assert torch.equal(torch.export.export(layer, (a,)).module()(a), layer(a))


def test_packing_can_be_compiled():
    stored = Gptq("cpu")

    def pack(api):
        return api.pack_w4(
            stored.qweight, stored.scales, "gptq", group_size=64, zeros=stored.qzeros
        )

    compiled = torch.compile(pack, fullgraph=True, backend="aot_eager")
    assert_close(compiled(kiln.torch), pack(kiln), rtol=0, atol=0)


def test_a_graph_replays_the_layer(gpu):
    stored, graph = Gptq(gpu), torch.cuda.CUDAGraph()
    layer, a = stored.layer(), torch.zeros(3, K, device=gpu).half()
    layer(a)
    with torch.cuda.graph(graph):
        y = layer(a)
    a.normal_()
    graph.replay()
    check_close(y, a.float().cpu() @ stored.weight.T)


@pytest.mark.parametrize(("n", "gate"), [(-1, "none"), (N - 1, "halves"), (N + 64, "none")])
def test_rows_that_the_packed_matrix_cannot_have_are_refused(n, gate):
    packed = kiln.pack_w4(torch.zeros(N, K // 8).int(), torch.ones(N, 2), "pack_quantized")
    with pytest.raises(kiln.ArgumentError, match=r"'n'|'packed'"):
        kiln.torch.gemm_w4(torch.zeros(1, K).half(), *packed, n, gate=gate)

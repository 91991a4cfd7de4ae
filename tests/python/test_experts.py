"""Expert layers against transformers' own blocks, and `grouped_gemm` against PyTorch's products."""

import copy
import itertools

import pytest
import torch
from torch.nn.functional import linear
from transformers import GptOssConfig, MixtralConfig, Qwen3MoeConfig
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssMLP
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import kiln
import kiln.torch

# Neither is a whole number of the packed form's tiles, as gpt-oss's are no whole number of blocks.
HIDDEN, INNER = 160, 96
GPT_OSS_GATING = {"gate": "interleaved", "alpha": 1.702, "limit": 7.0, "up_offset": 1.0}


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def check_close(found, wanted):
    """Row by row, so that one wrong token cannot hide among many."""
    errors = (found.float() - wanted).norm(dim=-1) / wanted.norm(dim=-1)
    assert errors.max() < (1e-5 if found.dtype == torch.float32 else 0.015)


def randomized(kind, config):
    """In f32, with weights that bf16 holds exactly, and large enough to reach gpt-oss's clamps."""
    config._experts_implementation = "eager"
    block = kind(config).requires_grad_(False).eval()
    for name, each in block.named_parameters():
        each.copy_(each.normal_(0, 1 if "bias" in name else 0.3).bfloat16())
    return block


def mixtral():
    config = MixtralConfig(hidden_size=HIDDEN, intermediate_size=INNER)
    return randomized(MixtralSparseMoeBlock, config)


def qwen3_moe():
    config = Qwen3MoeConfig(hidden_size=HIDDEN, moe_intermediate_size=INNER, num_experts=16)
    return randomized(Qwen3MoeSparseMoeBlock, config)


def gpt_oss():
    config = GptOssConfig(hidden_size=HIDDEN, intermediate_size=INNER, num_local_experts=8)
    return randomized(GptOssMLP, config)


def mxfp4_like(weights):
    """Blocks and scales, as gpt-oss's checkpoint stores them. The weights become their values."""
    experts, k, n = weights.shape
    blocks = torch.randint(256, (experts, n, k // 32, 16), dtype=torch.uint8)
    scales = torch.randint(121, 126, (experts, n, k // 32), dtype=torch.uint8)
    weights.copy_(convert_moe_packed_tensors(blocks, scales))
    return blocks, scales


class Layer:
    """One of transformers' blocks, and the same with Kiln's functions."""

    def __init__(self, block, device, dtype=torch.bfloat16):
        self.block, self.device, self.dtype = block, device, dtype
        self.router = copy.deepcopy(getattr(block, "router", None) or block.gate).to(device)
        experts = copy.deepcopy(block.experts).to(device, dtype)
        self.matrices, self.options = [experts.gate_up_proj, experts.down_proj], {}
        if isinstance(block, GptOssMLP):
            self.matrices = [each.mT.contiguous() for each in self.matrices]
            biases = {
                "gate_up_bias": experts.gate_up_proj_bias,
                "down_bias": experts.down_proj_bias,
            }
            self.options = biases | GPT_OSS_GATING

    def experts(self, api, *routed, **more):
        return api.moe_experts(*routed, *self.matrices, **self.options, **more)

    def __call__(self, x, api=kiln.torch, **more):
        logits = linear(x.float(), self.router.weight, getattr(self.router, "bias", None))
        renormalize = getattr(self.router, "norm_topk_prob", True)
        weights, ids = api.moe_route(logits, self.router.top_k, renormalize=renormalize)
        return self.experts(api, x, ids, weights, **more)

    def tokens(self, count):
        return torch.randn(count, HIDDEN).to(self.device, self.dtype)

    def wanted(self, x):
        y = self.block(x[None].float().cpu())
        return (y[0] if isinstance(y, tuple) else y)[0].to(self.device)


class Mxfp4Layer(Layer):
    def __init__(self, device):
        block = gpt_oss()
        stored = [
            mxfp4_like(each) for each in (block.experts.gate_up_proj, block.experts.down_proj)
        ]
        super().__init__(block, device)
        self.matrices = [
            packed
            for blocks, scales in stored
            for packed in kiln.pack_w4(blocks.flatten(2).to(device), scales.to(device), "mxfp4")
        ]

    def experts(self, api, *routed, **more):
        return api.moe_experts_w4(
            *routed, *self.matrices, INNER, kind="mxfp4", **self.options, **more
        )


@pytest.fixture(params=["bf16", "mxfp4"])
def layer_on(request):
    return Mxfp4Layer if request.param == "mxfp4" else lambda device: Layer(mixtral(), device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("block", [mixtral, qwen3_moe, gpt_oss])
def test_the_layer_agrees_with_transformers(block, dtype, device):
    layer = Layer(block(), device, dtype)
    for count in 1, 70:
        x = layer.tokens(count)
        check_close(layer(x, kiln), layer.wanted(x))


def test_gpt_oss_agrees_from_its_mxfp4_checkpoint(device):
    layer = Mxfp4Layer(device)
    for count in 1, 70:
        x = layer.tokens(count)
        check_close(layer(x, kiln), layer.wanted(x))


def test_the_layer_adds_to_the_residual_stream_in_place(layer_on, device):
    layer = layer_on(device)
    x, stream = layer.tokens(5), 20 * layer.tokens(5)
    wanted = stream + layer.wanted(x)
    assert layer(x, kiln, y=stream, residual=stream) is stream
    check_close(stream, wanted)


def test_one_compile_serves_every_number_of_tokens(layer_on, device):
    layer = layer_on(device)
    compiled = torch.compile(lambda x: layer(x, residual=x), fullgraph=True, dynamic=True)
    for stance, count in ("default", 3), ("fail_on_recompile", 70):
        x = layer.tokens(count)
        with torch.compiler.set_stance(stance):
            check_close(compiled(x), x + layer.wanted(x))


@pytest.mark.parametrize("count", [2, 70])
def test_a_graph_replays_with_other_routing(layer_on, count, gpu):
    layer, graph = layer_on(gpu), torch.cuda.CUDAGraph()
    x = layer.tokens(count)
    layer(x)
    with torch.cuda.graph(graph):
        y = layer(x)
    for _ in range(2):
        x.copy_(layer.tokens(count))
        graph.replay()
        check_close(y, layer.wanted(x))


def test_a_wrong_expert_matrix_is_named():
    layer = Layer(mixtral(), "cpu")
    layer.matrices[1] = layer.matrices[1].mT.contiguous()
    with pytest.raises(kiln.ArgumentError, match="w_down"):
        layer(layer.tokens(2), kiln)


def test_a_grouped_product_compiles_for_any_groups(device):
    def product(a, w, offsets):
        return kiln.torch.grouped_gemm(a, w, offsets=offsets, activation="relu", gate="halves")

    compiled = torch.compile(product, fullgraph=True, dynamic=True, backend="aot_eager")
    w = torch.randn(3, 48, 64, device=device).bfloat16()
    for stance, counts in ("default", [5, 0, 2]), ("fail_on_recompile", [1, 70, 9]):
        a = torch.randn(sum(counts), 64, device=device).bfloat16()
        offsets = torch.tensor([0, *itertools.accumulate(counts)], device=device).int()
        groups = zip(a.float().split(counts), w.float(), strict=True)
        gates, ups = torch.cat([linear(*each) for each in groups]).chunk(2, -1)
        with torch.compiler.set_stance(stance):
            check_close(compiled(a, w, offsets), gates.relu() * ups)


def test_a_masked_product_leaves_the_other_rows_alone(device):
    a, w = torch.randn(2, 3, 8, 64, device=device).bfloat16()
    counts, y = torch.tensor([3, 0, 8], device=device).int(), a.new_full((24, 8), 7)
    kiln.grouped_gemm(a.flatten(0, 1), w, y=y, counts=counts)
    is_live = (torch.arange(8, device=device) < counts[:, None]).flatten()
    check_close(y[is_live], (a.float() @ w.float().mT).flatten(0, 1)[is_live])
    assert (y[~is_live] == 7).all()

"""Times the whole of `moe_experts` against the floor, and against vLLM's two Triton products alone.

Needs `pip install torch` and `pip install --no-deps vllm==0.24.0`. vLLM's sort, gating and sum are
not timed. It gets the tiles that it has tuned for the H200, since it has none for the H100.
"""

import ast
import functools
import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import experts
import torch
from experts import Case, Entrant, Figures, Model, Routing, block_scales, normal
from peers import Op, op_for
from torch import Tensor

QWEN, MIXTRAL = Model("Qwen3-30B-A3B", 128, 8, 2048, 768), Model("Mixtral", 8, 2, 4096, 14336)
MODELS = [
    QWEN,
    MIXTRAL,
    Model("DeepSeek-V3 TP8, in bf16", 256, 8, 7168, 256),
    Model("DeepSeek-V3 TP8", 256, 8, 7168, 256, bits=8),
    Model("DeepSeek-V3 EP8", 32, 8, 7168, 2048, bits=8, ranks=8),
]
Layer = dict[str, Tensor]


def vllm_folder() -> Path:
    spec = find_spec("vllm")
    assert spec is not None and spec.origin is not None, "vllm is not installed"
    return Path(spec.origin).parent / "model_executor/layers/fused_moe"


@functools.cache
def vllm_product() -> Op:
    """Only three functions of its file are run, so that it needs none of its dependencies."""
    import triton
    import triton.language as tl

    path = vllm_folder() / "fused_moe.py"
    needed = "write_zeros_to_output", "fused_moe_kernel", "invoke_fused_moe_triton_kernel"
    tree = ast.parse(path.read_text())
    tree.body = [each for each in tree.body if getattr(each, "name", None) in needed]
    names: dict[str, Any] = dict(__name__="vllm", torch=torch, triton=triton, tl=tl, Any=Any)
    exec(compile(tree, path, "exec"), names)
    modes = "use_fp8_w8a8", "use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16", "per_channel_quant"
    unquantized = dict.fromkeys(modes, False)
    return functools.partial(names[needed[-1]], compute_type=tl.bfloat16, **unquantized)


def vllm_tiles(model: Model, tokens: int) -> dict[str, int]:
    name = f"configs/E={model.experts},N={model.inner},device_name=NVIDIA_H200.json"
    tuned: dict[str, dict[str, int]] = json.loads((vllm_folder() / name).read_text())
    return tuned[min(filter(str.isdigit, tuned), key=lambda each: abs(int(each) - tokens))]


@functools.lru_cache(1)
def layers_of(model: Model) -> list[Layer]:
    def matrices(name: str, n: int, k: int) -> Layer:
        if model.bits == 16:
            return {f"w_{name}": normal(model.experts, n, k, deviation=k**-0.5)}
        return {
            f"w_{name}": experts.normal_fp8(model.experts, n, k),
            f"{name}_block_scales": block_scales(model.experts, n // 128, k // 128, mean=k**-0.5),
        }

    return [
        matrices("gate_up", 2 * model.inner, model.hidden)
        | matrices("down", model.hidden, model.inner)
        for _ in range(experts.LAYER_COPIES)
    ]


def gated(z: Tensor) -> Tensor:
    gate, up = z.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def expert_of(layer: Layer, expert: int, x: Tensor) -> Tensor:
    def decoded(name: str) -> Tensor:
        w, scales = layer[f"w_{name}"][expert].float(), layer.get(f"{name}_block_scales")
        return w if scales is None else w * scales[expert].kron(w.new_ones(128, 128))

    return gated(x @ decoded("gate_up").T) @ decoded("down").T


def kiln_layer(x: Tensor, routings: list[Routing]) -> Entrant:
    model, op, y = routings[0].model, op_for("moe_experts"), torch.empty_like(x)
    layers, more = layers_of(model), {}
    if model.ranks > 1:
        everyone = torch.arange(model.experts * model.ranks, device=x.device).int()
        more["expert_map"] = everyone.where(everyone < model.experts, -1)

    def route(i: int) -> Tensor:
        op(x[i], routings[i].ids, routings[i].weights, y=y[i], **layers[i], **more)
        return y[i]

    return route, route(0)


def vllm_products(x: Tensor, routings: list[Routing], sorts: bool) -> Entrant:
    model, (tokens, slots) = routings[0].model, routings[0].ids.shape
    layers, product, tiles = layers_of(model), vllm_product(), vllm_tiles(model, tokens)
    rows = tiles["BLOCK_SIZE_M"]
    lists = [
        each.padded(rows)
        if sorts
        else (None, each.ids.flatten(), each.ids.new_tensor([tokens * slots * rows]))
        for each in routings
    ]
    z, d = x.new_empty(tokens, slots, 2 * model.inner), x.new_empty(tokens, slots, model.hidden)
    h = x.new_zeros(tokens * slots, model.inner)

    def route(i: int) -> None:
        routing = None, None, routings[i].weights, *lists[i]
        product(x[i], layers[i]["w_gate_up"], z, *routing, False, slots, tiles)
        product(h, layers[i]["w_down"], d, *routing, True, 1, tiles)

    route(0)
    h.copy_(gated(z).flatten(0, 1))
    route(0)
    return route, d.sum(1)


def compare(model: Model, tokens: int, skewed: bool) -> Figures:
    routings = experts.routings_for(model, tokens, skewed)
    x = normal(len(routings), tokens, model.hidden)
    entrants = {"Kiln": functools.partial(kiln_layer, x, routings)}
    if model in (QWEN, MIXTRAL):
        entrants["vLLM"] = functools.partial(vllm_products, x, routings, True)
        if 4 * tokens * model.slots <= model.experts:  # This is where vLLM skips its sort.
            entrants["vLLM unsorted"] = functools.partial(vllm_products, x, routings, False)
    expert = functools.partial(expert_of, layers_of(model)[0])
    expected = experts.layer_reference(x[0], routings[0], expert)
    # The reference does not round the activations to 8 bits.
    tolerance = 0.02 if model.bits == 16 else 0.08
    routes = experts.checked(entrants, experts.some_of(tokens), expected, tolerance)
    floors, speed_up = experts.timed_layer(routings, skewed, routes)
    yield f"time over the floor, {model.name}", floors
    if model.bits == 16 and 16 <= tokens <= 128:
        yield "time over the floor, bf16 from 16 to 128 tokens", floors
    if speed_up is not None:
        yield "against vLLM", speed_up
        if model == QWEN and tokens in (1, 4096):
            yield f"against vLLM, {model.name} T={tokens}", speed_up


def cases(count: int) -> Iterator[Case]:
    for model in MODELS:
        for tokens in experts.token_counts(count if model in (QWEN, MIXTRAL) else count // 2):
            for skewed in False, True:
                yield functools.partial(compare, model, tokens, skewed)


if __name__ == "__main__":
    experts.run(cases, __doc__, count=8)

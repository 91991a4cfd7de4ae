"""Times `gemm_w4` against Humming and PyTorch, and `moe_experts_w4` on gpt-oss against Humming.

Needs `pip install torch humming-kernels`. The whole of Kiln's layer is set against Humming's two
products alone: the sort, gather, gating and sum that those also need are not timed.
"""

import functools
import json
import random
from collections.abc import Callable, Iterator
from typing import Any

import experts
import torch
from experts import Case, Entrant, Figures, Model, Routing, normal
from peers import Op, copies_for, log_uniform, op_for
from torch import Tensor

GROUP = 128
# N and K of the layers of Llama-3.1-8B, and then of Qwen3-32B and Qwen3-4B.
LAYERS = [(4096, 4096), (28672, 4096), (4096, 14336), (6144, 4096)]
LAYERS += [(10240, 5120), (5120, 8192), (51200, 5120), (5120, 25600), (19456, 2560), (2560, 9728)]
GPT_OSS = [
    Model("gpt-oss-120b", 128, 4, 2880, 2880, bits=4.25),
    Model("gpt-oss-20b", 32, 4, 2880, 2880, bits=4.25),
]
GATING = {"gate": "interleaved", "alpha": 1.702, "limit": 7.0, "up_offset": 1.0}
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
# Beyond so many rows PyTorch's kernel is far behind, and overlapping launches gains nothing.
FEW_ROWS = 256


def random_bytes(*shape: int, least: int = 0, most: int = 255) -> Tensor:
    return torch.randint(least, most + 1, shape, dtype=torch.uint8, device=experts.DEVICE)


def nibbles(codes: Tensor) -> Tensor:
    return torch.stack([codes & 15, codes >> 4], -1).flatten(-2)


class Weights:
    """A checkpoint's tensors, and copies of them as each library packs them."""

    def __init__(self, codes: Tensor, scales: Tensor, bias: Tensor | None, copies: int) -> None:
        self.codes, self.scales, self.bias, self.copies = codes, scales, bias, copies
        self.is_mxfp4 = scales.dtype == torch.uint8

    def decoded(self, *expert: int) -> Tensor:
        codes, scales = nibbles(self.codes[expert]), self.scales[expert].float()
        if not self.is_mxfp4:
            return (codes - 8.0) * scales.repeat_interleave(GROUP, -1)
        values = scales.new_tensor([*E2M1, *(-each for each in E2M1)])
        return values[codes.int()] * (scales - 127).exp2().repeat_interleave(32, -1)

    @functools.cached_property
    def kiln(self) -> list[tuple[Tensor, Tensor]]:
        pack = functools.partial(op_for("pack_w4"), scales=self.scales)
        return [
            pack(self.codes, format="mxfp4")
            if self.is_mxfp4
            else pack(self.codes.view(torch.int32), format="pack_quantized", group_size=GROUP)
            for _ in range(self.copies)
        ]

    @functools.cached_property
    def pytorch(self) -> list[tuple[Tensor, Tensor]]:
        swapped = self.codes << 4 | self.codes >> 4
        scales = torch.stack([self.scales.T, torch.zeros_like(self.scales.T)], -1).contiguous()
        pack = torch.ops.aten._convert_weight_to_int4pack
        return [(pack(swapped, 8), scales.clone()) for _ in range(self.copies)]

    @functools.cached_property
    def humming(self) -> list[Any]:
        return [self.humming_layer() for _ in range(self.copies)]

    def humming_layer(self) -> Any:  # noqa: ANN401
        from humming.layer import HummingLayer

        int4: dict[str, object] = {"dtype": "int4", "group_size": GROUP}
        with self.codes.device:
            layer = HummingLayer(
                shape_n=self.codes.shape[-2],
                shape_k=self.codes.shape[-1] * 2,
                weight_config={"quant_method": "mxfp4"} if self.is_mxfp4 else int4,
                pad_n_to_multiple=256,  # These are the paddings that vLLM gives it.
                pad_k_to_multiple=128,
                num_experts=len(self.codes) if self.codes.ndim == 3 else None,
                has_bias=self.bias is not None,
                torch_dtype=torch.bfloat16,
            )
        tensors = {"weight": self.codes.view(layer.weight.dtype), "weight_scale": self.scales}
        layer.load_from_tensors(tensors if self.bias is None else tensors | {"bias": self.bias})
        layer.transform()
        return layer

    def humming_product(self, kind: str, rows: int, overlaps: bool) -> tuple[list[Op], int]:
        """A product for each copy, and the rows of its tile.

        Its tiles are those that Humming chooses. Naming them spares compiling every other M's.
        """
        from humming.tune import get_heuristics_config

        tuning = get_heuristics_config(self.humming[0].humming_config, rows, gemm_type=kind)
        settings = {
            "compute_config": json.dumps({"gemm_type": kind}),
            "tuning_config": json.dumps(tuning | {"use_pdl": True} if overlaps else tuning),
            "valid_shape_m": rows,
        }
        products: list[Op] = [functools.partial(each, **settings) for each in self.humming]
        return products, tuning["block_shape"][0]


@functools.lru_cache(1)
def dense_weights(n: int, k: int) -> Weights:
    scales = experts.block_scales(n, k // GROUP, mean=0.01).bfloat16()
    return Weights(random_bytes(n, k // 2), scales, None, copies_for(n * k // 2))


def compare_dense(n: int, k: int, m: int) -> Figures:
    w = dense_weights(n, k)
    copies = min(copies_for(n * k // 2 + 2 * m * (n + k)), w.copies)
    a = normal(copies, m, k)
    y = a.new_empty(copies, m, n)

    def entered(route: Callable[[int], Tensor]) -> Entrant:
        y.zero_()  # The routes share it, so one must not pass on another's result.
        return route, route(0)

    def kiln() -> Entrant:
        op = functools.partial(op_for("gemm_w4"), group_size=GROUP, constant_w=True)
        return entered(lambda i: op(a[i], *w.kiln[i], y=y[i]))

    def humming(overlaps: bool = False) -> Entrant:
        products, _ = w.humming_product("dense", m, overlaps)
        return entered(lambda i: products[i](a[i], y[i]))

    def pytorch() -> Entrant:
        product = torch.ops.aten._weight_int4pack_mm
        return entered(lambda i: product(a[i], w.pytorch[i][0], GROUP, w.pytorch[i][1]))

    entrants: dict[str, Callable[[], Entrant]] = {"Kiln": kiln, "Humming": humming}
    if m <= FEW_ROWS:
        entrants |= {"Humming with PDL": lambda: humming(True), "PyTorch": pytorch}
    rows = experts.some_of(m)
    routes = experts.checked(entrants, rows, a[0, rows].float() @ w.decoded().T, tolerance=0.02)
    _, speed_up = experts.timed(f"{m} x {n} x {k}", routes, copies)
    if speed_up is not None:
        yield f"gemm_w4, M {'up to' if m <= 16 else 'over'} 16", speed_up


@functools.lru_cache(1)
def expert_weights(model: Model) -> tuple[Weights, Weights]:
    def made(n: int, k: int) -> Weights:
        scales = random_bytes(model.experts, n, k // 32, least=118, most=121)
        bias = normal(model.experts, n, deviation=0.3)
        return Weights(random_bytes(model.experts, n, k // 2), scales, bias, experts.LAYER_COPIES)

    return made(2 * model.inner, model.hidden), made(model.hidden, model.inner)


def gated(z: Tensor) -> Tensor:
    gate, up = z[:, 0::2].float().clamp(max=7), z[:, 1::2].float().clamp(-7, 7)
    return gate * (1.702 * gate).sigmoid() * (up + 1)


def expert_of(model: Model, expert: int, x: Tensor) -> Tensor:
    def product(a: Tensor, w: Weights) -> Tensor:
        assert w.bias is not None
        return a @ w.decoded(expert).T + w.bias[expert]

    gate_up, down = expert_weights(model)
    return product(gated(product(x, gate_up)), down)


def kiln_layer(x: Tensor, routings: list[Routing]) -> Entrant:
    model, y = routings[0].model, torch.empty_like(x)
    gate_up, down = expert_weights(model)
    op = functools.partial(
        op_for("moe_experts_w4"),
        intermediate=model.inner,
        gate_up_bias=gate_up.bias,
        down_bias=down.bias,
        kind="mxfp4",
        **GATING,
    )

    def route(i: int) -> Tensor:
        op(x[i], routings[i].ids, routings[i].weights, *gate_up.kiln[i], *down.kiln[i], y=y[i])
        return y[i]

    return route, route(0)


def humming_products(x: Tensor, routings: list[Routing], kind: str, overlaps: bool) -> Entrant:
    model, rows, indexed = routings[0].model, routings[0].ids.numel(), kind == "indexed"

    def routed(w: Weights, top_k: int) -> list[Op]:
        products, tile_rows = w.humming_product(kind, rows, overlaps)

        def lists(routing: Routing) -> dict[str, object]:
            if not indexed:
                return {"expert_layout": torch.nn.functional.pad(routing.counts.cumsum(0), (1, 0))}
            names = "sorted_ids", "expert_ids", "num_tokens_padded"
            return dict(zip(names, routing.padded(tile_rows), strict=True), top_k=top_k)

        return [functools.partial(products[i], **lists(each)) for i, each in enumerate(routings)]

    gate_up, down = map(routed, expert_weights(model), (model.slots, 1))
    a = x if indexed else [x[i, each.order // model.slots] for i, each in enumerate(routings)]
    z, h, d = (x.new_zeros(rows, each) for each in (2 * model.inner, model.inner, model.hidden))

    def route(i: int) -> None:
        gate_up[i](a[i], z)
        down[i](h, d)

    route(0)
    h.copy_(gated(z))
    route(0)
    return route, routings[0].combined(d if indexed else d[routings[0].order.argsort()])


def compare_experts(model: Model, tokens: int, skewed: bool) -> Figures:
    routings = experts.routings_for(model, tokens, skewed)
    x = normal(len(routings), tokens, model.hidden)
    entrants = {"Kiln": functools.partial(kiln_layer, x, routings)}
    humming = functools.partial(functools.partial, humming_products, x, routings)
    for name, kind in ("indexed", "indexed"), ("grouped", "grouped_contiguous"):
        entrants[f"Humming {name}"] = humming(kind, False)
        if tokens * model.slots <= FEW_ROWS:
            entrants[f"{name} with PDL"] = humming(kind, True)
    expected = experts.layer_reference(x[0], routings[0], functools.partial(expert_of, model))
    routes = experts.checked(entrants, experts.some_of(tokens), expected, tolerance=0.02)
    floors, speed_up = experts.timed_layer(routings, skewed, routes)
    yield "moe_experts_w4, time over the floor", floors
    if speed_up is not None:
        yield "moe_experts_w4, against Humming", speed_up


def cases(count: int) -> Iterator[Case]:
    shapes = {(*layer, m) for layer in LAYERS[:3] for m in (1, 16)}
    shapes |= {(*random.choice(LAYERS), log_uniform(1, 8192)) for _ in range(count)}
    for shape in sorted(shapes):
        yield functools.partial(compare_dense, *shape)
    for model in GPT_OSS:
        for tokens in experts.token_counts(count // 8):
            for skewed in False, True:
                yield functools.partial(compare_experts, model, tokens, skewed)


if __name__ == "__main__":
    experts.run(cases, __doc__, count=24)

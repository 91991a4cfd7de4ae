"""Times the samplers and renormalisers against each of FlashInfer's routes to the same result.

Needs `pip install torch flashinfer-python`.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any

import flashinfer
import torch
from flashinfer import sampling
from peers import Op, Route, copies_for, drawn_batches, microseconds, op_for, report, summarise

BATCHES = [(rows, 128256) for rows in (1, 16, 64, 256)]
DRAWN = 12
TEMPERATURE = 0.8
TOP_K, TOP_P, MIN_P = 50, 0.9, 0.1

Peer = Callable[[torch.Tensor], object]

# With a host seed, so that no route pays for a generator.
FAST = {"deterministic": False, "seed": 1, "offset": 0}


def both_filters(order: str) -> Peer:
    return lambda q: sampling.top_k_top_p_sampling_from_probs(
        q, TOP_K, TOP_P, filter_apply_order=order, **FAST
    )


def fused_radix(top_p: float) -> Peer:
    return lambda q: flashinfer.cake_top_k_top_p_sampling_from_probs(
        q, TOP_K, top_p, philox_seed=1, philox_offset=0
    )


def top_p_alone(probs: torch.Tensor) -> object:
    return sampling.top_p_sampling_from_probs(probs, TOP_P, **FAST)


def after_softmax(peers: dict[str, Peer]) -> dict[str, Peer]:
    def chain(first: Callable[[torch.Tensor], torch.Tensor], second: Peer) -> Peer:
        return lambda x: second(first(x))

    softmaxes = {
        "softmax": lambda x: sampling.softmax(x.float()),
        "torch softmax": lambda x: torch.softmax(x, -1, dtype=torch.float32),
    }
    return {f"{a}, {b}": chain(softmaxes[a], peers[b]) for a in softmaxes for b in peers}


BOTH = {"top_k": TOP_K, "top_p": TOP_P}
FROM_LOGITS = {
    "direct": lambda x: sampling.top_k_top_p_sampling_from_logits(x, TOP_K, TOP_P, **FAST)
}

# Kiln's module and its scalars, and FlashInfer's routes.
CASES: list[tuple[str, dict[str, Any], dict[str, Peer]]] = [
    (
        "sample",
        BOTH,
        FROM_LOGITS | after_softmax({"joint": both_filters("joint"), "radix": fused_radix(TOP_P)}),
    ),
    ("sample", {"top_p": TOP_P}, after_softmax({"top-p": top_p_alone})),
    ("softmax", {}, {"own": sampling.softmax, "torch": lambda x: torch.softmax(x, -1)}),
    ("mask_logits", {"top_k": TOP_K}, {"own": lambda x: sampling.top_k_mask_logits(x, TOP_K)}),
    ("sample_probs", {}, {"own": lambda q: sampling.sampling_from_probs(q, **FAST)}),
    (
        "sample_probs",
        {"top_k": TOP_K},
        {
            "own": lambda q: sampling.top_k_sampling_from_probs(q, TOP_K, **FAST),
            "radix": fused_radix(1.0),
        },
    ),
    ("sample_probs", {"top_p": TOP_P}, {"own": top_p_alone}),
    (
        "sample_probs",
        {"min_p": MIN_P},
        {"own": lambda q: sampling.min_p_sampling_from_probs(q, MIN_P, **FAST)},
    ),
    ("sample_probs", BOTH, {"own": both_filters("top_k_first"), "radix": fused_radix(TOP_P)}),
    ("sample_probs", BOTH | {"order": "joint"}, {"own": both_filters("joint")}),
    ("renorm_probs", {"top_k": TOP_K}, {"own": lambda q: sampling.top_k_renorm_probs(q, TOP_K)}),
    ("renorm_probs", {"top_p": TOP_P}, {"own": lambda q: sampling.top_p_renorm_probs(q, TOP_P)}),
]
OUTPUTS = {"softmax": "probs", "mask_logits": "masked", "renorm_probs": "renormed"}


def kiln_route(op: Op, module: str, scalars: dict[str, Any], rows: torch.Tensor) -> Route:
    """Like FlashInfer's, it writes each call's output to the same memory."""
    tokens = torch.empty(rows.shape[1], dtype=torch.int32, device="cuda")
    output = (
        {OUTPUTS[module]: torch.empty_like(rows[0])} if module in OUTPUTS else {"tokens": tokens}
    )
    name = "probs" if module.endswith("probs") else "logits"
    seed = {} if module in OUTPUTS else {"seed": 1, "offset": 0}
    return lambda i: op(**{name: rows[i]}, **output, **scalars, **seed)


def inputs_for(module: str, batch: tuple[int, int], deviation: float) -> torch.Tensor:
    """Logits are divided by the temperature already, so that costs the peer nothing."""
    shape = (copies_for(4 * math.prod(batch)), *batch)
    logits = torch.randn(shape, device="cuda") * (deviation / TEMPERATURE)
    return logits.softmax(-1) if module.endswith("probs") else logits


def on_copies(peer: Peer, rows: torch.Tensor) -> Route:
    return lambda i: peer(rows[i])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help="default: all")
    parser.add_argument("--deviation", type=float, default=3, help="of the logits")
    parser.add_argument("--seed", type=int, help="draws the batches")
    arguments = parser.parse_args()
    batches = BATCHES if arguments.seed is None else drawn_batches(arguments.seed, DRAWN)
    print(f"{torch.cuda.get_device_name()}, FlashInfer {flashinfer.__version__}; microseconds")
    for module, scalars, peers in CASES:
        if module not in (arguments.modules or [module]):
            continue
        gains = []
        for batch in batches:
            rows = inputs_for(module, batch, arguments.deviation)
            routes = {"Kiln": kiln_route(op_for(module), module, scalars, rows)}
            routes |= {name: on_copies(peer, rows) for name, peer in peers.items()}
            gains.append(report(f"{module} {scalars} {batch}", microseconds(routes, len(rows))))
        summarise(f"{module} {scalars}", gains)


if __name__ == "__main__":
    main()

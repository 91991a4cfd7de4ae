"""Times `topk` against FlashInfer and PyTorch. Needs `pip install torch flashinfer-python`.

With --seed it draws the sizes. With --sweep it goes over many shapes instead, against PyTorch and
each of Kiln's strategies.
"""

import argparse
import itertools
import os
import random

import flashinfer
import torch
from peers import (
    Op,
    Route,
    copies_for,
    drawn_batches,
    log_uniform,
    microseconds,
    op_for,
    report,
    summarise,
)

STRATEGIES = ("sort", "filter", "radix", "cluster", "split")
# Sorting a wider row takes many times as long as any other strategy.
WIDEST_SORTED = 4096
DRAWN = 16


def kiln_route(op: Op, x: torch.Tensor, k: int, in_order: bool = True) -> Route:
    values = torch.empty(x.shape[1], k, device="cuda")
    indices = torch.empty_like(values, dtype=torch.int32)

    def route(i: int) -> None:
        op(x=x[i], k=k, values=values, indices=indices, sorted=in_order)

    route(0)
    if not torch.equal(values.sort(descending=True).values, x[0].topk(k).values):
        raise AssertionError("the values differ from PyTorch's")
    return route


def flashinfer_route(x: torch.Tensor, k: int, in_order: bool, algorithm: str) -> Route:
    def route(i: int) -> None:
        os.environ["FLASHINFER_TOPK_ALGO"] = algorithm
        # It sorts within its own kernel only when it is deterministic.
        flashinfer.top_k(x[i], k, sorted=in_order, deterministic=in_order)

    return route


def against_both(rows: int, width: int, k: int, in_order: bool) -> float:
    x = torch.randn(copies_for(4 * rows * width), rows, width, device="cuda") * 3
    routes = {"Kiln": kiln_route(op_for("topk"), x, k, in_order)}
    routes["torch"] = lambda i: x[i].topk(k, sorted=in_order)
    for algorithm in ("filtered", "multi_cta", *(() if in_order else ("cub",))):
        routes[algorithm] = flashinfer_route(x, k, in_order, algorithm)
    return report(f"{rows}x{width} k={k} sorted={in_order}", microseconds(routes, len(x)))


def inputs_for(rows: int, width: int, clustered: bool) -> torch.Tensor:
    """Clustered values are the 4096 floats that follow 1, which agree in their first 20 bits."""
    shape = (copies_for(4 * rows * width, most=32), rows, width)
    if not clustered:
        return torch.randn(shape, device="cuda")
    return torch.empty(shape, device="cuda").random_(4096).mul_(2**-23).add_(1)


def sweep() -> None:
    over_torch, over_best = [], []
    for rows, width, clustered in itertools.product(
        (1, 8, 64, 256, 1024, 8192),
        (256, 512, 1024, 2048, 4096, 8192, 16384, 65536, 262144),
        (False, True),
    ):
        torch.cuda.empty_cache()  # finished graphs' memory, which the widest shapes need
        x = inputs_for(rows, width, clustered)
        for k in (k for k in (50, 512, 2048) if k < width):
            routes = {"Kiln": kiln_route(op_for("topk"), x, k)}
            for name in STRATEGIES[width > WIDEST_SORTED :]:
                routes[name] = kiln_route(op_for("topk", name), x, k)
            times = microseconds(routes | {"torch": torch_route(x, k)}, len(x))
            over_best.append(1 / report(f"{rows}x{width} k={k} clustered={clustered}", times))
            over_torch.append(times["torch"] / times["Kiln"])
    print(f"over PyTorch: {min(over_torch):.2f}x to {max(over_torch):.2f}x")
    print(f"the default takes at most {max(over_best):.2f} times the best strategy's time")


def torch_route(x: torch.Tensor, k: int) -> Route:
    return lambda i: x[i].topk(k)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, FlashInfer {flashinfer.__version__}; microseconds")
    if arguments.sweep:
        sweep()
        return
    sizes = [(rows, 128256, k) for k in (50, 2048) for rows in (1, 16, 64, 256)]
    if arguments.seed is not None:
        draw = random.Random(arguments.seed + 1)
        sizes = [
            (*it, log_uniform(8, 2048, draw.uniform)) for it in drawn_batches(arguments.seed, DRAWN)
        ]
    for in_order in True, False:
        summarise(f"sorted={in_order}", [against_both(*size, in_order) for size in sizes])


if __name__ == "__main__":
    main()

"""Times DISCO's contraction and its adjoint against their floors, with few channels, and in layers.

A floor is the longer of filling y, and the flops at the rate of a large matrix product of that
type. With --few-channels, only those are timed. Needs `pip install torch`.
"""

import sys
import time
from dataclasses import dataclass, replace
from math import pi
from typing import NamedTuple

import torch
from peers import Route, microseconds

from kiln import DiscoFilter, DiscoPlan


class Grid(NamedTuple):
    nlat: int
    nlon: int
    rows: str


FINE = Grid(721, 1440, "equiangular")
GAUSS = Grid(360, 720, "legendre-gauss")
SMALL = Grid(180, 360, "equiangular")
WIDE_CUTOFF = 3 * pi / 340


@dataclass(frozen=True)
class Case:
    fine: Grid
    coarse: Grid
    cutoff: float
    channels: int
    basis: str = "harmonic"
    shape: tuple[int, int] = (3, 3)

    def filter(self) -> DiscoFilter:
        return DiscoFilter(
            in_shape=self.fine[:2],
            out_shape=self.coarse[:2],
            grid_in=self.fine.rows,
            grid_out=self.coarse.rows,
            basis=self.basis,
            kernel_shape=self.shape,
            norm_mode="mean",
            theta_cutoff=self.cutoff,
        )

    def plan(self, dtype: torch.dtype, variant: str | None = None) -> DiscoPlan:
        return DiscoPlan(self.filter(), normal(dtype, 1), variant=variant)

    def tensors(self, plan: DiscoPlan, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        x = normal(dtype, 1, self.channels, *self.fine[:2])
        return x, normal(dtype, 1, self.channels, plan.kernel_size, *self.coarse[:2])


CASES = {
    "linear": Case(FINE, FINE, pi / 720, 32, "piecewise linear", (3, 4)),
    "sparse": Case(SMALL, SMALL, 0.017, 256),
    "mid": Case(GAUSS, GAUSS, 0.017, 256),
    "local": Case(GAUSS, GAUSS, WIDE_CUTOFF, 828),
    "encoder": Case(FINE, GAUSS, WIDE_CUTOFF, 65),
    "dense": Case(SMALL, SMALL, 0.1, 256),
}

# SPLITS and TILE.
SHARINGS = (1, 64), (2, 64), (4, 64), (8, 64), (1, 128), (2, 128), (4, 128), (2, 192)

# With their output channels and groups.
LAYERS = {
    "local": (CASES["local"], 828, 1),
    "encoder": (CASES["encoder"], 780, 65),
    "decoder": (Case(FINE, FINE, WIDE_CUTOFF, 780), 65, 65),
}


def normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def flops_a_microsecond(dtype: torch.dtype) -> float:
    size = 8192
    a, b, c = (normal(dtype, size, size) for _ in range(3))
    return 2.0 * size**3 / microseconds({"product": lambda _: torch.mm(a, b, out=c)}, 1)["product"]


def time_contractions(name: str, dtype: torch.dtype, rate: float) -> None:
    case = CASES[name]
    plan = case.plan(dtype)
    (x, grad_y), (grad_x, y) = case.tensors(plan, dtype), case.tensors(plan, dtype)
    routes = {
        "forward": lambda _: plan.contract(x, y=y),
        "adjoint": lambda _: plan.contract_adjoint(grad_y, grad_x=grad_x),
        "fill": lambda _: y.fill_(1),
    }
    times = microseconds(routes, 2)
    floor = max(times.pop("fill"), 2 * plan.entries * case.coarse.nlon * case.channels / rate)
    each = "; ".join(f"{way} {us / 1000:.3f}, {us / floor:.1f} floors" for way, us in times.items())
    print(f"{name} {dtype}: {each}", flush=True)


def time_few_channels(name: str) -> None:
    """The defaults, against each way of sharing out a row."""
    plan = CASES[name].plan(torch.bfloat16, "hopper")
    choices: dict[str, dict[str, int]] = {"default": {}}
    choices |= {f"{splits} x {tile}": {"SPLITS": splits, "TILE": tile} for splits, tile in SHARINGS}
    for channels in 1, 8, 16, 32, 64:
        x, y = replace(CASES[name], channels=channels).tensors(plan, torch.bfloat16)
        for module, source, result in ("disco_contract", x, y), ("disco_contract_adjoint", y, x):
            routes = {
                choice: route_for(plan, params, source, result)
                for choice, params in choices.items()
            }
            each = "; ".join(f"{it} {us / 1000:.3f}" for it, us in microseconds(routes, 2).items())
            print(f"{name}, {channels} channels, {module}: {each}", flush=True)


def route_for(
    plan: DiscoPlan, params: dict[str, int], source: torch.Tensor, like: torch.Tensor
) -> Route:
    result = torch.empty_like(like)
    if source.ndim < result.ndim:
        return lambda _: plan.contract(source, y=result, params=params)
    return lambda _: plan.contract_adjoint(source, grad_x=result, params=params)


def workspace_bytes(route: Route) -> int:
    """What a call allocates, and does not return."""
    torch.cuda.reset_peak_memory_stats()
    _results = route(0)
    return int(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())


def time_layer(name: str, dtype: torch.dtype) -> None:
    case, outputs, groups = LAYERS[name]
    started = time.perf_counter()
    plan = case.plan(dtype)
    planning = time.perf_counter() - started
    x = normal(dtype, 1, case.channels, *case.fine[:2])
    weight = normal(dtype, outputs, case.channels // groups, plan.kernel_size)
    y, bias = normal(dtype, 1, outputs, *case.coarse[:2]), normal(dtype, outputs)
    routes: dict[str, Route] = {
        "forward": lambda _: plan.layer(x, weight, bias),
        "backward": lambda _: plan.layer_backward(x, weight, y),
    }
    each = "; ".join(f"{way} {us / 1000:.2f}" for way, us in microseconds(routes, 1).items())
    megabytes = max(map(workspace_bytes, routes.values())) / 1e6
    print(f"{name} layer {dtype}: {each}; {megabytes:.0f} MB; planned in {planning:.1f} s")


def main() -> None:
    print(f"{torch.cuda.get_device_name()}; milliseconds")
    for name in "sparse", "local", "encoder":
        time_few_channels(name)
    if "--few-channels" in sys.argv:
        return
    for dtype in torch.bfloat16, torch.float32:
        rate = flops_a_microsecond(dtype)
        for name in CASES:
            time_contractions(name, dtype, rate)
    for name in LAYERS:
        time_layer(name, torch.bfloat16)
    time_layer("local", torch.float32)


if __name__ == "__main__":
    main()

"""Times DISCO's contraction and its adjoint against their floors, with few channels, and in layers.

A floor is the longer of filling y, and the flops at the rate of a large matrix product of that
type. With --few-channels, only those are timed. With --seed, contractions and layers of drawn sizes
are. Needs `pip install torch`.
"""

import argparse
import random
import time
from dataclasses import dataclass, replace
from math import pi
from typing import NamedTuple

import torch
from peers import Route, microseconds, summarise

from kiln import DiscoFilter, DiscoPlan


class Grid(NamedTuple):
    nlat: int
    nlon: int
    rows: str


FINE = Grid(721, 1440, "equiangular")
GAUSS = Grid(360, 720, "legendre-gauss")
SMALL = Grid(180, 360, "equiangular")
WIDE_CUTOFF = 3 * pi / 340
DRAWN = 12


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

# It has its output channels and its groups.
Layer = tuple[Case, int, int]

LAYERS: dict[str, Layer] = {
    "local": (CASES["local"], 828, 1),
    "encoder": (CASES["encoder"], 780, 65),
    "decoder": (Case(FINE, FINE, WIDE_CUTOFF, 780), 65, 65),
}


def drawn_grids(draw: random.Random) -> tuple[Grid, Grid]:
    """Kernels for tensor cores need longitudes in eights."""
    nlat, stride = 4 * draw.randint(20, 90), draw.choice((1, 2))
    fine = Grid(stride * nlat + 1, 2 * stride * nlat, "equiangular")
    return fine, fine if stride == 1 else Grid(nlat, 2 * nlat, "legendre-gauss")


def drawn_case(draw: random.Random) -> Case:
    """The cutoff is of one to six coarse rows, and y is too large for L2."""
    fine, coarse = drawn_grids(draw)
    channels = draw.randint(10_000_000, 100_000_000) // (coarse.nlat * coarse.nlon)
    return Case(fine, coarse, draw.uniform(1, 6) * pi / coarse.nlat, channels)


def normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def flops_a_microsecond(dtype: torch.dtype) -> float:
    size = 8192
    a, b, c = (normal(dtype, size, size) for _ in range(3))
    return 2.0 * size**3 / microseconds({"product": lambda _: torch.mm(a, b, out=c)}, 1)["product"]


def time_contractions(name: str, case: Case, dtype: torch.dtype, rate: float) -> list[float]:
    """Returns the times in floors."""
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
    return [us / floor for us in times.values()]


def time_against_floors(cases: dict[str, Case]) -> None:
    for dtype in torch.bfloat16, torch.float32:
        rate = flops_a_microsecond(dtype)
        floors = [it for case in cases.items() for it in time_contractions(*case, dtype, rate)]
        summarise(f"floors in {dtype}", floors)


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


def time_layer(name: str, layer: Layer, dtype: torch.dtype) -> None:
    case, outputs, groups = layer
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


def time_drawn(draw: random.Random) -> None:
    """The layers are of two kinds: wide ones in one group, or with one output a group."""
    time_against_floors({str(it): it for it in (drawn_case(draw) for _ in range(DRAWN))})
    for _ in range(DRAWN // 2):
        grid = drawn_grids(draw)[1]
        inputs, outputs, groups = (
            draw.randint(400, 1100),
            draw.randint(400, 1100),
            draw.randint(30, 90),
        )
        wide = Case(grid, grid, draw.uniform(2, 4) * pi / grid.nlat, inputs)
        for dtype in torch.bfloat16, torch.float32:
            time_layer(f"{inputs} to {outputs} on {grid}", (wide, outputs, 1), dtype)
        grouped = replace(wide, channels=groups * draw.randint(6, 16))
        time_layer(
            f"{grouped.channels} to {groups} on {grid}", (grouped, groups, groups), torch.bfloat16
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few-channels", action="store_true")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}; milliseconds")
    if arguments.seed is not None:
        time_drawn(random.Random(arguments.seed))
        return
    for name in "sparse", "local", "encoder":
        time_few_channels(name)
    if arguments.few_channels:
        return
    time_against_floors(CASES)
    for name, layer in LAYERS.items():
        time_layer(name, layer, torch.bfloat16)
    time_layer("local", LAYERS["local"], torch.float32)


if __name__ == "__main__":
    main()

"""Times DISCO's contraction and its adjoint against their floors, with few channels, and in layers.

A floor is the longer of filling y, and the flops at the rate of a large matrix product of that
type. With --few-channels, only those are timed. Needs `pip install torch`.
"""

import sys
import time
from dataclasses import dataclass, replace
from math import pi

import torch
from disco_plan import Grid, Plan, Psi, psi_for
from peers import Op, Route, microseconds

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

    def psi(self) -> Psi:
        return psi_for(self.fine, self.coarse, self.basis, self.shape, self.cutoff)

    def tensors(self, psi: Psi, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        x = normal(dtype, 1, self.channels, *self.fine[:2])
        return x, normal(dtype, 1, self.channels, psi.kernel_size, *self.coarse[:2])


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
    psi = case.psi()
    plan = Plan(psi, dtype)
    (x, grad_y), (grad_x, y) = case.tensors(psi, dtype), case.tensors(psi, dtype)
    routes = {
        "forward": lambda _: Op("disco_contract").call(plan.args(x, y)),
        "adjoint": lambda _: Op("disco_contract_adjoint").call(plan.args(grad_y, grad_x)),
        "fill": lambda _: y.fill_(1),
    }
    times = microseconds(routes, 2)
    floor = max(times.pop("fill"), 2 * psi.count * case.coarse.nlon * case.channels / rate)
    each = "; ".join(f"{way} {us / 1000:.3f}, {us / floor:.1f} floors" for way, us in times.items())
    print(f"{name} {dtype}: {each}", flush=True)


def time_few_channels(name: str) -> None:
    """The defaults, against each way of sharing out a row."""
    psi = CASES[name].psi()
    plan = Plan(psi, torch.bfloat16)
    choices: dict[str, dict[str, int]] = {"default": {}}
    choices |= {f"{splits} x {tile}": {"SPLITS": splits, "TILE": tile} for splits, tile in SHARINGS}
    for channels in 1, 8, 16, 32, 64:
        x, y = replace(CASES[name], channels=channels).tensors(psi, torch.bfloat16)
        for module, source, result in ("disco_contract", x, y), ("disco_contract_adjoint", y, x):
            routes = {
                choice: route_for(Op(module, "hopper", **params), plan, source, result)
                for choice, params in choices.items()
            }
            each = "; ".join(f"{it} {us / 1000:.3f}" for it, us in microseconds(routes, 2).items())
            print(f"{name}, {channels} channels, {module}: {each}", flush=True)


def route_for(op: Op, plan: Plan, source: torch.Tensor, like: torch.Tensor) -> Route:
    result = torch.empty_like(like)
    return lambda _: op.call(plan.args(source, result))


def time_layer(name: str, dtype: torch.dtype) -> None:
    case, outputs, groups = LAYERS[name]
    started = time.perf_counter()
    psi = case.psi()
    plan = Plan(psi, dtype)
    planning = time.perf_counter() - started
    x = normal(dtype, 1, case.channels, *case.fine[:2])
    weight = normal(dtype, outputs, case.channels // groups, psi.kernel_size)
    y, bias = normal(dtype, 1, outputs, *case.coarse[:2]), normal(dtype, outputs)
    forward = {"input": x, "weight": weight, "bias": bias, "output": torch.empty_like(y)}
    backward = {"input": x, "weight": weight, "grad_output": y}
    backward |= {f"grad_{it}": torch.empty_like(forward[it]) for it in ("input", "weight", "bias")}
    workspace = plan.workspace_for(**(forward | backward))
    routes = {
        "forward": lambda _: plan.layer(workspace, **forward),
        "backward": lambda _: plan.layer(workspace, **backward),
    }
    each = "; ".join(f"{way} {us / 1000:.2f}" for way, us in microseconds(routes, 1).items())
    megabytes = workspace.nbytes / 1e6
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

"""Times the DISCO layer against torch-harmonics', forward and in a training step.

usage: disco_vs_harmonics.py SEED. Both sides are PyTorch modules with the same weights, and run
under autocast for bf16. The peer is timed fused and not. It needs a build that has its GPU
kernels, such as `pip install torch-harmonics-cu130`.
"""

import random
import sys
from collections.abc import Iterator
from functools import partial
from math import pi

import torch
from disco_vs_floor import LAYERS, Case, Layer, drawn_grids, normal
from peers import in_turns, report
from torch_harmonics.disco import DiscreteContinuousConvS2, cuda_kernels_is_available

from kiln.torch import DiscoConv

DRAWN = 4
# The peer sums its adjoint by atomics, and each side rounds in its own places.
TOLERANCES = {torch.bfloat16: 2e-2, torch.float32: 1e-4}

Results = tuple[torch.Tensor, ...]


def drawn_layers(seed: int) -> Iterator[tuple[str, Layer]]:
    draw = random.Random(seed)
    for _ in range(DRAWN):
        fine, coarse = drawn_grids(draw)
        groups = draw.choice((1, draw.randint(2, 40)))
        inputs, outputs = (groups * draw.randint(1, 400 // groups) for _ in range(2))
        case = Case(fine, coarse, draw.uniform(1, 3) * pi / (coarse.nlon // 2), inputs)
        name = f"{inputs} to {outputs}, groups={groups}, {fine.nlat} to {coarse.nlat} rows"
        yield name, (case, outputs, groups)


def layers_for(case: Case, outputs: int, groups: int) -> dict[str, torch.nn.Module]:
    layers = {"Kiln": DiscoConv(case.channels, outputs, case.filter(), groups=groups)}
    for name, fused in ("torch-harmonics", False), ("fused", True):
        layers[name] = DiscreteContinuousConvS2(
            case.channels,
            outputs,
            case.fine[:2],
            case.coarse[:2],
            case.shape,
            basis_type=case.basis,
            basis_norm_mode="mean",
            groups=groups,
            grid_in=case.fine.rows,
            grid_out=case.coarse.rows,
            theta_cutoff=case.cutoff,
            fused=fused,
        )
        layers[name].load_state_dict(layers["Kiln"].state_dict())
    return {name: layer.cuda() for name, layer in layers.items()}


def forward(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    with torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.bfloat16):
        return layer(x)


def step(layer: torch.nn.Module, x: torch.Tensor, grad_y: torch.Tensor) -> Results:
    y = forward(layer, x)
    return y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], grad_y.to(y.dtype))


def check(ours: Results, theirs: Results, tolerance: float) -> None:
    for mine, other in zip(ours, theirs, strict=True):
        error = float((mine.float() - other).norm() / other.float().norm())
        if not error < tolerance:
            sys.exit(f"the two sides differ by {error:.1e} in a tensor of {tuple(mine.shape)}")


def compare(name: str, case: Case, outputs: int, groups: int) -> None:
    """With no graph, since a call takes far longer than its launches."""
    layers = layers_for(case, outputs, groups)
    for dtype, tolerance in TOLERANCES.items():
        x = normal(dtype, 1, case.channels, *case.fine[:2]).requires_grad_()
        grad_y = normal(dtype, 1, outputs, *case.coarse[:2])
        steps = {side: partial(step, layer, x, grad_y) for side, layer in layers.items()}
        ours, *others = steps.values()
        for other in others:
            check(ours(), other(), tolerance)
        with torch.no_grad():
            forwards = {side: partial(forward, layer, x) for side, layer in layers.items()}
            report(f"{name}, {dtype}, forward", in_turns(forwards))
        report(f"{name}, {dtype}, step", in_turns(steps))


def main() -> None:
    if not cuda_kernels_is_available():
        sys.exit("this build of torch-harmonics has no GPU kernels")
    print(f"{torch.cuda.get_device_name()}; microseconds")
    for name, layer in (*LAYERS.items(), *drawn_layers(int(sys.argv[1]))):
        compare(name, *layer)


if __name__ == "__main__":
    main()

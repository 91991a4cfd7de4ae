"""What the benchmarks against PyTorch's libraries share. They need Kiln's Python package."""

import functools
import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import kiln

ROTATION_BYTES = 200_000_000
MOST_COPIES = 400
ENOUGH_LAUNCHES = 32
ROUNDS = 7

# Runs on the copy of its inputs that has the given number.
Route = Callable[[int], object]
Op = Callable[..., Any]


def op_for(module: str, variant: str | None = None, **params: int) -> Op:
    return kiln.default_runtime().op(module, variant=variant, params=params)


def copies_for(input_bytes: int, most: int = MOST_COPIES) -> int:
    """So many copies of the inputs that they come from memory, and not from L2."""
    return min(max(ROTATION_BYTES // input_bytes + 1, 2), most)


def captured(route: Route, copies: int, launches: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(capture_stream()):
        route(0)
        graph.capture_begin()
        for i in range(launches):
            route(i % copies)
        graph.capture_end()
    torch.cuda.synchronize()
    return graph


@functools.cache
def capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def microseconds(routes: Mapping[str, Route], copies: int) -> dict[str, float]:
    """For one call of each route: the median over replays of their graphs, which take turns."""
    launches = copies * -(-(ENOUGH_LAUNCHES if copies > 2 else copies) // copies)
    replays = {name: captured(route, copies, launches).replay for name, route in routes.items()}
    return {name: us / launches for name, us in in_turns(replays).items()}


def in_turns(runs: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The median of each one's microseconds on the GPU."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            run()  # keeps the GPU busy while the timed one is queued
            start.record()
            run()
            stop.record()
            stop.synchronize()
            times[name].append(start.elapsed_time(stop) * 1000)
    return {name: statistics.median(each) for name, each in times.items()}


def report(case: str, times: Mapping[str, float]) -> float:
    """Prints the times, Kiln's first, and returns its speed-up over the best of the others."""
    ours, *others = times.values()
    each = "; ".join(f"{name} {us:.1f}" for name, us in times.items())
    print(f"{case}: {min(others) / ours:.2f}x  ({each})", flush=True)
    return min(others) / ours


def log_uniform(
    least: int, most: int, uniform: Callable[[float, float], float] = random.uniform
) -> int:
    return round(math.exp(uniform(math.log(least), math.log(most))))


def drawn_batches(seed: int, count: int) -> list[tuple[int, int]]:
    """Numbers of rows, and sizes of vocabularies."""
    draw = random.Random(seed)
    return [(log_uniform(1, 400, draw.uniform), draw.randint(32000, 256000)) for _ in range(count)]


def summarise(title: str, ratios: Sequence[float]) -> None:
    mean = statistics.geometric_mean(ratios)
    print(f"{title}: geometric mean {mean:.2f}, {min(ratios):.2f} to {max(ratios):.2f}", flush=True)

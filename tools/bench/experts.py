"""What the benchmarks of expert layers and 4-bit weights share: models, routing and checks."""

import argparse
import functools
import random
import statistics
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from peers import Route, log_uniform, microseconds, report
from torch import Tensor

DEVICE = "cuda"
# So many copies of a layer take turns that even one token's experts have left L2 by their next use.
LAYER_COPIES = 4
CHECKED_TOKENS = 48
BF16_FLOPS_A_MICROSECOND = 780e6

# A case yields each of its figures, with the name of the mean that the figure counts in.
Figures = Iterator[tuple[str, float]]
Case = Callable[[], Figures]
# A route, and the result that it gives on the first copy of its inputs.
Entrant = tuple[Route, Tensor]


@dataclass(frozen=True)
class Model:
    name: str
    experts: int
    slots: int
    hidden: int
    inner: int
    bits: float = 16
    ranks: int = 1  # over which all the model's experts are spread; `experts` are held here

    @property
    def weights_of_an_expert(self) -> int:
        return 3 * self.hidden * self.inner


class Routing:
    """With skew, an expert's popularity is inversely proportional to its rank."""

    def __init__(self, model: Model, tokens: int, skewed: bool) -> None:
        self.model, everyone = model, model.experts * model.ranks
        logits = -skewed * (torch.randperm(everyone, device=DEVICE) + 1.0).log()
        while True:
            noise = -torch.empty(tokens, everyone, device=DEVICE).exponential_().log()
            scores, ids = (logits + noise).topk(model.slots)
            self.counts = ids.flatten().bincount(minlength=everyone)[: model.experts]
            if self.counts.any():  # Otherwise this rank has nothing to do, and no floor.
                break
        self.ids, self.weights = ids.int(), scores.softmax(-1)
        self.order = ids.flatten().argsort(stable=True)

    def padded(self, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The slots by expert in whole tiles, each tile's expert, and the length of the first."""
        tiles = -(-self.counts // rows)
        padding = tiles * rows - self.counts
        slots = self.ids.numel()
        places = (padding.cumsum(0) - padding).repeat_interleave(self.counts)
        entries = self.ids.new_full([int(tiles.sum()) * rows], slots)
        entries[places + torch.arange(slots, device=DEVICE)] = self.order.int()
        return entries, torch.repeat_interleave(tiles).int(), self.ids.new_tensor([len(entries)])

    def combined(self, down: Tensor) -> Tensor:
        return (down.view(*self.ids.shape, -1) * self.weights[..., None]).sum(1)

    def floor(self) -> float:
        """The longer of reading the experts that are hit, and of the flops. In microseconds."""
        weights, bits = self.model.weights_of_an_expert, self.model.bits
        reading = int(self.counts.count_nonzero()) * weights * bits / 8 / bytes_a_microsecond()
        rate = BF16_FLOPS_A_MICROSECOND * (2 if bits == 8 else 1)
        return max(reading, int(self.counts.sum()) * 2 * weights / rate)


@functools.cache
def bytes_a_microsecond() -> float:
    data = torch.randn(1 << 30, device=DEVICE)
    ways: dict[str, Route] = {"sum": lambda _: data.sum(), "greatest": lambda _: data.amax()}
    rate: float = data.nbytes / min(microseconds(ways, 2).values())
    print(f"floors: {rate / 1e6:.2f} TB/s, {BF16_FLOPS_A_MICROSECOND / 1e6:.0f} TFLOP/s in bf16")
    return rate


def routings_for(model: Model, tokens: int, skewed: bool) -> list[Routing]:
    """One for each copy. A long call needs only two, since it empties L2 by itself."""
    routings = [Routing(model, tokens, skewed) for _ in range(LAYER_COPIES)]
    return routings if routings[0].floor() < 300 else routings[:2]


def normal(*shape: int, deviation: float = 1) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device=DEVICE).normal_(0, deviation)


def normal_fp8(*shape: int) -> Tensor:
    values = torch.empty(shape, dtype=torch.float8_e4m3fn, device=DEVICE)
    for part in values.chunk(8):  # In parts, because the bf16 values take twice the memory.
        part.copy_(normal(*part.shape))
    return values


def block_scales(*shape: int, mean: float = 1) -> Tensor:
    return (torch.rand(shape, device=DEVICE) + 0.5) * mean


def token_counts(drawn: int) -> list[int]:
    return sorted({1, 16, 128, 4096, *(log_uniform(1, 8192) for _ in range(drawn))})


def some_of(count: int) -> Tensor:
    return torch.linspace(0, count - 1, min(count, CHECKED_TOKENS), device=DEVICE).round().long()


def layer_reference(x: Tensor, routing: Routing, expert: Callable[[int, Tensor], Tensor]) -> Tensor:
    """In f32, for `some_of` the tokens."""
    tokens = some_of(len(x))
    ids, y = routing.ids[tokens], torch.zeros(len(tokens), x.shape[1], device=DEVICE)
    for each in ids.unique().tolist():
        if each < routing.model.experts:
            shares = (routing.weights[tokens] * (ids == each)).sum(1, keepdim=True)
            y += shares * expert(each, x[tokens].float())
    return y


def checked(
    entrants: Mapping[str, Callable[[], Entrant]], rows: Tensor, expected: Tensor, tolerance: float
) -> dict[str, Route]:
    """The routes that run and give the expected rows. Kiln's must, and a peer's is left out."""
    routes = {}
    for name, enter in entrants.items():
        try:
            route, result = enter()
            error = float((result[rows].float() - expected).norm() / expected.norm())
            assert error < tolerance, f"{name} differs from the reference by {error:.3f}"
            routes[name] = route
        except Exception:
            if name == "Kiln":
                raise
            print(f"{name} is left out: {traceback.format_exc(-2)}", flush=True)
    return routes


def timed(case: str, routes: Mapping[str, Route], copies: int) -> tuple[float, float | None]:
    """Kiln's time, and its speed-up over the best peer if there is one. Prints both."""
    times = microseconds(routes, copies)
    if len(times) > 1:
        return times["Kiln"], report(case, times)
    print(f"{case}: Kiln {times['Kiln']:.1f}", flush=True)
    return times["Kiln"], None


def timed_layer(
    routings: Sequence[Routing], skewed: bool, routes: Mapping[str, Route]
) -> tuple[float, float | None]:
    """Kiln's time as a multiple of the floor, and its speed-up."""
    floor = statistics.mean(each.floor() for each in routings)
    case = f"{routings[0].model.name} T={len(routings[0].ids)} {'skewed' if skewed else 'even'}"
    us, speed_up = timed(f"{case}, floor {floor:.1f}", routes, len(routings))
    return us / floor, speed_up


def run(cases: Callable[[int], Iterable[Case]], description: str | None, count: int) -> None:
    """The command line of a benchmark. A case that fails does not stop the others."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=count, help="drawn cases of each kind")
    parser.add_argument("--only", default="", help="a part of the cases' names, such as Mixtral")
    given = parser.parse_args()
    random.seed(given.seed)
    torch.manual_seed(given.seed)
    print(f"{torch.cuda.get_device_name()}; microseconds")
    figures, failures = defaultdict(list), 0
    for case in [each for each in cases(given.count) if given.only in repr(each)]:
        try:
            for kind, figure in case():
                figures[kind].append(figure)
        except Exception:
            failures += 1
            print(f"{case} failed: {traceback.format_exc(-2)}", flush=True)
    for kind, each in sorted(figures.items()):
        mean, span = statistics.geometric_mean(each), f"from {min(each):.3f} to {max(each):.3f}"
        print(f"{kind}: geometric mean {mean:.3f}x of {len(each)}, {span}")
    sys.exit(f"{failures} cases failed" if failures else 0)

"""Times what HSTU attention's bias costs, and what preloading and the register cap each gain.

With --seed it times only the bias's cost, on drawn shapes. Needs `pip install torch`.
"""

import argparse
import random
from dataclasses import dataclass

import torch
from peers import Route, log_uniform, microseconds, op_for, summarise

TARGETS, BUCKETS, LONGEST_PAUSE = 20, 2048, 86400
DRAWN = 12
CAPS = {"hopper": (128, 168), "mma": (128, 168, 208, 255), "portable": (0, 128, 168)}

# The default tiles need the highest cap, so caps are compared on ones that fit under several.
# Nothing is preloaded, since more blocks would leave no room for that.
SMALL_TILES = {
    "hstu_attention": {"TILE_M": 64, "HEADS": 1, "STAGES": 2, "PRELOAD": 0},
    "hstu_attention_backward": {"TILE_M": 64, "HEADS": 1, "STAGES": 2, "PRELOAD": 0, "FUSED": 0},
}

Arguments = dict[str, object]


@dataclass(frozen=True)
class Shape:
    batch: int
    longest: int
    shortest: int
    heads: int = 4
    size: int = 128

    def lengths(self) -> torch.Tensor:
        stride = 37 if self.batch % 37 else 41  # A shared factor would repeat the lengths.
        steps = stride * torch.arange(self.batch) % self.batch + 1
        return self.shortest + (self.longest - self.shortest) * steps // self.batch


SHAPES = {
    "short": Shape(512, 512, 460),
    "mid": Shape(128, 2048, 1843),
    "skewed": Shape(32, 8192, 0),
}


def drawn_shape(draw: random.Random) -> Shape:
    longest = log_uniform(300, 8000, draw.uniform)
    batch = draw.randint(100_000, 300_000) // longest
    heads, size = draw.choice((2, 4, 6, 8)), draw.choice((64, 128))
    return Shape(batch, longest, draw.randint(0, longest), heads, size)


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def calls_for(shape: Shape, *, biased: bool) -> dict[str, Arguments]:
    """The arguments of each module."""
    offsets = torch.nn.functional.pad(shape.lengths().cumsum(0), (1, 0))

    def tokens(*names: str) -> Arguments:
        return {name: normal(int(offsets[-1]), shape.heads, shape.size) for name in names}

    inputs = tokens("q", "k", "v") | {
        "seq_offsets": offsets.cuda(),
        "max_seq_len": shape.longest,
        "alpha": 1 / shape.size,
        "num_targets": torch.full((shape.batch,), TARGETS, device="cuda"),
    }
    gradients = tokens("dout", "dq", "dk", "dv")
    if biased:
        pauses = torch.randint(LONGEST_PAUSE, (shape.batch, shape.longest + 1), device="cuda")
        inputs["timestamps"] = pauses.cumsum(1)
        for name, entries in ("ts_weights", BUCKETS + 1), ("pos_weights", 2 * shape.longest - 1):
            inputs[name], gradients[f"d_{name}"] = normal(entries), normal(entries)
    return {"hstu_attention": inputs | tokens("out"), "hstu_attention_backward": inputs | gradients}


def route(module: str, variant: str, arguments: Arguments, **params: int) -> Route:
    op = op_for(module, variant, **params)
    return lambda _: op(**arguments)


def compare(name: str, variant: str) -> None:
    biased, plain = (calls_for(SHAPES[name], biased=has_bias) for has_bias in (True, False))
    for module, arguments in biased.items():
        routes = {
            "default": route(module, variant, arguments),
            "no bias": route(module, variant, plain[module]),
        }
        routes["PRELOAD=0"] = route(module, variant, arguments, PRELOAD=0)
        for cap in CAPS[variant]:
            capped = route(module, variant, arguments, **SMALL_TILES[module], MAX_REGISTERS=cap)
            routes[f"small tiles, MAX_REGISTERS={cap}"] = capped
        times = microseconds(routes, 2)
        for case, time in times.items():
            print(f"{name} {module}, {case}: {time / 1000:.3f}, {time / times['default']:.2f}x")


def time_drawn(seed: int, variant: str) -> None:
    draw = random.Random(seed)
    costs: dict[str, list[float]] = {module: [] for module in SMALL_TILES}
    for shape in (drawn_shape(draw) for _ in range(DRAWN)):
        calls = {"bias": calls_for(shape, biased=True), "none": calls_for(shape, biased=False)}
        for module, ratios in costs.items():
            routes = {side: route(module, variant, it[module]) for side, it in calls.items()}
            biased, plain = microseconds(routes, 2).values()
            ratios.append(biased / plain)
            print(f"{shape} {module}: {biased / 1000:.3f}, {plain / 1000:.3f} with no bias")
    for module, ratios in costs.items():
        summarise(f"the bias's cost in {module}", ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", nargs="?", default="hopper", choices=CAPS)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}; milliseconds, and ratios to the default")
    if arguments.seed is not None:
        time_drawn(arguments.seed, arguments.variant)
        return
    for name in SHAPES:
        compare(name, arguments.variant)


if __name__ == "__main__":
    main()

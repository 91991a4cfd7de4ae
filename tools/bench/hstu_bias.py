"""Times what HSTU attention's bias costs, and what preloading and the register cap each gain.

Needs `pip install torch`. Its argument is the variant.
"""

import sys
from dataclasses import dataclass

import torch
from peers import Route, microseconds, op_for

HEADS, SIZE, TARGETS, BUCKETS, LONGEST_PAUSE = 4, 128, 20, 2048, 86400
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

    def lengths(self) -> torch.Tensor:
        steps = 37 * torch.arange(self.batch) % self.batch + 1
        return self.shortest + (self.longest - self.shortest) * steps // self.batch


SHAPES = {
    "short": Shape(512, 512, 460),
    "mid": Shape(128, 2048, 1843),
    "skewed": Shape(32, 8192, 0),
}


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def calls_for(shape: Shape, *, biased: bool) -> dict[str, Arguments]:
    """The arguments of each module."""
    offsets = torch.nn.functional.pad(shape.lengths().cumsum(0), (1, 0))

    def tokens(*names: str) -> Arguments:
        return {name: normal(int(offsets[-1]), HEADS, SIZE) for name in names}

    inputs = tokens("q", "k", "v") | {
        "seq_offsets": offsets.cuda(),
        "max_seq_len": shape.longest,
        "alpha": 1 / SIZE,
        "num_targets": torch.full((shape.batch,), TARGETS, device="cuda"),
    }
    gradients = tokens("dout", "dq", "dk", "dv")
    if biased:
        pauses = torch.randint(LONGEST_PAUSE, (shape.batch, shape.longest + 1), device="cuda")
        inputs["timestamps"] = pauses.cumsum(1)
        for name, entries in ("ts_weights", BUCKETS + 1), ("pos_weights", 2 * shape.longest - 1):
            inputs[name], gradients[f"d_{name}"] = normal(entries), normal(entries)
    return {"hstu_attention": inputs | tokens("out"), "hstu_attention_backward": inputs | gradients}


def compare(name: str, variant: str) -> None:
    biased, plain = (calls_for(SHAPES[name], biased=has_bias) for has_bias in (True, False))

    def route(module: str, arguments: Arguments, **params: int) -> Route:
        op = op_for(module, variant, **params)
        return lambda _: op(**arguments)

    for module, arguments in biased.items():
        routes = {"default": route(module, arguments), "no bias": route(module, plain[module])}
        routes["PRELOAD=0"] = route(module, arguments, PRELOAD=0)
        for cap in CAPS[variant]:
            capped = route(module, arguments, **SMALL_TILES[module], MAX_REGISTERS=cap)
            routes[f"small tiles, MAX_REGISTERS={cap}"] = capped
        times = microseconds(routes, 2)
        for case, time in times.items():
            print(f"{name} {module}, {case}: {time / 1000:.3f}, {time / times['default']:.2f}x")


def main() -> None:
    print(f"{torch.cuda.get_device_name()}; milliseconds, and against the default")
    for name in SHAPES:
        compare(name, sys.argv[1] if len(sys.argv) > 1 else "hopper")


if __name__ == "__main__":
    main()

"""Times `sample` where it has more to do than usual, as multiples of the usual case.

With masks and penalties it is also set against one read of its inputs, at the speed of
`sample_greedy`, which does little else. With --seed, the batches and the filters are drawn. Needs
`pip install torch`.
"""

import argparse
import random
from collections import defaultdict

import torch
from peers import Route, copies_for, drawn_batches, microseconds, op_for, summarise

DRAWN = 16
USUAL = {"top_k": 50, "top_p": 0.9, "temperature": 0.8}
PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1}


def routes_for(rows: int, width: int, large_k: int, small_p: float) -> dict[str, Route]:
    copies = copies_for(4 * rows * width)
    logits = torch.randn(copies, rows, width, device="cuda") * 3
    counts = torch.randint(2, logits.shape, dtype=torch.int32, device="cuda")
    bitmask = counts.new_empty(copies, rows, -(-width // 32)).random_(-(2**31), 2**31)
    as_many_bytes = torch.randn(
        copies, rows, (2 * width + bitmask.shape[2]) // 8 * 8, device="cuda"
    )
    tokens = counts.new_empty(rows)
    sample, greedy = op_for("sample"), op_for("sample_greedy")

    def route(tensors: dict[str, torch.Tensor], **scalars: object) -> Route:
        scalars = USUAL | {"tokens": tokens, "seed": 1, "offset": 0} | scalars
        return lambda i: sample(logits[i], **{k: it[i] for k, it in tensors.items()}, **scalars)

    return {
        "usual": route({}),
        "masks and penalties": route({"bitmask": bitmask, "counts": counts}, **PENALTIES),
        "a fifth of that k": route({}, top_k=large_k // 5),
        "a large k": route({}, top_k=large_k),
        "a small p on a flat row": route({}, top_k=0, top_p=small_p, temperature=3.0),
        "read": lambda i: greedy(as_many_bytes[i], tokens=tokens),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int)
    seed = parser.parse_args().seed
    cases = [(rows, 128256, 5000, 0.1) for rows in (1, 16, 64, 256)]
    if seed is not None:
        draw = random.Random(seed + 1)
        cases = [
            (*batch, draw.randint(4000, 6000), round(draw.uniform(0.05, 0.15), 3))
            for batch in drawn_batches(seed, DRAWN)
        ]
    print(f"{torch.cuda.get_device_name()}; microseconds")
    ratios: dict[str, list[float]] = defaultdict(list)
    for case in cases:
        times = microseconds(routes_for(*case), copies_for(4 * case[0] * case[1]))
        print(f"{case}: " + "; ".join(f"{name} {us:.1f}" for name, us in times.items()), flush=True)
        ratios["masks and penalties, in reads"].append(
            times["masks and penalties"] / times.pop("read")
        )
        usual = times.pop("usual")
        for name, us in times.items():
            ratios[name].append(us / usual)
    for name, each in ratios.items():
        summarise(name, each)


if __name__ == "__main__":
    main()

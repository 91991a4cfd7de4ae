"""Times Kiln's `sample` and each of FlashInfer's routes from logits, on one GPU in one run.

Needs `pip install torch flashinfer-python`. Kiln's side is `kiln bench`, and FlashInfer's is
timed by the same method: the median replay of a CUDA graph that rotates through input sets.
"""

import argparse
import json
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

import flashinfer
import torch

VOCABULARY = 128256
TEMPERATURE = 0.8
TOP_K = 50
TOP_P = 0.9
DEVIATION = 3
ROTATION_BYTES = 200_000_000
REPLAYS = 21
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# A route's logits are already divided by the temperature, so that costs the peer nothing.
Route = Callable[[torch.Tensor], object]


def softmaxes() -> dict[str, Callable[[torch.Tensor], torch.Tensor]]:
    return {
        "softmax": lambda x: flashinfer.sampling.softmax(x.float()),
        "torch softmax": lambda x: torch.softmax(x, -1, dtype=torch.float32),
    }


def routes(top_k: int) -> dict[str, Route]:
    """Every route that runs on Hopper, with a host seed so that none pays for a generator."""
    sampling = flashinfer.sampling
    fast = {"deterministic": False, "seed": 1, "offset": 0}
    from_probs: dict[str, Route]
    found: dict[str, Route] = {}
    if top_k:
        found["top-k/top-p from logits"] = lambda x: sampling.top_k_top_p_sampling_from_logits(
            x, top_k, TOP_P, **fast
        )
        from_probs = {
            "joint": lambda q: sampling.top_k_top_p_sampling_from_probs(
                q, top_k, TOP_P, filter_apply_order="joint", **fast
            ),
            "fused radix": lambda q: flashinfer.cake_top_k_top_p_sampling_from_probs(
                q, top_k, TOP_P, philox_seed=1, philox_offset=0
            ),
        }
    else:
        from_probs = {"top-p": lambda q: sampling.top_p_sampling_from_probs(q, TOP_P, **fast)}

    def chain(first: Callable[[torch.Tensor], torch.Tensor], second: Route) -> Route:
        return lambda x: second(first(x))

    for first_name, first in softmaxes().items():
        for second_name, second in from_probs.items():
            found[f"{first_name}, {second_name}"] = chain(first, second)
    return found


def microseconds(route: Route, inputs: list[torch.Tensor]) -> float:
    launches = len(inputs) * -(-32 // len(inputs))
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        route(inputs[0])
    with torch.cuda.graph(graph, stream=stream):
        for i in range(launches):
            route(inputs[i % len(inputs)])
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    for _ in range(REPLAYS):
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1000 / launches)
    return statistics.median(times)


def time_routes(dtype: torch.dtype, batch: int, top_k: int) -> dict[str, float]:
    copies = max(4, ROTATION_BYTES // (batch * VOCABULARY * dtype.itemsize) + 1)
    logits = torch.randn(copies, batch, VOCABULARY, device="cuda") * (DEVIATION / TEMPERATURE)
    inputs = list(logits.to(dtype))
    return {name: microseconds(route, inputs) for name, route in routes(top_k).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kiln", type=Path, default=Path(__file__).parents[2] / "build/bin/kiln")
    kiln = parser.parse_args().kiln
    settings = {"V": VOCABULARY, "temperature": TEMPERATURE, "top_p": TOP_P}
    command = [kiln, "bench", "sample", "--json", *(f"--set={k}={v}" for k, v in settings.items())]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    print(f"{report['model']}, FlashInfer {flashinfer.__version__}; microseconds")
    for result in report["results"]:
        case = result["case"]
        times = time_routes(DTYPES[case["T"]], int(case["B"]), int(case["top_k"]))
        print(
            f"{case['T']:4} B={case['B']:3} top_k={case['top_k']:2}  Kiln {result['us']:5.1f}"
            f"  floor {result['floor_us']:5.1f} ({result['over_floor']:.2f}x)"
            f"  speed-up {min(times.values()) / result['us']:.2f}x"
        )
        print("    " + "; ".join(f"{name} {us:.1f}" for name, us in times.items()), flush=True)


if __name__ == "__main__":
    main()

"""The host's time for a warm call from Python, against CuPy and Triton; and the import's.

It needs a GPU, and `pip install . torch cupy`. Each launches y = a * x + 1 on the same tensors.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import cupy
import numpy as np
import torch
import triton
import triton.language as tl

import kiln

COUNT, THREADS = 1024, 256
BURST, ROUNDS = 200, 101
RAW_KERNEL = """
extern "C" __global__ void affine(const float* x, float* y, float a, long long n) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + 1.0f;
}
"""


@triton.jit  # type: ignore[misc]
def affine(x: tl.tensor, y: tl.tensor, a: tl.tensor, n: tl.tensor, block: tl.constexpr) -> None:
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(y + i, a * tl.load(x + i, mask=i < n) + 1, mask=i < n)


def microseconds(routes: dict[str, Callable[[], object]]) -> dict[str, float]:
    """In turns. A burst is too short to fill the queue, so the GPU's time does not count."""
    times: dict[str, list[float]] = {name: [] for name in routes}
    for _ in range(ROUNDS):
        for name, route in routes.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(BURST):
                route()
            times[name].append((time.perf_counter() - start) / BURST * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def import_milliseconds() -> float:
    program = "import time; t = time.perf_counter(); import kiln; print(time.perf_counter() - t)"
    runs = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(11))
    return 1e3 * statistics.median(map(float, runs))


def main() -> None:
    x, y = torch.randn(COUNT, device="cuda"), torch.empty(COUNT, device="cuda")
    cupy_x, cupy_y, a, n = cupy.from_dlpack(x), cupy.from_dlpack(y), np.float32(3), np.int64(COUNT)
    raw, grid = cupy.RawKernel(RAW_KERNEL, "affine"), (COUNT // THREADS,)
    logits, tokens = torch.randn(1, 1024, device="cuda"), x.new_empty(1, dtype=torch.int32)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_output([sys.executable, "-m", "kiln", "new", "affine", "-o", folder])
        ours, sample = kiln.Runtime(module_path=folder).op("affine"), kiln.sample
        routes: dict[str, Callable[[], object]] = {
            "kiln": lambda: ours(x, y=y, a=3.0),
            "cupy": lambda: raw(grid, (THREADS,), (cupy_x, cupy_y, a, n)),
            "triton": lambda: affine[grid](x, y, 3.0, COUNT, THREADS),
            "kiln on CuPy's arrays": lambda: ours(cupy_x, y=cupy_y, a=3.0),
        }
        for route in routes.values():
            y.zero_()
            route()
            torch.testing.assert_close(y, 3 * x + 1)
        routes["kiln, allocating y"] = lambda: ours(x, a=3.0)
        routes["kiln.sample"] = lambda: sample(logits, tokens=tokens, top_k=50, seed=1)
        times = microseconds(routes)
    print(torch.cuda.get_device_name())
    for name, each in times.items():
        shares = (f"{each / times[peer]:.2f} of {peer}'s" for peer in ("cupy", "triton"))
        print(f"{name:24}{each:6.2f} us", *shares, sep=", ")
    print(f"import kiln: {import_milliseconds():.1f} ms")


if __name__ == "__main__":
    main()

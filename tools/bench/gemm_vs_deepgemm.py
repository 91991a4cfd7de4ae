"""Times `gemm` with block scales against DeepGEMM. Needs `pip install torch sgl-deep-gemm`."""

import argparse
import random
import statistics

import deep_gemm
import torch
from peers import Op, copies_for, microseconds, op_for, report

# DeepSeek-V3's.
WEIGHTS = ["256x7168", "512x7168", "2112x7168", "3072x1536", "4096x512", "7168x2048"]
WEIGHTS += ["24576x1536", "7168x16384", "4608x7168"]


def operand(copies: int, rows: int, k: int, rows_a_scale: int) -> tuple[torch.Tensor, torch.Tensor]:
    values = torch.randn(copies, rows, k, device="cuda").to(torch.float8_e4m3fn)
    return values, torch.rand(copies, -(-rows // rows_a_scale), k // 128, device="cuda") + 0.5


def compare(gemm: Op, m: int, n: int, k: int) -> dict[str, float]:
    copies = copies_for((m + n) * k)
    (a, a_scales), (w, w_scales) = operand(copies, m, k, 1), operand(copies, n, k, 128)
    ours, theirs = torch.empty(2, copies, m, n, device="cuda", dtype=torch.bfloat16)
    as_they_need = [deep_gemm.get_mn_major_tma_aligned_tensor(each) for each in a_scales]
    routes = {
        "Kiln": lambda i: gemm(
            a=a[i], w=w[i], y=ours[i], a_block_scales=a_scales[i], w_block_scales=w_scales[i]
        ),
        "DeepGEMM": lambda i: deep_gemm.fp8_gemm_nt(
            (a[i], as_they_need[i]), (w[i], w_scales[i]), theirs[i]
        ),
    }
    times = microseconds(routes, copies)
    torch.testing.assert_close(ours[0], theirs[0], rtol=0.02, atol=0.01 * k**0.5)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, help="M is drawn on a logarithmic scale from 1 to 8192")
    parser.add_argument(
        "--count", type=int, default=24, help="DeepGEMM takes seconds to compile for each"
    )
    given = parser.parse_args()
    random.seed(given.seed)
    shapes = [
        f"{round(2 ** random.uniform(0, 13))}x{random.choice(WEIGHTS)}" for _ in range(given.count)
    ]
    deep_gemm.set_pdl(True)  # its launches may then overlap, as Kiln's do
    gemm = op_for("gemm")
    ratios = [report(shape, compare(gemm, *map(int, shape.split("x")))) for shape in shapes]
    mean = statistics.geometric_mean(ratios)
    print(f"{torch.cuda.get_device_name()}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()

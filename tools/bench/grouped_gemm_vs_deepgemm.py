"""Times `grouped_gemm` with block scales against DeepGEMM's contiguous and masked products.

Needs `pip install torch sgl-deep-gemm`. Both get the same rows, padded as DeepGEMM needs them, and
each gets the scales in its own layout.
"""

import functools
import itertools
import random
from collections.abc import Iterator

import experts
import torch
from experts import Case, Entrant, Figures, block_scales, normal_fp8
from peers import copies_for, log_uniform, op_for
from torch import Tensor

# N and K of the two products of DeepSeek-V3 and of Qwen3-235B.
WEIGHTS = [(4096, 7168), (7168, 2048), (3072, 4096), (4096, 1536)]
# DeepGEMM's groups start at multiples of this on Hopper.
TILE_ROWS = 128


def integers(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=experts.DEVICE)


class Problem:
    def __init__(self, masked: bool, counts: list[int], n: int, k: int) -> None:
        self.masked, self.counts, groups = masked, integers(counts), len(counts)
        self.expected_rows = max(round(sum(counts) / groups), 1)
        room = [-(-(max(counts) if masked else each) // TILE_ROWS) * TILE_ROWS for each in counts]
        starts = [0, *itertools.accumulate(room)]
        self.offsets, m = integers(starts), starts[-1]
        self.owners = integers([-1] * m)
        for group, count in enumerate(counts):
            self.owners[starts[group] : starts[group] + count] = group
        self.copies = copies = copies_for((sum(counts) + sum(map(bool, counts)) * n) * k)
        self.a, self.a_scales = normal_fp8(copies, m, k), block_scales(copies, m, k // 128)
        self.w = normal_fp8(copies * groups, n, k).view(copies, groups, n, k)
        self.w_scales = block_scales(copies, groups, n // 128, k // 128)

    def outputs(self) -> Tensor:
        shape = *self.a.shape[:2], self.w.shape[2]
        return torch.empty(shape, dtype=torch.bfloat16, device=experts.DEVICE)

    def reference(self) -> tuple[Tensor, Tensor]:
        """Some of the live rows, and their products in f32."""
        live = (self.owners >= 0).nonzero().flatten()
        rows = live[experts.some_of(len(live))]
        a = self.a[0].view(torch.uint8)[rows].view(self.a.dtype).float()
        a *= self.a_scales[0, rows].repeat_interleave(128, 1)
        y, owners = a.new_empty(len(rows), self.w.shape[2]), self.owners[rows]
        for group in owners.unique().tolist():
            w = self.w[0, group].float() * self.w_scales[0, group].kron(a.new_ones(128, 128))
            y[owners == group] = a[owners == group] @ w.T
        return rows, y

    def kiln(self) -> Entrant:
        op, y = op_for("grouped_gemm"), self.outputs()

        def route(i: int) -> Tensor:
            op(
                a=self.a[i],
                w=self.w[i],
                y=y[i],
                offsets=None if self.masked else self.offsets,
                counts=self.counts,
                a_block_scales=self.a_scales[i],
                w_block_scales=self.w_scales[i],
                expected_rows=self.expected_rows,
            )
            return y[i]

        return route, route(0)

    def deep_gemm(self) -> Entrant:
        import deep_gemm

        deep_gemm.set_pdl(True)  # Its launches may then overlap, as Kiln's do.
        result = self.outputs()
        a, scales, y = (
            each.unflatten(1, (len(self.counts), -1)) if self.masked else each
            for each in (self.a, self.a_scales, result)
        )
        scales = scales.mT.contiguous().mT  # Otherwise each call would transpose them first.

        def route(i: int) -> Tensor:
            operands = (a[i], scales[i]), (self.w[i], self.w_scales[i]), y[i]
            if self.masked:
                deep_gemm.fp8_m_grouped_gemm_nt_masked(*operands, self.counts, self.expected_rows)
            else:
                deep_gemm.m_grouped_fp8_gemm_nt_contiguous(*operands, self.owners)
            return result[i]

        return route, route(0)


def compare(kind: str, counts: list[int], n: int, k: int) -> Figures:
    problem = Problem(kind == "masked", counts, n, k)
    entrants = {"Kiln": problem.kiln, "DeepGEMM": problem.deep_gemm}
    routes = experts.checked(entrants, *problem.reference(), tolerance=0.01)
    sizes = f"{len(counts)} groups of {min(counts)} to {max(counts)}, M={sum(counts)} N={n} K={k}"
    _, speed_up = experts.timed(f"{kind}, {sizes}", routes, problem.copies)
    if speed_up is not None:
        yield kind, speed_up


def drawn_counts(groups: int, mean: int) -> list[int]:
    """Half are within 30% of the mean, as in DeepGEMM's own benchmark, and half are skewed."""
    skewed = random.random() < 0.5
    shares = [random.expovariate(1) if skewed else random.uniform(0.7, 1.3) for _ in range(groups)]
    return [round(mean * groups * each / sum(shares)) for each in shares]


def cases(count: int) -> Iterator[Case]:
    for kind, published, least, most in ("contiguous", 8192, 64, 8192), ("masked", 256, 2, 512):
        for shape in WEIGHTS[:2]:
            yield functools.partial(compare, kind, [published] * 4, *shape)
        for _ in range(count):
            groups = random.choice([4, 8, 16, 32])
            counts = drawn_counts(groups, log_uniform(least, min(most, 32768 // groups)))
            yield functools.partial(compare, kind, counts, *random.choice(WEIGHTS))


if __name__ == "__main__":
    experts.run(cases, __doc__, count=10)

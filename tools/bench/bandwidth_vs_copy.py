"""Sets the bandwidth of greedy sampling and of `rmsnorm` against a copy's. Needs PyTorch."""

import torch
from peers import Op, Route, copies_for, microseconds, op_for

COPIED_BYTES = 1 << 30


def against_copy(case: str, route: Route, copies: int, bytes_moved: int) -> None:
    """Bytes read and written both count, on both sides."""
    source, target = torch.randn(2, COPIED_BYTES // 4, device="cuda")
    # In a graph the driver's copy is slower than a kernel's.
    ways = {
        "driver": lambda _: target.copy_(source),
        "kernel": lambda _: torch.neg(source, out=target),
    }
    copy_rate = 2 * COPIED_BYTES / min(microseconds(ways, 2).values())
    us = microseconds({case: route}, copies)[case]
    rate = bytes_moved / us
    print(
        f"{case}: {us:.1f} us, {rate / 1e6:.2f} TB/s,"
        f" {rate / copy_rate:.0%} of the copy's {copy_rate / 1e6:.2f}",
        flush=True,
    )


def random_copies(rows: int, width: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.randn(
        copies_for(rows * width * dtype.itemsize), rows, width, device="cuda", dtype=dtype
    )


def greedy(op: Op, batch: int, dtype: torch.dtype) -> None:
    logits = random_copies(batch, 128256, dtype)
    tokens = torch.empty(batch, dtype=torch.int32, device="cuda")
    case = f"greedy {dtype} B={batch}"
    against_copy(case, lambda i: op(logits=logits[i], tokens=tokens), len(logits), logits[0].nbytes)


def rmsnorm(op: Op, width: int, output: torch.dtype, adds: bool) -> None:
    x, residual = (random_copies(16384, width, torch.bfloat16) for _ in range(2))
    weight = torch.randn(width, device="cuda", dtype=x.dtype)
    y = torch.empty_like(x, dtype=output)

    def route(i: int) -> None:
        more = {"residual": residual[i]} if adds else {}
        op(x=x[i], weight=weight, y=y[i], fit_scales=output.itemsize == 1, **more)

    case = f"rmsnorm N={width} to {output}, residual {adds}"
    against_copy(case, route, len(x), (3 if adds else 1) * x[0].nbytes + y[0].nbytes)


def main() -> None:
    print(torch.cuda.get_device_name())
    for dtype in (torch.float32, torch.bfloat16):
        for batch in (256, 1024):
            greedy(op_for("sample_greedy"), batch, dtype)
    for width in (4096, 7168):
        for output in (torch.bfloat16, torch.float8_e4m3fn):
            for adds in (False, True):
                rmsnorm(op_for("rmsnorm"), width, output, adds)


if __name__ == "__main__":
    main()

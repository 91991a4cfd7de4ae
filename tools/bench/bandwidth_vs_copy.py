"""Sets the bandwidth of the operators that memory limits against a copy's. Needs PyTorch."""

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


def layernorm(op: Op, rows: int, width: int) -> None:
    x = random_copies(rows, width, torch.bfloat16)
    weight, bias = torch.randn(2, width, device="cuda", dtype=x.dtype)
    y = torch.empty_like(x)
    case = f"layernorm {rows} x {width}"
    against_copy(
        case, lambda i: op(x=x[i], weight=weight, y=y[i], bias=bias), len(x), 2 * x[0].nbytes
    )


def quantize(op: Op, rows: int, width: int, group: str) -> None:
    x = random_copies(rows, width, torch.bfloat16)
    q = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    down = -(-rows // 128) if group == "tile" else rows
    scales = torch.empty(down, 1 if group == "row" else width // 128, device="cuda")
    case = f"quantize {rows} x {width} by {group}"
    moved = x[0].nbytes + q[0].nbytes
    against_copy(case, lambda i: op(x=x[i], q=q[i], scales=scales, group=group), len(x), moved)


def gated_activation(op: Op, rows: int, width: int, gate: str) -> None:
    x = random_copies(rows, 2 * width, torch.bfloat16)
    y = torch.empty(len(x), rows, width, device="cuda", dtype=x.dtype)
    case = f"gated_activation {rows} x {width}, {gate}"
    against_copy(case, lambda i: op(x=x[i], y=y[i], gate=gate), len(x), 3 * y[0].nbytes)


def main() -> None:
    print(torch.cuda.get_device_name())
    for dtype in (torch.float32, torch.bfloat16):
        for batch in (256, 1024):
            greedy(op_for("sample_greedy"), batch, dtype)
    for width in (4096, 7168):
        for output in (torch.bfloat16, torch.float8_e4m3fn):
            for adds in (False, True):
                rmsnorm(op_for("rmsnorm"), width, output, adds)
    for rows, width in ((30011, 1536), (15013, 5120), (6007, 18944)):
        layernorm(op_for("layernorm"), rows, width)
        for group in ("row", "block", "tile"):
            quantize(op_for("quantize"), rows, width, group)
        for gate in ("halves", "interleaved"):
            gated_activation(op_for("gated_activation"), rows, width, gate)


if __name__ == "__main__":
    main()

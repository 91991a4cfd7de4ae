"""Times `kiln precompile` and `kiln bundle check` as a tuned table grows. It needs no GPU."""

import argparse
import json
import os
import resource
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = 'extern "C" __global__ void fill(float* y) { y[0] = ROWS_A_KERNEL + KERNEL; }'


def write_module(folder: Path, rows_a_kernel: int) -> None:
    variant = {"name": "only", "source": "fill.cu", "entry": "fill", "pass": ["y"]}
    config = {
        "schema": 1,
        "name": "fill",
        "args": [{"name": "y", "out": "f32[N]"}],
        "let": {"ROWS_A_KERNEL": rows_a_kernel, "KERNEL": "N / ROWS_A_KERNEL"},
        "specialize": ["KERNEL"],
        "variants": [variant | {"launch": {"grid": [1], "block": [1]}}],
    }
    (folder / "fill.json").write_text(json.dumps(config))
    (folder / "fill.cu").write_text(SOURCE)


def cpu_seconds(command: list[str], folder: str, variables: dict[str, str], expected: str) -> float:
    """Of the command and its children. It must print `expected`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    outcome = subprocess.run(
        command, cwd=folder, env=os.environ | variables, check=False, capture_output=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if expected not in outcome.stdout:
        raise SystemExit(f"{command} failed: {outcome.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(kiln: str, rows: int, rows_a_kernel: int) -> tuple[float, float]:
    """One kernel is compiled, by a shard of its own; all the others are still worked out."""
    with tempfile.TemporaryDirectory() as folder:
        write_module(Path(folder), rows_a_kernel)
        lines = "".join(f"fill,cpu,{n},only,\n" for n in range(rows))
        Path(folder, "t.csv").write_text("module,target,N,variant,params\n" + lines)
        variables = {"KILN_MODULE_PATH": folder, "KILN_CACHE_DIR": f"{folder}/cache"}
        building = [kiln, "precompile", "fill", "--arch=cpu", f"--shard=0/{rows}", "-o", "k.kilnb"]
        checking = [kiln, "bundle", "check", "k.kilnb", "--arch=cpu"]
        kernels = -(-rows // rows_a_kernel)
        return (
            cpu_seconds(building, folder, variables | {"KILN_TUNED": "t.csv"}, "Wrote k.kilnb"),
            cpu_seconds(checking, folder, variables, f"has 1 of the {kernels} kernels"),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[31_250, 62_500, 125_000, 250_000])
    parser.add_argument("--kiln", type=Path, default=ROOT / "build/bin/kiln")
    parser.add_argument("--rows-a-kernel", type=int, default=100)
    arguments = parser.parse_args()
    print("rows,precompile_s,check_s,precompile_us_a_row,check_us_a_row")
    for rows in arguments.rows:
        build, check = measure(str(arguments.kiln.resolve()), rows, arguments.rows_a_kernel)
        print(
            f"{rows},{build:.2f},{check:.2f},{1e6 * build / rows:.1f},{1e6 * check / rows:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

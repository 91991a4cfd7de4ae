"""Sets the tuner's usual search against an exhaustive one, on examples/matmul and empty caches."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def tune(kiln: Path, shape: str, *options: str) -> tuple[dict[str, Any], float]:
    """Returns the result, and the seconds that the whole command took."""
    settings = [f"--set={name}={size}" for name, size in zip("MNK", shape.split("x"), strict=True)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "KILN_CACHE_DIR": cache,
            "KILN_MODULE_PATH": str(ROOT / "examples/matmul"),
        }
        start = time.perf_counter()
        command = [str(kiln), "tune", "matmul", "--json", *settings, *options]
        printed = subprocess.run(
            command, env=environment, check=True, stdout=subprocess.PIPE
        ).stdout
        return json.loads(printed)["results"][0], time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shapes", nargs="*", default=["256x3072x768", "1200x1000x900"], help="as MxNxK"
    )
    parser.add_argument("--kiln", type=Path, default=ROOT / "build/bin/kiln")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for shape in arguments.shapes:
        best, whole_seconds = tune(arguments.kiln, shape, "--budget=all")
        print(f"{shape}: all {best['candidates']} in {whole_seconds:.1f} s; {best['us']:.2f} us")
        # Winners are compared by their times in that one run.
        times = {
            json.dumps([trial["variant"], trial["params"]]): trial.get("us")
            for trial in best["trials"]
        }
        for seed in range(arguments.seeds):
            found, seconds = tune(arguments.kiln, shape, f"--seed={seed}")
            ratio = times[json.dumps([found["variant"], found["params"]])] / best["us"]
            print(
                f"  seed {seed}: {found['tried']} in {seconds:.1f} s,"
                f" {seconds / whole_seconds:.2f} of the time;"
                f" {ratio:.3f} of the best, and {found['us']:.2f} us in its own run",
                flush=True,
            )


if __name__ == "__main__":
    main()

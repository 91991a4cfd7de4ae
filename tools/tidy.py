"""Runs clang-tidy on all host code, and on every variant of every kernel.

usage: tidy.py [PATTERN]    only the jobs whose names match
"""

import bisect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

BUILD = Path("build")
SCRATCH = BUILD / "lint"
TIDY = ["clang-tidy-22", "--quiet"]
EXAMPLES = sorted({str(config.parent) for config in Path("examples").glob("*/*.json")})
# The CPU's model hides what is written in PTX or AMD's builtins, so these are also read for a GPU.
ON_GPUS = [
    ("gemm", "persistent", "sm_90a"),
    ("hstu_attention", "mma", "sm_90a"),
    ("gemm", "mfma", "gfx950"),
    ("row_sum", "portable", "gfx942"),
]
# Only such settings select these variants.
SELECTING = {
    ("quantize", "whole"): "group=whole",
    ("disco_mix", "hopper_f32"): "T=f32",
    ("disco_weight_gradient", "hopper_f32"): "T=f32",
    ("gemm_w4", "reordered"): "order=true",
    ("moe_experts", "fp8_rows"): "W=f8_e4m3 gate_up_scale=true down_scale=true",
    ("moe_experts", "fp8_blocks"): "W=f8_e4m3 gate_up_block_scales=true down_block_scales=true",
}


@dataclass
class Job:
    source: Path
    options: list[str]
    flags: list[str]
    # For a source that joins several files: each of those, by the line that it begins on.
    parts: dict[int, str] = field(default_factory=dict)

    def run(self) -> str:
        command = [*TIDY, *self.options, str(self.source), "--", *self.flags]
        started = time.monotonic()
        done = subprocess.run(command, capture_output=True, text=True)
        print(f"{time.monotonic() - started:5.1f} s  {self.source.name}", flush=True)
        if done.returncode == 0:
            return ""
        report = re.sub(rf"\S*{re.escape(str(self.source))}:(\d+)", self.place, done.stdout)
        return f"{self.source}:\n{report or done.stderr}"

    def place(self, match: re.Match[str]) -> str:
        if not self.parts:
            return match[0]
        line, starts = int(match[1]), list(self.parts)
        start = starts[bisect.bisect_right(starts, line) - 1]
        return f"{self.parts[start]}:{line - start + 1}"


def joined(name: str, files: list[str], flags: list[str]) -> Job:
    """Some checks skip all but the main file, so a folder's files are pasted into one."""
    lines: list[str] = []
    parts = {}
    for file in files:
        parts[len(lines) + 1] = file
        included = {line for line in lines if line.startswith("#include")}
        lines += ["" if line in included else line for line in Path(file).read_text().splitlines()]
    source = SCRATCH / name
    source.write_text("\n".join(lines) + "\n")
    options = ["--config-file=tests/.clang-tidy"] if files[0].startswith("tests/") else []
    return Job(source, options, flags, parts)


def package_folder(name: str) -> Path:
    spec = find_spec(name)
    assert spec is not None and spec.origin is not None, f"{name} is not installed"
    return Path(spec.origin).parent


def precompiled(name: str, *more: str) -> list[str]:
    """Flags that spare a job the parsing of the usual headers, in which nothing is checked."""
    flags = ["-std=c++20", "-O1", "-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden"]
    output = SCRATCH / f"{name}.pch"
    command = ["clang++-22", *flags, "-DFMT_HEADER_ONLY=1", "-fpch-instantiate-templates", *more]
    subprocess.run([*command, "-xc++-header", "cmake/precompiled.hpp", "-o", output], check=True)
    return [*flags, "-include-pch", str(output)]


def host_jobs() -> Iterator[Job]:
    covered = set()
    usual = precompiled("usual")
    for_tests = precompiled("tests", "-DGTEST_HAS_PTHREAD=1", "--include=gmock/gmock.h")
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(os.path.relpath(entry["file"]))
        words = shlex.split(entry["command"])
        flags = [*words[1 : words.index("-o")], "-Wno-unknown-warning-option"]
        if "-DFMT_HEADER_ONLY=1" in flags and source.suffix == ".cpp":
            flags += for_tests if "-DGTEST_HAS_PTHREAD=1" in flags else usual
        if source.parent == BUILD / "units":
            files = re.findall(r'"(.*)"', source.read_text())
            covered.update(files)
            yield joined(source.name, files, flags)
        elif not source.is_relative_to(BUILD):
            covered.add(str(source))
            yield Job(source, [], flags)
    flags = ["-std=c++20", "-I.", "-Iruntime/include", f"-isystem{sysconfig.get_path('include')}"]
    for package in "nanobind", "tvm_ffi", "jaxlib":
        flags.append(f"-isystem{package_folder(package) / 'include'}")
    files = sorted(map(str, Path("runtime/python").glob("*.cpp")))
    yield joined("runtime-python.cpp", files, flags)
    tops = ("cache", "examples", "runtime", "tests", "tools")
    sources = {str(path) for top in tops for path in Path(top).rglob("*.cpp")}
    if unbuilt := sources - covered - set(files):
        sys.exit(f"nothing builds these, so they cannot be linted: {sorted(unbuilt)}")


def kiln(*words: str) -> subprocess.CompletedProcess[str]:
    variables = os.environ | {"KILN_MODULE_PATH": ":".join(EXAMPLES)}
    return subprocess.run(
        [BUILD / "bin/kiln", *words], capture_output=True, text=True, env=variables
    )


def hook_flags(module: str, scratch: Path) -> list[str]:
    """For a hook that a header includes, since only the main source is rendered."""
    for config in [
        *Path("configs/modules").glob(f"{module}.json"),
        *Path("examples").glob(f"*/{module}.json"),
    ]:
        folder = config.parent if config.is_relative_to("examples") else Path("kernels")
        hooks = "".join(re.findall(r'"hooks": {(.*?)}', config.read_text()))
        for name, header in re.findall(r'"(\w+)": "(.*?)"', hooks):
            (scratch / "kiln/hooks").mkdir(parents=True, exist_ok=True)
            if not (link := scratch / "kiln/hooks" / name).exists():
                link.symlink_to((folder / header).resolve())
        for base in re.findall(r'^  "extends": "(\w+)"', config.read_text(), re.MULTILINE):
            hook_flags(base, scratch)
    return [f"-I{scratch}"]


def kernel_job(module: str, variant: str, target: str) -> Job | None:
    """Lints the source as it is compiled."""
    settings = [f"--set={each}" for each in SELECTING.get((module, variant), "").split()]
    rendered = kiln("render", module, "--variant", variant, "--arch", target, *settings)
    if rendered.returncode != 0:
        return None
    source = SCRATCH / f"{module}-{variant}-{target}.cpp"
    source.write_text(rendered.stdout)
    main = re.findall(r'^#line 1 "(.*)"', rendered.stdout, re.MULTILINE)[0]
    folders = [*sorted(Path("kernels").iterdir()), *map(Path, EXAMPLES)]
    holders = [folder for folder in folders if (folder / main).exists()]
    # Several families have a source of that name, and each opens with its own comment.
    (folder,) = (
        each for each in holders if (each / main).read_text().splitlines()[0] in rendered.stdout
    )
    flags = ["-std=c++20", f"-I{SCRATCH}", f"-I{folder}"]
    for hook in re.findall(r"<(kiln/hooks/\w+)/", rendered.stdout):
        link = source.with_suffix("") / hook
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder.resolve())
        flags.append(f"-I{source.with_suffix('')}")
    flags += hook_flags(module, SCRATCH / f"{source.stem}-hooks")
    options = ["--config-file=kernels/.clang-tidy"]
    if not target.startswith("cpu"):
        options.append("--checks=-bugprone-branch-clone")  # It takes all assembly to be the same.
    if target.startswith("sm_"):
        flags += ["-xcuda", "--cuda-device-only", f"--offload-arch={target}", "-nocudalib"]
    elif target.startswith("gfx"):
        flags += ["-xhip", "--offload-device-only", f"--offload-arch={target}"]
        flags += ["-nogpuinc", "-nogpulib", "-nostdinc"]
    else:
        flags.append("-nostdinc")
    return Job(source, options, flags)


def kernel_jobs() -> Iterator[Job]:
    (SCRATCH / "kiln").symlink_to(Path("kernels/lib").resolve())
    wanted = [(module, variant, [target]) for module, variant, target in ON_GPUS]
    for module in json.loads(kiln("ops", "--json").stdout):
        for variant in json.loads(kiln("ops", module["name"], "--json").stdout)["variants"]:
            if variant["source"].endswith(".cu"):
                wanted.append((module["name"], variant["name"], ["cpu:wave64", "cpu:sm_90a"]))
    for module, variant, targets in wanted:
        job = next(filter(None, (kernel_job(module, variant, each) for each in targets)), None)
        if job is None:
            sys.exit(f"{module}'s variant {variant} cannot be rendered for any of {targets}")
        yield job


if __name__ == "__main__":
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir()
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    jobs = [job for job in [*host_jobs(), *kernel_jobs()] if re.search(pattern, str(job.source))]
    jobs.sort(key=lambda job: job.source.stat().st_size, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        reports = list(filter(None, pool.map(Job.run, jobs)))
    sys.exit("\n".join(reports) if reports else 0)

"""Every fenced block in the README and the manual. tests/python runs those in Python."""

import json
import math
import os
import re
import shlex
import shutil
import struct
import unittest

from programs import BUILD, KILN, SOURCE, WithFolder, run

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
# tests/kernels runs these examples, so a page need only quote them rightly.
QUOTED = [
    file.read_text()
    for example in ("capped_logits", "center", "documents", "mlp", "tile_product")
    for file in (SOURCE / "examples" / example).iterdir()
]
SAMPLES = [
    (page.stem, language, text)
    for page in PAGES
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
    if not any(text in file for file in QUOTED)
]

# For what needs a GPU, a cluster or a registry, or would run this test again.
STAND_INS = {
    "tools/dev": f'{shlex.quote(str(SOURCE / "tools/dev"))} --help | grep -q "^  $1 "',
    "bin/compute-sanitizer": 'shift 2; "$@" --gtest_list_tests | grep -q "^  "',
    "bin/docker": '[ "$1" = push ] || [ -f "$3" ]',
    "bin/kubectl": """echo '{"spec": {}}'""",
    "bin/mpirun": 'shift 2; "$@"',
    "bin/sbatch": "echo 1",
    "bin/python3": "mkdir -p .venv/bin && touch .venv/bin/activate",
    "bin/pip": 'extra=${2#*[}; grep -q "^${extra%]} = " pyproject.toml',
}
# What a page takes to be there already.
SETUP = {
    "cluster": "printf 'M,N,K\\n8,64,64\\n' > s.csv\n"
    "KILN_MODULE_PATH=examples/row_sum JOB_COMPLETION_INDEX=0 kiln cluster shard --shards 1"
    " -- tune row_sum --set M=2 --set N=8 --set T=f32 -o t.csv\n",
    "tuning": "ln -s build/bin/sample_token my_engine\n"
    "printf 'module,target,T,B,V,variant,params\\nsample,gfx942,f32,1,4,portable,\\n'"
    " > mi300.csv\n",
}
ON_THE_CPU = {"cuda:0,cuda:1": "cpu,cpu"}


def samples(language, page=None):
    return [text for stem, kind, text in SAMPLES if kind == language and page in (None, stem)]


def is_kernel(text):
    return "__global__" in text


def zeros(tensors):
    """A safetensors file, from each tensor's type and shape."""
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * int(dtype[-2:]) // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(end)


def disco_input():
    """Zeros on a grid, and a psi of one entry."""
    tensors = {"psi_val": ("F64", [1]), "x": ("F32", [1, 1, 360, 720])}
    return zeros(tensors | {f"psi_{part}": ("I32", [1]) for part in ("ker", "row", "col")})


def write_model(folder):
    """A Llama of one layer, in which every size is 8."""
    sizes = dict.fromkeys(("hidden_size", "intermediate_size", "vocab_size"), 8)
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 2048}
    layer = "model.layers.0."
    norms = ["model.norm", f"{layer}input_layernorm", f"{layer}post_attention_layernorm"]
    matrices = ["model.embed_tokens", "lm_head", *(f"{layer}self_attn.{x}_proj" for x in "qkvo")]
    matrices += [f"{layer}mlp.{part}_proj" for part in ("gate", "up", "down")]
    tensors = {
        f"{name}.weight": ("BF16", [8] if name in norms else [8, 8]) for name in norms + matrices
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(sizes | {"model_type": "llama"}))
    (folder / "model.safetensors").write_bytes(zeros(tensors))


class Samples(WithFolder):
    def checkout(self, name):
        """A folder that looks like the repository's root, and the variables to work in it with."""
        root = self.folder / name
        for script, text in STAND_INS.items():
            (root / script).parent.mkdir(parents=True, exist_ok=True)
            (root / script).write_text(f"#!/bin/sh\n{text}\n")
            (root / script).chmod(0o755)
        for each in "examples", "tests", "Containerfile", "pyproject.toml":
            (root / each).symlink_to(SOURCE / each)
        (root / "build").symlink_to(BUILD)
        return root, os.environ | {
            "PATH": f"{root}/bin:{BUILD}/bin:{os.environ['PATH']}",
            "HOME": str(root),
            "KILN_CACHE_DIR": str(BUILD / "tests/kernel-cache/real"),
            "CUDA_VISIBLE_DEVICES": "",
            "HIP_VISIBLE_DEVICES": "",
        }

    def test_none_is_of_a_kind_that_nothing_checks(self):
        only_in = {
            "python": ("python", "transformers", "jax", "distributed"),
            "cmake": ("install",),
            "csv": ("formats",),
            "json": ("formats", "modules"),
        }
        for page, language, _ in SAMPLES:
            self.assertTrue(language in ("sh", "cpp") or page in only_in.get(language, ()), page)

    def test_cpp_compiles(self):
        includes, functions = ["#include <mpi.h>\n", "extern void* handle;\n"], []
        for text in samples("cpp"):
            if not is_kernel(text):
                includes += re.findall(r"^#include .*\n", text, re.M)
                body = re.sub(r"^#include .*\n", "", text, flags=re.M)
                functions.append(f"void sample_{len(functions)}() {{\n{body}}}\n")
        mpi = shlex.split(run("pkg-config", "--cflags", "ompi-c").stdout)
        flags = ["-std=c++20", "-fsyntax-only", "-DOMPI_SKIP_MPICXX", *mpi]
        flags += ["-I", SOURCE / "runtime/include", "-include", SOURCE / "tests/docs/context.hpp"]
        run("c++", *flags, "-xc++", "-", input="".join(includes + functions))

    def test_the_module_runs(self):
        root, variables = self.checkout("module")
        (config,), kernels = samples("json", "modules"), filter(is_kernel, samples("cpp"))
        (root / "row_sum.json").write_text(config)
        # The later kernels are only compiled, beside the first.
        (root / "row_sum.cu").write_text('#include "kiln/views.cuh"\n' + "".join(kernels))
        calling = [KILN, "bench", "row_sum", "--set", "M=2", "--set", "N=8"]
        run(*calling, env=variables | {"KILN_MODULE_PATH": str(root)})

    def test_cmake_builds_a_program(self):
        (text,), root = samples("cmake"), self.folder / "engine"
        run("cmake", "--install", BUILD, "--prefix", root / "prefix")
        shutil.copy(SOURCE / "examples/sample_token.cpp", root)
        (root / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\nproject(engine CXX)\n"
            f"add_executable(engine sample_token.cpp)\n{text}"
        )
        run("cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_PREFIX_PATH=prefix", cwd=root)
        run("cmake", "--build", "build", cwd=root)

    def test_the_formats_are_those_that_kiln_reads_and_writes(self):
        root, variables = self.checkout("formats-read")
        options = {"cwd": root, "env": variables | {"KILN_MODULE_PATH": "examples/row_sum"}}
        (trace, trial, record), (table,) = samples("json", "formats"), samples("csv")
        (root / "trace").write_text(trace)
        run(KILN, "precompile", "--trace", "trace", "--arch", "cpu", "-o", "k.kilnb", **options)
        (root / "table.csv").write_text(table)
        run(KILN, "tune", "merge", "table.csv", "-o", "merged.csv", **options)
        self.assertEqual((root / "merged.csv").read_text(), table)
        run("bash", "-ec", SETUP["cluster"], **options)
        (written,) = root.glob("t.csv.shards/*/0.json")
        self.assertEqual(json.loads(record).keys(), json.loads(written.read_text()).keys())
        (journal,) = root.glob("t.csv.shards/*/*.trials*")
        trials = map(json.loads, journal.read_text().splitlines())
        self.assertIn(json.loads(trial).keys(), [each.keys() for each in trials])

    def test_shell_runs(self):
        compilers = run(KILN, "info").stdout
        for page in dict.fromkeys(page for page, language, _ in SAMPLES if language == "sh"):
            with self.subTest(page):
                script = SETUP.get(page, "") + "".join(samples("sh", page))
                for target, compiler in ("sm_90a", "nvrtc"), ("gfx942", "hiprtc"):
                    if target in script and not re.search(f"^{compiler} +true", compilers, re.M):
                        self.skipTest(f"{compiler} is not installed")
                for on_a_gpu, instead in ON_THE_CPU.items():
                    script = script.replace(on_a_gpu, instead)
                root, variables = self.checkout(page)
                (root / "x.safetensors").write_bytes(disco_input())
                write_model(root / "model")
                # set -e lets the first half of an && fail.
                run(
                    "bash",
                    "-ec",
                    script.replace(" && ", "\n"),
                    cwd=root,
                    env=variables,
                    timeout=600,
                )


if __name__ == "__main__":
    unittest.main()

"""A module whose result tells which kernel ran, and programs that use it. It imports no PyTorch."""

import contextlib
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np

import kiln

# It writes its width, rounded up to a power of two, if that is compiled in, and otherwise 0.
WIDTH = {
    "schema": 1,
    "name": "width",
    "args": [{"name": "y", "out": "i32[N]"}],
    "let": {"WIDTH": "next_pow2(N)"},
    "specialize": ["WIDTH"],
    "variants": [
        {
            "name": "v",
            "source": "k.cu",
            "entry": "k",
            "pass": ["y"],
            "launch": {"grid": [1], "block": [1]},
        }
    ],
    "generic": {"let": {"WIDTH": 0}},
    "cases": [{"N": 3}],
}
# A width of 1024 does not compile, and one of 2048 takes minutes to.
SOURCE = """
static_assert(WIDTH != 1024, "too wide");
constexpr int spin(int n) { for (int i = 0; i < 200000; ++i) n ^= i; return n; }
template <int N> constexpr int kSpun = spin(N) + kSpun<N - 1>;
template <> constexpr int kSpun<0> = 0;
static_assert(kSpun<WIDTH == 2048 ? 900 : 0> != 1);
extern "C" __global__ void k(int* y) { *y = WIDTH; }
"""
BROKEN, SLOW = 1024, 2048
# Python runs `last` after Kiln's own handler of the exit, which was registered later.
PREAMBLE = """
import atexit
last = []
atexit.register(lambda: [each() for each in last])
import os, signal, sys, threading, time, kiln
from serving_support import *
signal.signal(signal.SIGINT, signal.default_int_handler)
folder = Path(sys.argv[1])
"""


def runtime_in(cache_dir, store=None, **settings):
    runtime = kiln.Runtime(cache_dir=cache_dir, **settings)
    runtime.add_module(WIDTH, {"k.cu": SOURCE})
    runtime.set_remote(store)
    return runtime


def width_of(runtime, size):
    return int(runtime.op("width")(y=np.full(size, -1, np.int32))[0])


def has_a_worker():
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread may have ended meanwhile.
            if (thread / "children").read_text():
                return True
    return False


class DictStore:
    """Its `get` waits while `is_open` is clear."""

    def __init__(self):
        self.entries, self.is_open, self.was_asked = {}, threading.Event(), threading.Event()
        self.is_open.set()

    def get(self, name):
        self.was_asked.set()
        self.is_open.wait()
        return self.entries.get(name)

    def put(self, name, entry):
        self.entries[name] = entry


def start_program(text, folder, **variables):
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "KILN_LOG": ""} | variables
    words = [sys.executable, "-B", "-c", PREAMBLE + textwrap.dedent(text), folder]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(words, **pipes, text=True, env=variables)


def finish_program(process):
    """Returns what it wrote to standard output and to standard error."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def run_program(text, folder, **variables):
    return finish_program(start_program(text, folder, **variables))

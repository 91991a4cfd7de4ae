"""Ctrl-C ends a wait for a kernel at once, whatever the call is waiting for."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from test_calls import PLUS, PLUS_SOURCE

# Compiling this takes minutes.
SLOW = """
constexpr int spin(int n) { for (int i = 0; i < 200000; ++i) n ^= i; return n; }
template <int N> constexpr int kSpun = spin(N) + kSpun<N - 1>;
template <> constexpr int kSpun<0> = 0;
static_assert(kSpun<900> != 1);
"""
PROGRAM = """
import signal, sys, threading, time, numpy, kiln
signal.signal(signal.SIGINT, signal.default_int_handler)
folder, wait = sys.argv[1:]
runtime, x = kiln.Runtime(cache_dir=folder + "/cache", module_path=folder), numpy.ones(2, "f")
plus = runtime.op("plus")
if wait == "thread":
    threading.Thread(target=plus, args=[x], daemon=True).start()
    while not runtime.stats().misses:
        time.sleep(0.01)
try:
    print("calling", flush=True)
    if wait == "background":
        runtime.preload(folder + "/trace", "cpu")
    elif wait == "wait":
        kiln.prepare_in_background(plus, x)
        runtime.wait()
    else:
        getattr(kiln, wait)(plus, x) if wait in ("prepare", "bind") else plus(x)
except KeyboardInterrupt:
    print("interrupted", flush=True)
sys.stdin.read()
"""


def workers_of(process):
    while True:
        # A thread that ends meanwhile leaves its children to another, so all are read again.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            lists = Path(f"/proc/{process.pid}/task").glob("*/children")
            return [child for each in lists for child in each.read_text().split()]


@pytest.fixture
def start(tmp_path):
    (tmp_path / "plus.json").write_text(json.dumps(PLUS))
    (tmp_path / "k.cu").write_text(SLOW + PLUS_SOURCE)
    (tmp_path / "trace").write_text('{"kiln_trace":1,"module":"plus","call":{"N":"2"}}\n')
    started = []

    def start(wait):
        words = [sys.executable, "-c", PROGRAM, tmp_path, wait]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(words, **pipes, text=True, start_new_session=True)
        started.append(process)
        assert process.stdout.readline() == "calling\n"
        deadline = time.monotonic() + 60
        while wait == "compiler" and not workers_of(process) and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.5)
        return process

    yield start
    for process in started:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def check_interrupt(process, send):
    began = time.monotonic()
    send(process.pid, signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    assert time.monotonic() - began < 5


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "with its worker"])
def test_a_compile_is_interrupted_and_its_worker_stopped(start, send):
    process = start("compiler")
    assert workers_of(process)
    check_interrupt(process, send)
    assert not workers_of(process)


@pytest.mark.parametrize("wait", ["thread", "background", "wait"])
def test_a_wait_for_another_thread_is_interrupted(start, wait):
    check_interrupt(start(wait), os.kill)


@pytest.mark.parametrize("wait", ["prepare", "bind"])
def test_a_compile_ahead_of_the_call_is_interrupted(start, wait):
    check_interrupt(start(wait), os.kill)


def test_a_wait_for_another_process_is_interrupted(start):
    start("compiler")
    waiter = start("process")
    assert not workers_of(waiter)
    check_interrupt(waiter, os.kill)

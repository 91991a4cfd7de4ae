"""The communicator, with ranks as processes and as threads."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kiln


def test_processes_agree_with_gloo(device, tmp_path):
    world, program = 3, Path(__file__).with_name("rank_checks.py")
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

    def run(rank):
        words = [sys.executable, program, tmp_path / "store", str(rank), str(world), device]
        return subprocess.run(words, env=variables, capture_output=True, text=True, timeout=600)

    with ThreadPoolExecutor(world) as pool:
        ranks = list(pool.map(run, range(world)))
    has_passed = all(each.returncode == 0 and "all agree" in each.stdout for each in ranks)
    assert has_passed, "\n".join(each.stderr for each in ranks)


def alone(all_gather=lambda mine: [mine], **options):
    return kiln.Communicator("cpu", 0, 1, all_gather, **options)


@pytest.fixture
def pair():
    slots, barrier = [b"", b""], threading.Barrier(2, timeout=120)

    def join(rank):
        def all_gather(mine):
            slots[rank] = mine
            barrier.wait()
            gathered = list(slots)
            barrier.wait()
            return gathered

        return kiln.Communicator("cpu", rank, 2, all_gather, timeout_seconds=20)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(join, range(2)))


def test_a_waiting_rank_lets_other_threads_run_but_not_into_its_communicator(pair):
    with ThreadPoolExecutor(1) as pool:
        x = np.ones(8, "f")

        def add_up():
            # The test's own call may be the one that is inside.
            while True:
                try:
                    return pair[0].all_reduce(x)
                except kiln.ArgumentError as error:
                    assert "one thread at a time" in str(error)

        waiting = pool.submit(add_up)
        with pytest.raises(kiln.ArgumentError, match="one thread at a time"):
            while not waiting.done():
                time.sleep(0.02)
                pair[0].synchronize()
        assert pair[1].all_reduce(2 * x).tolist() == waiting.result().tolist() == [3] * 8


def test_what_the_callback_raises_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        alone(lambda mine: 1 / 0)
    with pytest.raises(KeyboardInterrupt):
        alone(lambda mine: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(kiln.ArgumentError, match="'all_gather' must return"):
        alone(lambda mine: [mine, mine])


def test_ctrl_c_ends_the_compiles_of_setting_up(tmp_path):
    runtime = kiln.Runtime(cache_dir=tmp_path)

    def interrupt():
        deadline = time.monotonic() + 60
        while not runtime.stats().misses and time.monotonic() < deadline:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        alone(runtime=runtime)
    signal.signal(signal.SIGINT, before)
    assert runtime.stats().compiles < 3


def test_wrong_arguments_are_named():
    with pytest.raises(kiln.ArgumentError, match="init_process_group"):
        kiln.Communicator.from_process_group()
    with pytest.raises(kiln.ArgumentError, match="'heap_bytes' is '1M'"):
        alone(heap_bytes="1M")
    x = np.ones(8, "f")
    with alone() as comm:
        for call, cause in [
            (lambda: comm.all_reduce([1.0]), "'x' is a list"),
            (lambda: comm.all_reduce(None, x), "'x'"),
            (lambda: comm.all_reduce(x, x[:4].copy()), "'y'"),
            (lambda: comm.all_reduce(x.astype("i")), "'x'"),
            (lambda: comm.all_reduce(x, path="fast"), "'path' is 'fast'"),
            (lambda: comm.all_gather(x, path="fp8"), "only all_reduce"),
            (lambda: comm.all_reduce_rmsnorm(x, x[:4]), "'weight'"),
            (lambda: comm.send(x, -1), "'to' is -1"),
            (lambda: comm.send(None, 0), "'x' is None"),
            (lambda: comm.receive(None, 0), "'y' is None"),
        ]:
            with pytest.raises(kiln.ArgumentError, match=cause):
                call()
        assert comm.all_reduce(x).tolist() == [1] * 8
        assert comm.info().why_no_nccl and comm.info().why_no_peer_memory is None
    with pytest.raises(kiln.ArgumentError, match="closed"):
        comm.all_reduce(x)

"""Preparing, binding, preloading and freezing."""

import dataclasses
import gc
import inspect
import json
import re
import time
import weakref

import numpy as np
import pytest
import torch
from test_calls import EXAMPLES, PLUS, PLUS_SOURCE, normal, python, rmsnorm_of
from test_interrupts import SLOW
from torch.testing import assert_close

import kiln


def with_plus(source=PLUS_SOURCE, **settings):
    runtime = kiln.Runtime(**settings)
    runtime.add_module(PLUS, {"k.cu": source})
    return runtime, runtime.op("plus")


@pytest.mark.parametrize("prepare", [kiln.prepare, kiln.prepare_in_background])
def test_a_prepared_call_has_not_run_and_passes_a_freeze(device, prepare):
    runtime, plus = with_plus()
    x, y = torch.ones(3, device=device), torch.zeros(3, device=device)
    assert prepare(plus, x, y=y) is None
    runtime.wait()
    runtime.freeze()
    assert (y.tolist(), y._version) == ([0] * 3, 0)
    assert plus(x, stream=2).tolist() == [3] * 3
    assert runtime.stats().misses_while_frozen == 0


def test_preparing_leaves_the_generator_alone():
    logits, before = torch.ones(2, 100), torch.get_rng_state()
    kiln.prepare(kiln.sample, logits)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_frozen_runtime_refuses_or_counts_a_new_kernel():
    runtime, plus = with_plus()
    x = np.ones(2, "f")
    runtime.freeze()
    with pytest.raises(kiln.NotPrecompiledError, match=r"plus.*frozen"):
        plus(x)
    assert (runtime.stats().misses_while_frozen, runtime.stats().compiles) == (1, 0)
    runtime.freeze(refuse=False)
    assert plus(x).tolist() == [2, 2]
    assert runtime.stats().misses_while_frozen == 2
    runtime.thaw()
    runtime.op("rmsnorm")(normal(3, 40), normal(40))
    assert runtime.stats().misses_while_frozen == 2
    assert runtime.stats().cold_seconds >= runtime.stats("plus").cold_seconds > 0


def test_python_has_every_setting_and_statistic_of_the_c_interface():
    header = (EXAMPLES.parent / "runtime/include/kiln/kiln.h").read_text()

    def fields_of(struct):
        body = re.search(rf"typedef struct {struct} {{(.*?)}} {struct};", header, re.DOTALL)[1]
        return set(re.findall(r"^  \S.*? (\w+);", body, re.MULTILINE)) - {"size"}

    assert set(dataclasses.asdict(kiln.Runtime().stats())) == fields_of("kiln_stats")
    assert set(inspect.signature(kiln.Runtime).parameters) == fields_of("kiln_runtime_options")


def test_a_failure_in_the_background_is_raised_by_the_next_wait(tmp_path):
    runtime, plus = with_plus("this is no kernel", cache_dir=tmp_path)
    kiln.prepare_in_background(plus, np.ones(2, "f"))
    with pytest.raises(kiln.CompileError, match="this is no kernel"):
        runtime.wait()
    runtime.wait()


@pytest.mark.parametrize("way", ["prepare", "preload"])
def test_work_in_the_background_does_not_hold_the_caller(tmp_path, way):
    runtime, plus = with_plus(SLOW + PLUS_SOURCE, cache_dir=tmp_path / "cache")
    (tmp_path / "trace").write_text('{"kiln_trace":1,"module":"plus","call":{"N":"2"}}\n')
    began = time.monotonic()
    if way == "prepare":
        kiln.prepare_in_background(plus, np.ones(2, "f"))
    else:
        runtime.preload_in_background(tmp_path / "trace", "cpu")
    while not runtime.stats().misses and time.monotonic() < began + 20:
        time.sleep(0.01)
    assert (runtime.stats().misses, runtime.stats().compiles) == (1, 0)


def test_a_trace_and_its_bundle_are_preloaded(tmp_path):
    trace, bundle, x, weight = tmp_path / "trace", tmp_path / "k.kilnb", normal(3, 40), normal(40)
    kiln.Runtime(record=trace).op("rmsnorm")(x, weight)
    assert json.loads(trace.read_text())["module"] == "rmsnorm"
    python("-m", "kiln", "precompile", "--trace", trace, "--arch", "cpu", "-o", bundle)
    for file, settings in (trace, {}), (bundle, {"cache_dir": tmp_path / "empty", "jit": False}):
        runtime = kiln.Runtime(**settings)
        runtime.preload_in_background(file, "cpu")
        runtime.wait()
        runtime.freeze()
        found = runtime.op("rmsnorm")(x, weight)
        np.testing.assert_allclose(found, rmsnorm_of(x, weight), rtol=1e-5)
        assert (runtime.stats().bundle_hits > 0) == (file == bundle)


def test_a_bound_call_reads_its_arrays_at_each_launch(arrays):
    x, weight = arrays.of(normal(3, 40)), normal(40)
    bound = kiln.bind(kiln.rmsnorm, x, arrays.of(weight))
    for shift in 0, 1:
        x[:] = arrays.of(normal(3, 40) + shift)
        assert bound() is bound.outputs
        wanted = rmsnorm_of(normal(3, 40) + shift, weight)
        np.testing.assert_allclose(arrays.on_host(bound.outputs), wanted, rtol=1e-5)


def test_a_bound_call_keeps_its_arrays_and_its_runtime_and_then_lets_go():
    x = np.arange(3, dtype="f")
    bound, watched = kiln.bind(with_plus()[1], x, stream=10), weakref.ref(x)
    del x
    gc.collect()
    assert watched() is not None
    assert bound().tolist() == [10, 11, 12]
    del bound
    assert watched() is None


def test_a_bound_call_keeps_memory_that_its_tensor_has_given_up(device):
    x = torch.ones(3, device=device)
    bound = kiln.bind(with_plus()[1], x)
    x.data = torch.zeros(3, device=device)
    others = [torch.full([3], 9.0, device=device) for _ in range(100)]
    assert bound().tolist() == [2] * 3
    assert bound().data_ptr() not in [each.data_ptr() for each in others]


def test_a_bound_call_keeps_its_workspace_to_itself(device):
    x = torch.randn(1000, device=device)
    bound = kiln.bind(kiln.Runtime(module_path=EXAMPLES / "center").op("center"), x)
    others = [torch.zeros(size, dtype=torch.uint8, device=device) for size in range(256, 600)]
    assert_close(bound(), x - x.mean())
    assert not any(each.any() for each in others)


def test_each_launch_draws_anew_and_tells_autograd():
    bound = kiln.bind(kiln.sample, torch.zeros(2, 100), valid=True)
    tokens, _ = bound.outputs
    assert len({tuple(bound()[0].tolist()) for _ in range(5)}) > 1
    assert tokens._version == 5


def test_wrong_calls_are_refused_before_any_launch():
    for ahead in kiln.bind, kiln.prepare, kiln.prepare_in_background:
        with pytest.raises(kiln.ArgumentError, match="'weight'"):
            ahead(kiln.rmsnorm, normal(3, 40), normal(41))
        with pytest.raises(kiln.ArgumentError, match="'function' is 'rmsnorm'"):
            ahead("rmsnorm", normal(3, 40))
        with pytest.raises(TypeError, match="stream"):
            ahead(kiln.rmsnorm, normal(3, 40), stream=0)
    with pytest.raises(kiln.ArgumentError, match="'stream' is 'fast'"):
        kiln.bind(kiln.rmsnorm, normal(3, 40), normal(40))("fast")


@pytest.mark.parametrize("is_named", [False, True])
def test_a_launch_waits_its_turn_on_the_stream(gpu, is_named):
    x, stream = torch.zeros(3, device=gpu), torch.cuda.Stream()
    bound = kiln.bind(with_plus()[1], x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x.fill_(4)
    with torch.cuda.stream(None if is_named else stream):
        bound(stream if is_named else None)
    stream.synchronize()
    assert bound.outputs.tolist() == [5] * 3

"""Kiln inside PyTorch's layers: memory formats, copies and pickles."""

import copy
import inspect
import pickle
import subprocess
import sys

import pytest
import torch
from test_calls import PLUS, PLUS_SOURCE
from torch.testing import assert_close

import kiln
import kiln.torch

FILTER = kiln.DiscoFilter(in_shape=(6, 8), out_shape=(6, 8), kernel_shape=3)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_disco_serves_a_channels_last_model(device, is_compiled):
    plain = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), kiln.torch.DiscoConv(3, 4, FILTER))
    last = copy.deepcopy(plain.to(device)).to(memory_format=torch.channels_last)
    run = torch.compile(last, fullgraph=True, backend="aot_eager") if is_compiled else last
    x = torch.randn(2, 2, 6, 8, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        wanted, got = plain(x), run(x.contiguous(memory_format=torch.channels_last))
        for each in wanted, got:
            each.square().mean().backward()
    assert wanted.is_contiguous() and got.is_contiguous(memory_format=torch.channels_last)
    assert_close(got, wanted)
    assert_close(*([each.grad for each in model.parameters()] for model in (last, plain)))


def test_disco_takes_any_strides():
    x = torch.randn(1, 2, 8, 6).mT
    weight, bias = torch.randn(FILTER.kernel_size(), 2, 3).permute(2, 1, 0), torch.randn(6)[::2]
    packed = (each.contiguous() for each in (x, weight, bias))
    assert_close(
        kiln.torch.disco_layer(FILTER, x, weight, bias), kiln.torch.disco_layer(FILTER, *packed)
    )


def holder(runtime):
    layer = torch.nn.Module()
    layer.runtime, layer.norm = runtime, runtime.op("rmsnorm", params={"MOST_HELD": 1})
    layer.plan = kiln.DiscoPlan(FILTER, torch.randn(100_000), runtime=runtime)
    return layer


@pytest.mark.parametrize("way", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
@pytest.mark.parametrize("make", [kiln.Runtime, kiln.default_runtime])
def test_a_layer_that_holds_a_runtime_a_function_and_a_plan_is_copied(way, make):
    layer, x, field = holder(make()), torch.randn(2, 8), torch.randn(1, 1, 6, 8)
    twin = way(layer)
    assert (twin.runtime is layer.runtime) == (way is copy.deepcopy or make is not kiln.Runtime)
    assert_close(twin.norm(x, x[0]), layer.norm(x, x[0]))
    assert_close(twin.plan.contract(field), layer.plan.contract(field))
    assert inspect.signature(twin.norm) == inspect.signature(kiln.rmsnorm)
    assert len(pickle.dumps(layer)) < 10_000


def test_a_pickle_takes_its_settings_and_modules_to_another_process(tmp_path):
    runtime = kiln.Runtime(cache_dir=tmp_path)
    runtime.add_module(PLUS, {"k.cu": PLUS_SOURCE})
    program = """
import pickle, sys, numpy
runtime, plus = pickle.load(sys.stdin.buffer)
print(*plus(numpy.ones(2, "f")), runtime.stats().compiles)
"""
    pickled = pickle.dumps((runtime, runtime.op("plus")))
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickled)
    assert printed.split() == [b"2.0", b"2.0", b"1"]
    assert any(tmp_path.rglob("*.kiln"))


def test_a_type_that_pytorch_lacks_is_named():
    x = torch.randn(2, 8)
    for gemm in kiln.gemm, kiln.torch.gemm:
        with pytest.raises(kiln.ArgumentError, match="torch has no f33"):
            gemm(x, x, out_dtype="f33")
    compiled = torch.compile(
        lambda x: kiln.torch.gemm(x, x, out_dtype="f16"), fullgraph=True, backend="aot_eager"
    )
    assert compiled(x).dtype == torch.float16


def test_disco_does_not_start_in_a_capture(gpu):
    unused = kiln.DiscoFilter(in_shape=(5, 8), out_shape=(5, 8), kernel_shape=3)
    layer, x = kiln.torch.DiscoConv(1, 1, unused).to(gpu), torch.ones(1, 1, 5, 8, device=gpu)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(kiln.Error, match="once before"):
        layer(x + 1)

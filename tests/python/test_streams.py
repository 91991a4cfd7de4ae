"""DLPack's producers are told the call's stream."""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import kiln

CPU, CUDA, CUDA_HOST, ROCM, CUDA_MANAGED = 1, 2, 3, 10, 13
FILTER = kiln.DiscoFilter(in_shape=(6, 8), out_shape=(6, 8), kernel_shape=3)


class Claims:
    """It says that it is on some device, but gives the host's memory, so the call runs here."""

    def __init__(self, array, device):
        self.array, self.device, self.told = array, device, []

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, *, stream=None):
        self.told.append(stream)
        return self.array.__dlpack__()


@pytest.mark.parametrize(
    ("device", "stream", "told"),
    [
        (CUDA, 4096, 4096),
        (CUDA, SimpleNamespace(__cuda_stream__=lambda: (0, 4096)), 4096),
        (CUDA, None, 1),
        (CUDA, 0, 1),
        (CUDA, 2, 2),
        (CUDA_MANAGED, 4096, 4096),
        (ROCM, 4096, 4096),
        (ROCM, None, 0),
        (ROCM, 1, 0),
        (CPU, 4096, None),
        (CUDA_HOST, 4096, None),
    ],
)
def test_each_producer_is_told_once_as_the_protocol_spells_it(device, stream, told):
    logits = Claims(np.eye(4, dtype=np.float32)[2:], device)
    tokens = Claims(np.zeros(2, np.int32), device)
    kiln.sample_greedy(logits, tokens=tokens, stream=stream)
    assert logits.told == tokens.told == [told]
    assert tokens.array.tolist() == [2, 3]


def test_a_stream_that_the_protocol_cannot_spell_is_refused():
    with pytest.raises(kiln.ArgumentError, match=r"'logits'.*per-thread"):
        kiln.sample_greedy(Claims(np.eye(4, dtype=np.float32), ROCM), stream=2)


def test_a_plan_tells_its_producers():
    field = np.ones((1, 1, 6, 8), np.float32)
    plan = kiln.DiscoPlan(FILTER, field)
    wanted = plan.contract(field)
    x, y = Claims(field, CUDA), Claims(np.zeros_like(wanted), CUDA)
    plan.contract(x, y=y, stream=4096)
    np.testing.assert_array_equal(y.array, wanted)
    plan.contract_adjoint(y, grad_x=x)
    assert x.told == y.told == [4096, 1]
    weight = Claims(np.ones((1, 1, plan.kernel_size), np.float32), CUDA)
    with pytest.raises(kiln.ArgumentError, match="cannot allocate a Claims"):
        plan.layer(x, weight, output=Claims(field.copy(), CUDA))
    assert weight.told == [1]


class OfCuPy(Claims):
    """Its capsule names a GPU that no machine has, so a call stops just short of launching."""

    __module__ = "cupy"

    def __init__(self, array):
        super().__init__(array, contextlib.nullcontext())
        self.device.id = 99

    def __dlpack__(self, *, stream=None):
        capsule = super().__dlpack__(stream=stream)
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(address + ctypes.sizeof(ctypes.c_void_p))[:] = CUDA, 99
        return capsule


@pytest.mark.parametrize(
    ("stream", "captured", "told", "other_told"),
    [
        (None, [], [-1], [4096]),
        (4096, [], [-1], [4096]),
        (8192, [], [-1, 8192], [8192]),
        (0, [], [-1, 1], [1]),
        (8192, [8192], [-1, -1], [8192]),
        (8192, [4096, 8192], [-1, 8192], [8192]),
    ],
)
def test_a_framework_is_told_of_any_stream_but_its_current(
    monkeypatch, stream, captured, told, other_told
):
    cuda = SimpleNamespace(
        get_current_stream=lambda _: SimpleNamespace(ptr=4096),
        runtime=SimpleNamespace(is_hip=False, streamIsCapturing=captured.__contains__),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    logits, tokens = Claims(np.eye(2, dtype=np.float32), CUDA), OfCuPy(np.zeros(2, np.int32))
    with pytest.raises(kiln.Error, match="cuda:99"):
        kiln.sample_greedy(logits, tokens=tokens, stream=stream)
    assert (tokens.told, logits.told) == (told, other_told)


class OnItsOwnStream:
    def __init__(self, tensor, stream):
        self.tensor, self.stream = tensor, stream

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        with torch.cuda.stream(self.stream):
            return self.tensor.__dlpack__(**options)


def as_array_of(producer, tensor, stream):
    """The tensor's memory, and a context in which its producer works on that stream."""
    if producer == "torch":
        return tensor, torch.cuda.stream(stream)
    if producer == "cupy":
        cupy = pytest.importorskip("cupy")
        return cupy.from_dlpack(tensor), cupy.cuda.ExternalStream(stream.cuda_stream)
    return OnItsOwnStream(tensor, stream), contextlib.nullcontext()


def call_and_tensors(name, gpu):
    if name == "softmax":
        x = torch.zeros(1, 64, device=gpu)
        return lambda x, y, stream: kiln.softmax(x, probs=y, stream=stream), x, kiln.softmax(x)
    x = torch.zeros(1, 1, 6, 8, device=gpu)
    plan = kiln.DiscoPlan(FILTER, x)
    return lambda x, y, stream: plan.contract(x, y=y, stream=stream), x, plan.contract(x)


@pytest.mark.parametrize("name", ["softmax", "contract"])
@pytest.mark.parametrize("producer", ["torch", "cupy", "another"])
@pytest.mark.parametrize("on", ["a new stream", "the default", "the per-thread default"])
def test_a_call_waits_for_its_producers_work_on_another_stream(gpu, name, producer, on):
    if (producer, on) == ("another", "the per-thread default"):
        pytest.skip("that producer passes the stream to PyTorch, which refuses it")
    call, x, y = call_and_tensors(name, gpu)
    fresh, wanted, theirs = torch.randn_like(x), torch.empty_like(y), torch.cuda.Stream()
    ours = {"a new stream": torch.cuda.Stream(), "the default": 0, "the per-thread default": 2}[on]
    call(fresh, wanted, None)
    (given, context), (result, _) = (as_array_of(producer, each, theirs) for each in (x, y))
    torch.cuda.synchronize()
    with torch.cuda.stream(theirs):
        torch.cuda._sleep(400_000_000)
        x.copy_(fresh)
    with context:
        call(given, result, ours)
    torch.cuda.synchronize()
    assert torch.equal(y, wanted)


@pytest.mark.parametrize("producer", ["torch", "cupy"])
def test_a_named_stream_may_be_capturing_while_the_current_is_not(gpu, producer):
    call, x, y = call_and_tensors("softmax", gpu)
    theirs, ours, graph = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    (given, context), (result, _) = (as_array_of(producer, each, theirs) for each in (x, y))
    with torch.cuda.graph(graph, stream=ours), context:
        call(given, result, ours)
    x.normal_()
    graph.replay()
    assert torch.equal(y, kiln.softmax(x))


def test_a_plan_allocates_only_for_the_current_stream(gpu):
    x = torch.zeros(1, 1, 6, 8, device=gpu)
    with pytest.raises(kiln.ArgumentError, match="allocates an output"):
        kiln.DiscoPlan(FILTER, x).contract(x, stream=torch.cuda.Stream())

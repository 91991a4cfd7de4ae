"""What the benchmarks against PyTorch's libraries share: Kiln on PyTorch's tensors, and a timer.

KILN_LIBRARY names libkiln.so, if it is not the one in build/.
"""

import ctypes
import functools
import os
import statistics
from collections.abc import Callable, Mapping
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from pathlib import Path

import torch

ROTATION_BYTES = 200_000_000
MOST_COPIES = 400
ENOUGH_LAUNCHES = 32
ROUNDS = 7

# Runs on the copy of its inputs that has the given number.
Route = Callable[[int], object]

DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "float8_e4m3fn": 10}
DLPACK_CUDA = 2
ARG_TENSOR, ARG_INT, ARG_FLOAT = 1, 2, 4


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_int64),
    )


class Value(ctypes.Union):
    _fields_ = (("tensor", POINTER(Tensor)), ("i", c_int64), ("f", ctypes.c_double))


class Arg(ctypes.Structure):
    _fields_ = (("kind", c_int32), ("value", Value))


class Param(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_int64))


class OpOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("variant", c_char_p),
        ("params", POINTER(Param)),
        ("param_count", c_size_t),
    )


@functools.cache
def library() -> ctypes.CDLL:
    built = Path(__file__).parents[2] / "build/lib/libkiln.so"
    loaded = ctypes.CDLL(os.environ.get("KILN_LIBRARY", str(built)))
    loaded.kiln_last_error.restype = c_char_p
    return loaded


def call(function: str, *args: object) -> None:
    if getattr(library(), function)(*args) != 0:
        raise ValueError(library().kiln_last_error().decode())


@functools.cache
def runtime() -> c_void_p:
    handle = c_void_p()
    call("kiln_runtime_create", None, byref(handle))
    return handle


def dtype_of(dtype: torch.dtype) -> tuple[int, int, int, int]:
    code = DLPACK_CODES[str(dtype).removeprefix("torch.").rstrip("0123456789")]
    return code, 8 * dtype.itemsize, 1, 0


def view_of(tensor: torch.Tensor) -> Tensor:
    extents = c_int64 * tensor.ndim
    return Tensor(
        tensor.data_ptr(),
        (DLPACK_CUDA, tensor.device.index),
        tensor.ndim,
        dtype_of(tensor.dtype),
        extents(*tensor.shape),
        extents(*tensor.stride()),
    )


def tensor_arg(tensor: torch.Tensor) -> Arg:
    return Arg(ARG_TENSOR, Value(tensor=ctypes.pointer(view_of(tensor))))


def call_options(workspace: torch.Tensor | None = None) -> ctypes.Array[c_size_t]:
    memory = (workspace.data_ptr(), workspace.nbytes) if workspace is not None else (0, 0)
    return (c_size_t * 4)(32, torch.cuda.current_stream().cuda_stream, *memory)


class Op:
    """A module, called on PyTorch's current stream with its arguments by name."""

    def __init__(self, module: str, variant: str | None = None, **params: int) -> None:
        pairs = (Param * len(params))(*(Param(name.encode(), n) for name, n in params.items()))
        options = OpOptions(
            ctypes.sizeof(OpOptions), variant.encode() if variant else None, pairs, len(params)
        )
        self.handle = c_void_p()
        call("kiln_op_open", runtime(), module.encode(), byref(options), byref(self.handle))

    def __call__(self, workspace: torch.Tensor | None = None, **named: object) -> None:
        by_position = {self._position(name): self._arg(name, it) for name, it in named.items()}
        self.call([by_position.get(i, Arg()) for i in range(max(by_position) + 1)], workspace)

    def call(self, args: list[Arg], workspace: torch.Tensor | None = None) -> None:
        array = (Arg * len(args))(*args)
        call("kiln_op_call", self.handle, array, c_size_t(len(args)), call_options(workspace))

    def _position(self, name: str) -> int:
        position = c_size_t()
        call("kiln_op_find_arg", self.handle, name.encode(), byref(position))
        return position.value

    def _arg(self, name: str, value: object) -> Arg:
        if isinstance(value, str):
            number = c_int64()
            call("kiln_op_find_choice", self.handle, name.encode(), value.encode(), byref(number))
            return Arg(ARG_INT, Value(i=number.value))
        if isinstance(value, int):
            return Arg(ARG_INT, Value(i=value))
        if isinstance(value, float):
            return Arg(ARG_FLOAT, Value(f=value))
        return tensor_arg(value)


def copies_for(input_bytes: int, most: int = MOST_COPIES) -> int:
    """So many copies of the inputs that they come from memory, and not from L2."""
    return min(max(ROTATION_BYTES // input_bytes + 1, 2), most)


def captured(route: Route, copies: int, launches: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(capture_stream()):
        route(0)
        graph.capture_begin()
        for i in range(launches):
            route(i % copies)
        graph.capture_end()
    torch.cuda.synchronize()
    return graph


@functools.cache
def capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def microseconds(routes: Mapping[str, Route], copies: int) -> dict[str, float]:
    """For one call of each route: the median over replays of their graphs, which take turns."""
    launches = copies * -(-(ENOUGH_LAUNCHES if copies > 2 else copies) // copies)
    graphs = {name: captured(route, copies, launches) for name, route in routes.items()}
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: dict[str, list[float]] = {name: [] for name in routes}
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            graph.replay()  # keeps the GPU busy while the timed one is queued
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            times[name].append(start.elapsed_time(stop) * 1000 / launches)
    return {name: statistics.median(each) for name, each in times.items()}


def report(case: str, times: Mapping[str, float]) -> float:
    """Prints the times, Kiln's first, and returns its speed-up over the best of the others."""
    ours, *others = times.values()
    each = "; ".join(f"{name} {us:.1f}" for name, us in times.items())
    print(f"{case}: {min(others) / ours:.2f}x  ({each})", flush=True)
    return min(others) / ours

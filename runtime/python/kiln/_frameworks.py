"""What DLPack leaves to each framework: allocating, its current stream, its tracers and its seeds.

None is imported here. An array's own type says that its framework has been.
"""

import functools
import re
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from kiln._errors import ArgumentError

# Kiln's names, with those of PyTorch and NumPy, and DLPack's code and bits.
DTYPES = {
    "bool": ("bool", 6, 8),
    "bf16": ("bfloat16", 4, 16),
    "f8_e4m3": ("float8_e4m3fn", 10, 8),
    "f8_e4m3fnuz": ("float8_e4m3fnuz", 11, 8),
    "f8_e5m2": ("float8_e5m2", 12, 8),
    "f8_e5m2fnuz": ("float8_e5m2fnuz", 13, 8),
    **{f"i{bits}": (f"int{bits}", 0, bits) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}", 1, bits) for bits in (8, 16, 32, 64)},
    **{f"f{bits}": (f"float{bits}", 2, bits) for bits in (16, 32, 64)},
}
# As streams for __dlpack__. The last two are also those streams' handles, in CUDA and in HIP.
NO_WAITING, LEGACY_DEFAULT, PER_THREAD_DEFAULT = -1, 1, 2
# Of 2**64. Its multiples keep the seeds of one run far from those of a run with the next seed.
GOLDEN_RATIO = 0x9E3779B97F4A7C15
_ADVANCING = threading.Lock()


def dtype_in(module: Any, dtype: Any) -> Any:
    """A framework's type, from itself, its own name for it, or Kiln's."""
    if not isinstance(dtype, str):
        return dtype
    found = getattr(module, DTYPES[dtype][0] if dtype in DTYPES else dtype, None)
    if found is None:
        raise ArgumentError(f"{module.__name__} has no {dtype}; give another out_dtype")
    return found


def is_int64(dtype: Any) -> bool:
    """Frameworks print it as torch.int64, int64 or <class 'numpy.int64'>."""
    return re.search(r"\b(i64|int64|long)\b", str(dtype)) is not None


def _export(array: Any, **options: object) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False, **options)
    except TypeError:  # from before those two, when no export was a copy
        return array.__dlpack__(**options)


def _as_dlpack_names(handle: int, is_rocm: bool) -> int:
    if not is_rocm:
        return handle or LEGACY_DEFAULT
    if handle == PER_THREAD_DEFAULT:
        raise ArgumentError("it cannot name ROCm's per-thread default stream; give another")
    return 0 if handle == LEGACY_DEFAULT else handle


class Adapter:
    """For any array that has __dlpack__."""

    # Whether Kiln can allocate its arrays, and knows which stream its work is on.
    is_known = False
    # These are a framework's own functions, since each call pays for them.
    is_recording: Callable[[], bool] | None = None
    note_write: Callable[[tuple[Any]], None] | None = None
    draw_seed: Callable[[Any, int, bool], Any] | None = None
    signs_of_tracing: Sequence[Callable[[], object]] = ()

    def has_memory(self, kind: type) -> bool:
        return True

    def refuse_tracers(self) -> None:
        """Called where one of the signs is true."""

    def export(self, array: Any) -> object:
        """For use on the host, or on the framework's current stream."""
        return _export(array)

    def export_for(self, array: Any, handle: int, is_rocm: bool) -> object:
        """For use on that stream, which the producer makes wait for its own work."""
        return _export(array, stream=_as_dlpack_names(handle, is_rocm))

    def current_stream(self, array: Any) -> int:
        return 0

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        raise ArgumentError(
            f"Kiln cannot allocate a {type(like).__name__}; "
            "give the outputs, or arrays of PyTorch, CuPy or NumPy"
        )

    def integers(self, like: Any, values: list[int]) -> Any:
        """As i32, on that array's device."""
        array = self.empty(like, [len(values)], "i32")
        array[:] = values
        return array


class NumPy(Adapter):
    is_known = True

    def export_for(self, array: Any, handle: int, is_rocm: bool) -> object:
        """It queues no work, and takes no stream even for managed memory."""
        return _export(array)

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return sys.modules["numpy"].empty(shape, dtype_in(sys.modules["numpy"], dtype))


class CuPy(Adapter):
    is_known = True

    def export(self, array: Any) -> object:
        return _export(array, stream=NO_WAITING)

    def export_for(self, array: Any, handle: int, is_rocm: bool) -> object:
        with array.device:
            # A capture cannot wait for work outside it.
            if self._is_capturing(handle) and not self._is_capturing(self.current_stream(array)):
                return self.export(array)
            return super().export_for(array, handle, is_rocm)

    def _is_capturing(self, handle: int) -> bool:
        runtime = sys.modules["cupy"].cuda.runtime
        # CuPy has no capture on ROCm, and refuses the question there.
        may_be = handle not in (0, LEGACY_DEFAULT) and not runtime.is_hip
        return may_be and bool(runtime.streamIsCapturing(handle))

    def current_stream(self, array: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype_in(sys.modules["numpy"], dtype))

    def integers(self, like: Any, values: list[int]) -> Any:
        with like.device:
            return sys.modules["cupy"].array(values, "int32")


class PyTorch(Adapter):
    is_known = True

    def __init__(self) -> None:
        self._torch = torch = sys.modules["torch"]
        self._dtype_for = functools.cache(functools.partial(dtype_in, torch))
        self.is_recording = torch.is_grad_enabled
        self.draw_seed = self._draw_seed
        self.note_write = lambda written: torch.autograd.graph.increment_version(*written)
        # That only wraps this, which takes half the time, but in old releases no tuple.
        if torch.__version__ >= (2, 11):
            self.note_write = torch._C._increment_version
        # A tracer that works before dispatch shows only as a function mode.
        self.signs_of_tracing = (
            torch._C._is_tracing,
            torch._C._len_torch_dispatch_stack,
            torch._C._len_torch_function_stack,
            torch._C._are_functorch_transforms_active,
        )

    def has_memory(self, kind: Any) -> bool:
        """Not so a DTensor, a fake tensor, or any other subclass that carries out its operators."""
        return kind.__torch_dispatch__ is self._torch.Tensor.__torch_dispatch__

    def refuse_tracers(self) -> None:
        """None is at work inside a custom operator, which it has seen as a whole."""
        core = self._torch._C
        is_off, keys = core._dispatch_tls_is_dispatch_key_excluded, core.DispatchKey
        if (
            core._is_tracing()
            or core._are_functorch_transforms_active()
            or (core._len_torch_dispatch_stack() and not is_off(keys.Python))
            or (
                core._dispatch_tls_is_dispatch_key_included(keys.PreDispatch)
                and not is_off(keys.PreDispatch)
            )
        ):
            raise ArgumentError(
                "a tracer, transform or dispatch mode of PyTorch's cannot see this call; "
                "import kiln.torch and call its function instead"
            )

    def export(self, array: Any) -> object:
        return _export(array.detach(), stream=NO_WAITING if array.is_cuda else None)

    def export_for(self, array: Any, handle: int, is_rocm: bool) -> object:
        cuda = self._torch.cuda
        with cuda.device(array.device):
            # PyTorch refuses to be told of that stream.
            if handle == PER_THREAD_DEFAULT:
                cuda.current_stream().synchronize()
                return self.export(array)
            # A capture cannot wait for work outside it.
            if self._is_capturing(handle) and not cuda.is_current_stream_capturing():
                return self.export(array)
            return super().export_for(array.detach(), handle, is_rocm)

    def _is_capturing(self, handle: int) -> bool:
        cuda = self._torch.cuda
        if handle in (0, LEGACY_DEFAULT):
            return False
        with cuda.stream(cuda.ExternalStream(handle)):
            return bool(cuda.is_current_stream_capturing())

    def _draw_seed(self, like: Any, handle: int, is_current: bool) -> Any:
        cuda = self._torch.cuda
        if not like.is_cuda:
            return int(self._random_number("cpu"))
        index = like.get_device()
        if is_current and index == cuda.current_device():
            return self._draw_seed_on_current_stream(index)
        is_default = handle in (0, LEGACY_DEFAULT)
        stream = cuda.default_stream(index) if is_default else cuda.ExternalStream(handle, index)
        with cuda.device(index), cuda.stream(stream):
            return self._draw_seed_on_current_stream(index)

    def _draw_seed_on_current_stream(self, index: int) -> Any:
        """Only a graph needs a launch for it, so that each replay draws anew."""
        cuda = self._torch.cuda
        if cuda.is_current_stream_capturing():
            return self._random_number(index)
        generator = cuda.default_generators[index]
        with _ADVANCING:
            offset = generator.get_offset() + 4  # it moves in fours
            generator.set_offset(offset)
        return (generator.initial_seed() + offset * GOLDEN_RATIO) % 2**64

    def _random_number(self, device: str | int) -> Any:
        return self._torch.empty((), dtype=self._torch.int64, device=device).random_()

    def current_stream(self, array: Any) -> int:
        return int(self._torch.cuda.current_stream(array.device).cuda_stream)

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return like.new_empty(shape, dtype=self._dtype_for(dtype))

    def integers(self, like: Any, values: list[int]) -> Any:
        return like.new_tensor(values, dtype=self._torch.int32)


def adapter_for(kind: type) -> Adapter:
    adapters = {"numpy": NumPy, "cupy": CuPy, "torch": PyTorch}
    packages = (each.__module__.partition(".")[0] for each in kind.__mro__)
    return next((adapters[name] for name in packages if name in adapters), Adapter)()


def handle_of(stream: object) -> int:
    if hasattr(stream, "__cuda_stream__"):
        _, stream = stream.__cuda_stream__()
    for handle in (stream, getattr(stream, "cuda_stream", None), getattr(stream, "ptr", None)):
        if type(handle) is int and 0 <= handle < 2**64:
            return handle
    raise ArgumentError(f"'stream' is {stream!r}; give PyTorch's or CuPy's, or its handle")

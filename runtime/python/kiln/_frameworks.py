"""What DLPack leaves to each framework: allocating, and its current stream.

None is imported here. An array's own type says that its framework has been.
"""

import sys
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
NO_WAITING = -1  # as a stream for __dlpack__


class Adapter:
    """For any array that has __dlpack__. Its producer orders the default stream after its work."""

    # For a framework that has autograd. They are its own functions, since each call pays for them.
    is_recording: Callable[[], bool] | None = None
    note_write: Callable[[Any], None] | None = None

    def has_memory(self, kind: type) -> bool:
        return True

    def export(self, array: Any, **options: object) -> object:
        try:
            return array.__dlpack__(max_version=(1, 0), copy=False, **options)
        except TypeError:  # from before those two, when no export was a copy
            return array.__dlpack__(**options)

    def current_stream(self, array: Any) -> int:
        return 0

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        raise ArgumentError(
            f"Kiln cannot allocate a {type(like).__name__}; "
            "give the outputs, or arrays of PyTorch, CuPy or NumPy"
        )

    def dtype_in(self, module: str, dtype: Any) -> Any:
        if not isinstance(dtype, str):
            return dtype
        try:
            return getattr(sys.modules[module], DTYPES[dtype][0] if dtype in DTYPES else dtype)
        except AttributeError:
            raise ArgumentError(f"{module} has no {dtype}; give another out_dtype") from None


class NumPy(Adapter):
    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return sys.modules["numpy"].empty(shape, self.dtype_in("numpy", dtype))


class CuPy(Adapter):
    def export(self, array: Any, **options: object) -> object:
        return super().export(array, stream=NO_WAITING)

    def current_stream(self, array: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, self.dtype_in("numpy", dtype))


class PyTorch(Adapter):
    def __init__(self) -> None:
        self.is_recording = sys.modules["torch"].is_grad_enabled
        self.note_write = sys.modules["torch"].autograd.graph.increment_version

    def has_memory(self, kind: Any) -> bool:
        """Not so a DTensor, a fake tensor, or any other subclass that carries out its operators."""
        return kind.__torch_dispatch__ is sys.modules["torch"].Tensor.__torch_dispatch__

    def export(self, array: Any, **options: object) -> object:
        return super().export(array.detach(), stream=NO_WAITING if array.is_cuda else None)

    def current_stream(self, array: Any) -> int:
        return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return like.new_empty(shape, dtype=self.dtype_in("torch", dtype))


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

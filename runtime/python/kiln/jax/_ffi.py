"""A call of the extension's handler, through XLA's foreign function interface."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kiln import _core
from kiln._errors import ArgumentError
from kiln._frameworks import DTYPES

DLPACK_DTYPES = {spelled: (code, bits) for spelled, code, bits in DTYPES.values()}


@dataclass(frozen=True)
class Scalar:
    """A kiln_arg's kind and bits. By default it stands for an argument that is left out."""

    kind: int = 0
    bits: int = 0


@dataclass(frozen=True)
class Tensor:
    """`value` is an array, or for an output with no earlier contents a ShapeDtypeStruct."""

    value: Any
    is_written: bool = False
    kind: int = _core.xla.TENSOR

    @property
    def is_operand(self) -> bool:
        return not isinstance(self.value, jax.ShapeDtypeStruct)


def array_of(name: str, value: Any) -> Any:
    if not isinstance(value, jax.Array | np.ndarray):
        raise ArgumentError(f"'{name}' is a {type(value).__name__}; it must be an array of JAX's")
    array = jnp.asarray(value)
    # JAX would drop the upper halves of NumPy's seeds and timestamps without a word.
    is_narrowed = array.dtype != value.dtype and value.dtype.kind in "iu"
    if is_narrowed and (value.astype(array.dtype) != value).any():
        raise ArgumentError(f"'{name}' needs 64 bits, and so jax_enable_x64")
    return array


def described(name: str, value: Any) -> tuple[int, int, list[int]]:
    """An array as the extension takes one that has no memory."""
    if str(value.dtype) not in DLPACK_DTYPES:
        raise ArgumentError(f"'{name}' is of {value.dtype}, which Kiln does not have")
    if not all(isinstance(size, int) for size in value.shape):
        raise ArgumentError(f"'{name}' has the shape {value.shape}; its sizes must be numbers")
    return (*DLPACK_DTYPES[str(value.dtype)], list(value.shape))


@functools.cache
def _registered(name: str) -> str:
    """The one handler has a name for each module, so that profiles and errors tell them apart."""
    for platform, handler in _core.xla.handlers.items():
        jax.ffi.register_ffi_target(f"kiln_{name}", handler, platform=platform)
    return f"kiln_{name}"


def varying_with(arrays: Any, others: Any) -> Any:
    """Under shard_map, makes a tree's arrays vary over each axis that one of another tree's does.

    JAX's own operators do that to their results, and to their operands so that the gradient of one
    that all devices share is summed.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays

    def axes_of(array: Any) -> set[Any]:
        return set(jax.typeof(array).manual_axis_type.varying)

    axes = set().union(*map(axes_of, jax.tree.leaves(others)))
    return jax.tree.map(
        lambda each: jax.lax.pcast(each, tuple(axes - axes_of(each)), to="varying"), arrays
    )


def call_target(name: str, key: str, args: Sequence[Scalar | Tensor]) -> list[Any]:
    """Returns the tensors that are written. One that is also read shares its operand's buffer."""
    tensors = {i: each for i, each in enumerate(args) if isinstance(each, Tensor)}
    read = [i for i, each in tensors.items() if each.is_operand]
    written = [i for i, each in tensors.items() if each.is_written]
    buffers = {position: number for number, position in enumerate(read + written)}
    encoded = [
        (each.kind, each.bits if isinstance(each, Scalar) else buffers[i])
        for i, each in enumerate(args)
    ]
    operands = [tensors[i].value for i in read]
    call = jax.ffi.ffi_call(
        _registered(name),
        [jax.ShapeDtypeStruct(tensors[i].value.shape, tensors[i].value.dtype) for i in written],
        input_output_aliases={read.index(i): written.index(i) for i in read if i in written},
        vmap_method="sequential",
    )
    results = call(*operands, target=key, args=np.array(encoded, np.int64).ravel())
    return list(varying_with(results, operands))

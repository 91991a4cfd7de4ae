"""Any module as a function of JAX's arrays."""

import functools
import itertools
import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kiln import _core
from kiln._errors import ArgumentError, Error
from kiln._frameworks import dtype_in, is_int64
from kiln._runtime import Runtime
from kiln._signature import Argument, Signature
from kiln.jax._ffi import Scalar, Tensor, array_of, call_target, described

_runtime_numbers = itertools.count(1)


@functools.cache
def _number_of(runtime: Runtime) -> int:
    return 0 if runtime._is_default else next(_runtime_numbers)


def _seeds_from(keys: Any) -> Tensor:
    halves = jax.vmap(lambda key: jax.random.bits(key, (2,), jnp.uint32))(keys.ravel())
    return Tensor(halves.reshape(*keys.shape, 2), kind=_core.xla.SEEDS_IN_HALVES)


def _taken(argument: Argument, value: Any) -> Any:
    """A Tensor, or else the value as it is, for the extension to check."""
    name = argument.python_name
    if argument.kind == "scalar":
        return _taken_scalar(argument, value)
    if value is None or (argument.kind == "out" and isinstance(value, bool)):
        return value
    if argument.kind == "out" and isinstance(value, jax.ShapeDtypeStruct):
        return Tensor(value, is_written=True)
    return Tensor(array_of(name, value), is_written=argument.kind != "in")


def _taken_scalar(argument: Argument, value: Any) -> Any:
    name = argument.python_name
    if value is None and argument.is_fresh_seed:
        raise ArgumentError(f"give '{name}', since a function of JAX's cannot draw its own")
    if not argument.is_per_row and isinstance(value, jax.core.Tracer):
        raise ArgumentError(f"'{name}' is traced, but is read on the host; make it static")
    if not isinstance(value, tuple | jax.Array) and not hasattr(value, "__dlpack__"):
        return value
    if not argument.is_per_row:
        if not isinstance(value, jax.Array | np.ndarray) or value.size != 1:
            raise ArgumentError(f"'{name}' is a {type(value).__name__}; it must be one number")
        return value.item()
    value = array_of(name, value)
    if argument.dtype == "u64" and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _seeds_from(value)
    # A Python number that jit has traced has no type of the caller's choosing.
    if argument.scalar_type is float and value.weak_type:
        value = value.astype(dtype_in(jnp, argument.dtype))
    return Tensor(value)


def _description_of(argument: Argument, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.kind == _core.xla.SEEDS_IN_HALVES:
        return described(argument.name, jax.ShapeDtypeStruct(value.value.shape[:-1], np.int64))
    return described(argument.name, value.value)


class Operator:
    def __init__(
        self, runtime: Runtime, signature: Signature, variant: str | None, params: Mapping[str, int]
    ) -> None:
        self._signature, self._op = signature, runtime._open(signature, variant, params)
        self._key = json.dumps([signature.name, variant, params, _number_of(runtime)])
        _core.xla.add_module(self._key, self._op)

    def __call__(self, out_dtype: Any, *given: Any) -> Any:
        values = list(map(_taken, self._signature.args, given))
        self._add_outputs(values, out_dtype)
        args = [
            value if isinstance(value, Tensor) else Scalar(*encoded)
            for value, encoded in zip(values, self._rehearse(values), strict=True)
        ]
        results = call_target(self._signature.name, self._key, args)
        return results[0] if len(results) == 1 else tuple(results)

    def _described(self, values: list[Any]) -> list[Any]:
        return list(map(_description_of, self._signature.args, values))

    def _add_outputs(self, values: list[Any], out_dtype: Any) -> None:
        """It goes one at a time, since an output's type may decide a later one's."""
        name, is_first = self._signature.name, True
        has_wide_indices = is_int64(out_dtype) and any(
            each.dtype == "index" for each in self._signature.outputs
        )
        for i, argument in enumerate(self._signature.args):
            if argument.kind != "out":
                continue
            is_named = argument.dtype == "index" if has_wide_indices else is_first
            named = out_dtype if is_named else None
            if isinstance(values[i], Tensor) and named is not None:
                raise ArgumentError(
                    f"{name}: '{argument.name}' is given, so 'out_dtype' cannot choose its type"
                )
            if layout := self._op.layouts(*self._described(values))[i]:
                dtype = dtype_in(jnp, layout[0] if named is None else named)
                values[i] = Tensor(jax.ShapeDtypeStruct(layout[1], dtype), is_written=True)
            is_first &= not isinstance(values[i], Tensor)
        if is_first and out_dtype is not None:
            raise ArgumentError(
                f"{name}: this call has no output for 'out_dtype' to choose the type of"
            )

    def _rehearse(self, values: list[Any]) -> list[tuple[int, int]]:
        """A trace does not know its device, so either the first GPU or the CPU may pass it."""
        descriptions = self._described(values)
        if jax.default_backend() == "cpu":
            return self._op.rehearse("cpu", *descriptions)
        try:
            return self._op.rehearse("", *descriptions)
        except Error as on_the_gpu:
            try:
                return self._op.rehearse("cpu", *descriptions)
            except Error:
                raise on_the_gpu from None

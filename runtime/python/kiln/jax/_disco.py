"""The DISCO layer, with its gradients."""

import functools
from typing import Any

import jax

from kiln import _core
from kiln._disco import DiscoFilter
from kiln._errors import ArgumentError
from kiln._runtime import default_runtime
from kiln.jax._ffi import Scalar, Tensor, array_of, call_target, varying_with

FIELD_DTYPES = ("bfloat16", "float16", "float32")


@functools.cache
def _open(filter: DiscoFilter) -> int:
    """Lets XLA run that filter's layer, and returns its kernel size."""
    return _core.xla.add_disco_layer(filter._json, default_runtime()._core, filter)


def _check(filter: DiscoFilter, input: Any, weight: Any, bias: Any) -> None:
    """The library checks a call only against a plan, which needs the device."""
    size, grid = _open(filter), filter.out_shape if filter.transposed else filter.in_shape
    if input.shape[2:] != grid:
        raise ArgumentError(f"'input' is {input.shape}; it must be [B, Cin, {grid[0]}, {grid[1]}]")
    if weight.shape[2:] != (size,):
        raise ArgumentError(f"'weight' is {weight.shape}; it must be [Cout, Cin / groups, {size}]")
    inputs, (outputs, each) = input.shape[1], weight.shape[:2]
    if 0 in (inputs, outputs, each) or inputs % each != 0 or outputs % (inputs // each) != 0:
        raise ArgumentError(
            f"'input' has {inputs} channels, and 'weight' has {outputs} outputs of {each} inputs "
            "each; that makes no whole number of groups"
        )
    if bias is not None and bias.shape != (outputs,):
        raise ArgumentError(f"'bias' is {bias.shape}; it must be [{outputs}]")
    if str(input.dtype) not in FIELD_DTYPES:
        raise ArgumentError(f"'input' is of {input.dtype}; give one of {', '.join(FIELD_DTYPES)}")
    for name, parameter in ("weight", weight), ("bias", bias):
        if parameter is not None and str(parameter.dtype) not in (str(input.dtype), "float32"):
            raise ArgumentError(f"'{name}' is of {parameter.dtype}; give the input's or float32")


def _run(filter: DiscoFilter, *tensors: Any) -> list[Any]:
    """The tensors are in the order of kiln_disco_layer_call. Those without contents are written."""
    args: list[Scalar | Tensor] = [
        Scalar() if each is None else Tensor(each, isinstance(each, jax.ShapeDtypeStruct))
        for each in tensors
    ]
    return call_target("disco_layer", filter._json, args)


def _forward(filter: DiscoFilter, input: Any, weight: Any, bias: Any) -> Any:
    shape = (len(input), len(weight), *filter.result_shape())
    return _run(filter, input, weight, bias, jax.ShapeDtypeStruct(shape, input.dtype))[0]


def _keep(filter: DiscoFilter, *primals: Any) -> tuple[Any, Any]:
    values = [None if each is None else each.value for each in primals]
    wanted = [each.value if each is not None and each.perturbed else None for each in primals]
    return _forward(filter, *values), (values[:2], wanted)


def _differentiate(filter: DiscoFilter, kept: Any, grad_output: Any) -> tuple[Any, ...]:
    (input, weight), wanted = kept
    if isinstance(grad_output, jax.custom_derivatives.SymbolicZero):
        return None, None, None
    results = [
        None if each is None else jax.ShapeDtypeStruct(each.shape, each.dtype) for each in wanted
    ]
    found = iter(_run(filter, input, weight, None, None, grad_output, *results))
    return tuple(None if each is None else next(found) for each in wanted)


_layer = jax.custom_vjp(_forward, nondiff_argnums=(0,))
# This shows which gradients are wanted, and so spares a first layer that of its input.
_layer.defvjp(_keep, _differentiate, symbolic_zeros=True)


def disco_layer(filter: DiscoFilter, input: Any, weight: Any, bias: Any = None) -> Any:
    """As `DiscoPlan.layer`. The first run for a filter, device and type makes a plan to keep."""
    if not isinstance(filter, DiscoFilter):
        raise ArgumentError(f"'filter' is a {type(filter).__name__}; it must be a kiln.DiscoFilter")
    input, weight = array_of("input", input), array_of("weight", weight)
    bias = None if bias is None else array_of("bias", bias)
    _check(filter, input, weight, bias)
    tensors = (input, weight, bias)
    return _layer(filter, *varying_with(tensors, tensors))

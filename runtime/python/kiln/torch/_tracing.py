"""An operator's outputs while PyTorch traces it, when sizes may be symbols."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kiln import _core
from kiln._frameworks import DTYPES, is_int64
from kiln._signature import Argument, Signature

TORCH_DTYPES = {
    name: getattr(torch, spelled)
    for name, (spelled, *_) in DTYPES.items()
    if hasattr(torch, spelled)
}
DLPACK_DTYPES = {dtype: DTYPES[name][1:] for name, dtype in TORCH_DTYPES.items()}
# Stands for a size that depends on data.
TYPICAL_SIZE = 256

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "cdiv": lambda a, b: (a + b - 1) // b,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
}


def _example_of(value: Any) -> Any:
    """What a symbol is in the call being traced. Unlike int(), this does not fix it."""
    if not isinstance(value, torch.SymInt):
        return value
    return TYPICAL_SIZE if value.node.hint is None else value.node.hint


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (*DLPACK_DTYPES[value.dtype], [_example_of(size) for size in value.shape])
    return _example_of(value)


def _leading_axes(argument: Argument, tensor: torch.Tensor) -> list[Any]:
    return list(tensor.shape[: tensor.dim() + 1 - len(argument.extents)])


def _symbols_of(signature: Signature, values: Sequence[Any]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    absent: dict[str, Any] = {}
    for argument, value in zip(signature.args, values, strict=True):
        if argument.kind == "scalar" and not argument.is_per_row:
            given[argument.name] = (
                argument.choices.index(value) if isinstance(value, str) else value
            )
        elif argument.kind != "scalar" and argument.kind != "out":
            given[argument.name] = int(value is not None)
            sizes = [] if value is None else value.shape
            if value is not None and argument.has_leading_axes:
                leading = _leading_axes(argument, value)
                sizes = [math.prod(leading), *sizes[len(leading) :]]
            for extent, size in zip(argument.extents[::-1], sizes[::-1], strict=False):
                if isinstance(extent, str):
                    given.setdefault(extent, size)
            if value is None:
                absent |= {extent: 0 for extent in argument.extents if isinstance(extent, str)}
    return absent | given


def _evaluate(extent: Any, symbols: dict[str, Any]) -> Any:
    """Raises LookupError where it cannot agree with the library."""
    if isinstance(extent, int):
        return extent
    if not isinstance(extent, list):
        return symbols[extent]
    name, first, *others = extent
    a = _evaluate(first, symbols)
    if name == "?":
        return _evaluate(others[0 if a else 1], symbols)
    b = _evaluate(others[0], symbols)
    # Python rounds a negative quotient the other way.
    if name in ("/", "%", "cdiv") and (a < 0 or b <= 0):
        raise LookupError(name)
    return OPERATIONS[name](a, b)


def _size_of(extent: Any, example: int, symbols: dict[str, Any], values: Sequence[Any]) -> Any:
    try:
        size = _evaluate(extent, symbols)
        is_of_data = isinstance(size, torch.SymInt) and size.node.hint is None
        if is_of_data or _example_of(size) == example:
            return size
    except LookupError:
        pass
    # The example is right only for these very sizes, and int() makes PyTorch check for them.
    for value in values:
        for each in value.shape if isinstance(value, torch.Tensor) else [value]:
            if isinstance(each, torch.SymInt):
                int(each)
    return example


def outputs_for(
    signature: Signature, op: _core.Op, values: Sequence[Any], out_dtype: Any
) -> list[torch.Tensor]:
    """Those that were asked for. The library checks the example call, and gives their types."""
    layouts = op.layouts(*map(_described, values))
    symbols = _symbols_of(signature, values)
    like = next(each for each in values if isinstance(each, torch.Tensor))
    given_leading_axes = [
        _leading_axes(argument, value)
        for argument, value in zip(signature.args, values, strict=True)
        if argument.has_leading_axes and isinstance(value, torch.Tensor)
    ]
    has_wide_indices = is_int64(out_dtype) and any(
        each.dtype == "index" for each in signature.outputs
    )
    made: list[torch.Tensor] = []
    for argument, layout in zip(signature.args, layouts, strict=True):
        if layout is None:
            continue
        dtype, example = layout
        shape = []
        if argument.has_leading_axes and len(example) != len(argument.extents):
            shape = given_leading_axes[0]
        example = example[len(shape) :]
        extents = argument.extents[len(argument.extents) - len(example) :]
        shape = shape + [
            _size_of(*each, symbols, values) for each in zip(extents, example, strict=True)
        ]
        is_named = argument.dtype == "index" if has_wide_indices else not made
        named = out_dtype if is_named else None
        made.append(like.new_empty(shape, dtype=named or TORCH_DTYPES[dtype]))
    return made

"""Any module as a custom operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kiln import _core
from kiln._errors import ArgumentError
from kiln._frameworks import DTYPES
from kiln._signature import Argument, Signature

TORCH_DTYPES = {
    name: getattr(torch, spelled)
    for name, (spelled, *_) in DTYPES.items()
    if hasattr(torch, spelled)
}
DLPACK_DTYPES = {dtype: DTYPES[name][1:] for name, dtype in TORCH_DTYPES.items()}
SCHEMA_TYPES = {bool: "bool", int: "SymInt", float: "float", str: "str"}


def _schema_of(argument: Argument, position: int) -> list[str]:
    """An output is a flag that asks for it. What may be a scalar or a tensor takes two places."""
    name = argument.python_name
    if argument.kind == "out":
        return [f"bool {name}"]
    if argument.kind == "scalar":
        scalar = f"{SCHEMA_TYPES[argument.scalar_type]}? {name}"
        return [scalar, *[f"Tensor? {name}__rows"] * argument.is_per_row]
    written = f"(a{position}!)" * (argument.kind == "inout")
    return [f"Tensor{written}{'?' * argument.is_optional} {name}"]


def _example_of(size: Any) -> Any:
    """What a symbolic size is in the call being traced. Unlike int(), this does not fix it."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


class CustomOperator:
    """It returns a tensor for every output, and an empty one for those that were not asked for."""

    def __init__(self, signature: Signature, op: _core.Op) -> None:
        self.signature, self._op = signature, op
        places = [each for i, arg in enumerate(signature.args) for each in _schema_of(arg, i)]
        self.places = [each.rpartition(" ")[2] for each in places]
        places.append(f"ScalarType? {signature.spare_name('out_dtype')}")
        results = ", ".join(["Tensor"] * len(signature.outputs))
        self.definition = torch.library.custom_op(
            f"kiln::{signature.name}",
            self._run,
            mutates_args=[each.python_name for each in signature.args if each.kind == "inout"],
            schema=f"({', '.join(places)}) -> ({results})",
        )
        self.definition.register_fake(self._trace)

    def function(self) -> Callable[..., Any]:
        operator = getattr(torch.ops.kiln, self.signature.name).default
        # Plain tuples, for torch.compile to trace through.
        roles = tuple(
            (
                each.name,
                each.kind == "out",
                each.is_per_row,
                each.dtype == "u64",
                each.wanted_with(),
            )
            for each in self.signature.args
        )
        always, never = _core.ALWAYS, _core.NEVER

        def call(out_dtype: Any, *values: Any) -> Any:
            passed: list[Any] = []
            wanted = []
            for (name, is_output, is_per_row, is_u64, wanted_with), value in zip(
                roles, values, strict=True
            ):
                is_tensor = isinstance(value, torch.Tensor)
                if is_output and is_tensor:
                    raise ArgumentError(f"kiln.torch allocates '{name}'; give True, or nothing")
                if is_output and value is None:
                    value = wanted_with == always or (
                        wanted_with != never and values[wanted_with] is not None
                    )
                if is_output:
                    wanted.append(value)
                # A schema's integers are signed.
                if is_u64 and isinstance(value, int) and value >= 2**63:
                    value -= 2**64
                passed += (
                    [value] if not is_per_row else [None, value] if is_tensor else [value, None]
                )
            results = operator(*passed, out_dtype)
            if len(wanted) < 2:
                return results
            kept = [result for result, is_wanted in zip(results, wanted, strict=True) if is_wanted]
            return kept[0] if len(kept) == 1 else tuple(kept)

        return self.signature.function(call, ["out_dtype"])

    def _values_from(self, passed: Sequence[Any]) -> list[Any]:
        values, rest = [], iter(passed)
        for argument in self.signature.args:
            value = next(rest)
            if argument.dtype == "u64" and isinstance(value, int):
                value %= 2**64
            rows = next(rest) if argument.is_per_row else None
            values.append(value if rows is None else rows)
        return values

    def _padded(self, values: Sequence[Any], made: Sequence[torch.Tensor]) -> Any:
        like, rest = next(each for each in values if isinstance(each, torch.Tensor)), iter(made)
        results = tuple(
            next(rest) if is_wanted else like.new_empty(0)
            for argument, is_wanted in zip(self.signature.args, values, strict=True)
            if argument.kind == "out"
        )
        return results[0] if len(results) == 1 else results or None

    def _run(self, *passed: Any) -> Any:
        values = self._values_from(passed)
        made = self._op.call(None, passed[-1], *values)
        return self._padded(values, [made] if isinstance(made, torch.Tensor) else made or [])

    def _trace(self, *passed: Any) -> Any:
        """An extent that an input has too stays symbolic. Any other fixes the inputs' sizes."""
        values = self._values_from(passed)
        extents: dict[str, Any] = {}
        for argument, value in zip(self.signature.args, values, strict=True):
            if isinstance(value, torch.Tensor) and not argument.is_per_row:
                extents |= dict(zip(argument.axes[::-1], value.shape[::-1], strict=False))
            elif isinstance(value, int | torch.SymInt):
                extents[argument.name] = value
        made: list[torch.Tensor] = []
        like = next(each for each in values if isinstance(each, torch.Tensor))
        layouts = self._op.layouts(*map(self._described, values))
        for argument, layout in zip(self.signature.args, layouts, strict=True):
            if layout is None:
                continue
            dtype, example = layout
            axes = argument.axes[len(argument.axes) - len(example) :]
            if any(axis not in extents and not axis.isdigit() for axis in axes):
                extents = {name: int(size) for name, size in extents.items()}
            shape = [extents.get(axis, size) for axis, size in zip(axes, example, strict=True)]
            named = None if made else passed[-1]
            made.append(like.new_empty(shape, dtype=named or TORCH_DTYPES[dtype]))
        return self._padded(values, made)

    @staticmethod
    def _described(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return (*DLPACK_DTYPES[value.dtype], [_example_of(size) for size in value.shape])
        return _example_of(value)

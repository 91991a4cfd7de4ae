"""Any module as a custom operator."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from kiln import _core
from kiln._errors import ArgumentError
from kiln._frameworks import dtype_in
from kiln._signature import Argument, Signature
from kiln.torch._tracing import outputs_for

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


def _signed(name: str, value: Any, may_be_negative: bool) -> Any:
    """A u64 as a schema's integer."""
    if not isinstance(value, int | torch.SymInt):
        value = operator.index(value)
    least = -(2**63) if may_be_negative else 0
    if not least <= value < 2**64:
        raise ArgumentError(f"'{name}' must be from {least} to 2**64 - 1")
    # index() makes a constant of it, since a symbol has only 63 bits.
    return value if value < 2**63 else operator.index(value) - 2**64


def _is_one_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() == 1 and not value.requires_grad


def _traced_seed(values: Sequence[Any]) -> torch.Tensor:
    """It is drawn in the graph, or the compiler could merge two calls that look the same."""
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    on_gpus = [each for each in tensors if each.device.type != "cpu"]
    return torch.randint(2**62, (), device=(on_gpus or tensors)[0].device)


def refuse_tangents(values: Sequence[Any]) -> None:
    """A custom operator would drop them without a word."""
    if torch.compiler.is_compiling():
        return
    for each in values:
        if isinstance(each, torch.Tensor) and forward_ad.unpack_dual(each).tangent is not None:
            raise ArgumentError("kiln.torch has no forward-mode gradients")


def _refuse_gradients(written: str, values: Sequence[Any]) -> None:
    """Autograd would go on taking that tensor for what it was."""
    for each in values:
        if isinstance(each, torch.Tensor) and each.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                f"'{written}' is updated in place, which has no gradient; use torch.no_grad()"
            )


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

    def run_with(self, signature: Signature, op: _core.Op) -> None:
        if signature.docstring() != self.signature.docstring():
            raise ArgumentError(f"a different module called '{signature.name}' is registered")
        self._op = op

    def function(self) -> Callable[..., Any]:
        overload = getattr(torch.ops.kiln, self.signature.name).default
        # Plain tuples, for torch.compile to trace through.
        roles = tuple(
            (each.name, each.kind, each.is_per_row, each.dtype == "u64", each.wanted_with())
            for each in self.signature.args
        )
        always, never = _core.ALWAYS, _core.NEVER
        seeds = tuple(each.name for each in self.signature.args if each.is_fresh_seed)

        def call(out_dtype: Any, *values: Any) -> Any:
            refuse_tangents(values)
            passed: list[Any] = []
            wanted = []
            for (name, kind, is_per_row, is_u64, wanted_with), value in zip(
                roles, values, strict=True
            ):
                if value is None and name in seeds and torch.compiler.is_compiling():
                    value = _traced_seed(values)
                if kind == "scalar" and not is_per_row and _is_one_number(value):
                    value = value.item()
                is_tensor = isinstance(value, torch.Tensor)
                if kind == "out" and is_tensor:
                    raise ArgumentError(f"kiln.torch allocates '{name}'; give True, or nothing")
                if kind == "out" and value is None:
                    value = wanted_with == always or (
                        wanted_with != never and values[wanted_with] is not None
                    )
                if kind == "out":
                    wanted.append(value)
                if kind == "inout" and is_tensor:
                    _refuse_gradients(name, values)
                if kind == "scalar" and is_u64 and not is_tensor and value is not None:
                    value = _signed(name, value, is_per_row)
                passed += (
                    [value] if not is_per_row else [None, value] if is_tensor else [value, None]
                )
            results = overload(*passed, dtype_in(torch, out_dtype))
            if len(wanted) < 2:
                return results
            kept = [result for result, is_wanted in zip(results, wanted, strict=True) if is_wanted]
            return kept[0] if len(kept) == 1 else tuple(kept)

        return self.signature.function(call, ["out_dtype"], "kiln.torch")

    def _values_from(self, passed: Sequence[Any]) -> list[Any]:
        values, rest = [], iter(passed)
        for argument in self.signature.args:
            value = next(rest)
            if value is None:
                value = argument.default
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
        values = self._values_from(passed)
        return self._padded(values, outputs_for(self.signature, self._op, values, passed[-1]))

"""The discrete-continuous convolution on the sphere."""

import functools
import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kiln import _core
from kiln._errors import ArgumentError
from kiln._frameworks import adapter_for
from kiln._runtime import Runtime, default_runtime


def _pair(name: str, given: Any) -> tuple[int, int]:
    try:
        first, second = map(operator.index, given)
    except (TypeError, ValueError):
        raise ArgumentError(f"'{name}' is {given!r}; it must be two integers") from None
    if max(abs(first), abs(second)) >= 2**31:
        raise ArgumentError(f"'{name}' is {given!r}, which does not fit in 32 bits")
    return first, second


@dataclass(frozen=True, kw_only=True)
class DiscoFilter:
    """The shapes are rows by longitudes. A transposed layer runs from `out_shape` to `in_shape`."""

    in_shape: tuple[int, int]
    out_shape: tuple[int, int]
    kernel_shape: int | tuple[int, int]
    basis: str = "piecewise linear"
    norm_mode: str = "nodal"
    grid_in: str = "equiangular"
    grid_out: str = "equiangular"
    theta_cutoff: float | None = None
    transposed: bool = False
    # Made here, since torch.compile cannot trace the making.
    _json: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        plain = vars(self)
        if not isinstance(self.kernel_shape, tuple | list):
            plain["kernel_shape"] = (self.kernel_shape, 0)
        for name in "in_shape", "out_shape", "kernel_shape":
            plain[name] = _pair(name, plain[name])
        for name in "basis", "norm_mode", "grid_in", "grid_out":
            if not isinstance(plain[name], str):
                raise ArgumentError(f"'{name}' is {plain[name]!r}; it must be a string")
        if self.theta_cutoff is not None:
            plain["theta_cutoff"] = float(self.theta_cutoff)
        plain["transposed"] = bool(self.transposed)
        plain["_json"] = json.dumps(plain, sort_keys=True)

    def kernel_size(self) -> int:
        """The last extent of a layer's weight."""
        return _core.disco_kernel_size(self)

    def result_shape(self) -> tuple[int, int]:
        return self.in_shape if self.transposed else self.out_shape


def _empty(like: Any, *shape: int) -> Any:
    return adapter_for(type(like)).empty(like, shape, like.dtype)


class DiscoPlan:
    """A filter, laid out for arrays of the type and device of `like`.

    Making one waits for the device, so do it before a graph is captured.
    """

    def __init__(
        self,
        filter: DiscoFilter,
        like: Any,
        *,
        runtime: Runtime | None = None,
        variant: str | None = None,
    ) -> None:
        self.filter, self._runtime, self._variant = filter, runtime or default_runtime(), variant
        self._plan = _core.DiscoPlan(self._runtime._core, filter, like, variant)
        self.kernel_size = self._plan.kernel_size
        self.entries = self._plan.entries  # of the sparse tensor
        # It stands for `like` in a pickle, which should not hold the caller's data.
        self._like = _empty(like, 0) if adapter_for(type(like)).is_known else like

    def __deepcopy__(self, memo: object) -> "DiscoPlan":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        make = functools.partial(DiscoPlan, runtime=self._runtime, variant=self._variant)
        return make, (self.filter, self._like)

    def contract(
        self, x: Any, *, y: Any = None, params: Mapping[str, int] | None = None, stream: Any = None
    ) -> Any:
        """`x` is [B, C, *in_shape], and `y` [B, C, kernel_size, *out_shape]."""
        if allocates := y is None:
            y = _empty(x, *x.shape[:2], self.kernel_size, *self.filter.out_shape)
        self._plan.contract(False, x, y, self._op_for("disco_contract", params), stream, allocates)
        return y

    def contract_adjoint(
        self,
        grad_y: Any,
        *,
        grad_x: Any = None,
        params: Mapping[str, int] | None = None,
        stream: Any = None,
    ) -> Any:
        if allocates := grad_x is None:
            grad_x = _empty(grad_y, *grad_y.shape[:2], *self.filter.in_shape)
        op = self._op_for("disco_contract_adjoint", params)
        self._plan.contract(True, grad_y, grad_x, op, stream, allocates)
        return grad_x

    def _op_for(self, module: str, params: Mapping[str, int] | None) -> _core.Op | None:
        if not params:
            return None
        return self._runtime._open(self._runtime._describe(module), self._variant, params)

    def layer(self, input: Any, weight: Any, bias: Any = None, *, output: Any = None) -> Any:
        """`input` is [B, Cin, nlat, nlon], `weight` [Cout, Cin / groups, K], and `bias` [Cout]."""
        if output is None:
            output = _empty(input, len(input), len(weight), *self.filter.result_shape())
        self._plan.run_layer(input, weight, bias, output, None, None, None, None)
        return output

    def layer_backward(
        self, input: Any, weight: Any, grad_output: Any, wanted: tuple[bool, ...] = (True,) * 3
    ) -> tuple[Any, ...]:
        """The gradients of the input, the weight and the bias; None for those not wanted."""
        shapes = (input.shape, weight.shape, weight.shape[:1])
        gradients = tuple(
            _empty(input, *shape) if is_wanted else None
            for shape, is_wanted in zip(shapes, wanted, strict=True)
        )
        self._plan.run_layer(input, weight, None, None, grad_output, *gradients)
        return gradients

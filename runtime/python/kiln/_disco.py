"""The discrete-continuous convolution on the sphere."""

from typing import Any, NamedTuple

from kiln import _core
from kiln._frameworks import adapter_for
from kiln._runtime import Runtime, default_runtime


class DiscoFilter(NamedTuple):
    """The shapes are rows by longitudes. A transposed layer runs from `out_shape` to `in_shape`."""

    in_shape: tuple[int, int]
    out_shape: tuple[int, int]
    kernel_shape: tuple[int, int]  # the second is 0 for a lone number
    basis: str = "piecewise linear"
    norm_mode: str = "nodal"
    grid_in: str = "equiangular"
    grid_out: str = "equiangular"
    theta_cutoff: float | None = None
    transposed: bool = False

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

    def __init__(self, filter: DiscoFilter, like: Any, runtime: Runtime | None = None) -> None:
        self.filter = filter
        self._plan = _core.DiscoPlan((runtime or default_runtime())._core, filter, like)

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

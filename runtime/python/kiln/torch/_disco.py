"""The DISCO layer, with its gradients."""

import functools
import json
import math
from typing import Any

import torch
from torch import Tensor

from kiln._disco import DiscoFilter, DiscoPlan
from kiln._errors import ArgumentError
from kiln.torch._operator import refuse_tangents


# An operator takes the filter as text, so that a graph that has it stands alone.
@functools.cache
def _plan_for(filter: str, device: torch.device, dtype: torch.dtype) -> DiscoPlan:
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise ArgumentError("a DISCO layer cannot start during a capture; call it once before")
    return DiscoPlan(DiscoFilter(**json.loads(filter)), torch.empty(1, device=device, dtype=dtype))


def _run(input: Tensor, weight: Tensor, bias: Tensor | None, filter: str) -> Tensor:
    return _plan_for(filter, input.device, input.dtype).layer(input, weight, bias)


def _trace(input: Tensor, weight: Tensor, bias: Tensor | None, filter: str) -> Tensor:
    grid = DiscoFilter(**json.loads(filter)).result_shape()
    return input.new_empty(input.shape[0], weight.shape[0], *grid)


def _run_backward(
    input: Tensor, weight: Tensor, grad_output: Tensor, filter: str, wanted: list[bool]
) -> tuple[Tensor, Tensor, Tensor]:
    plan = _plan_for(filter, input.device, input.dtype)
    found = plan.layer_backward(input, weight, grad_output, tuple(wanted))
    of_input, of_weight, of_bias = (input.new_empty(0) if each is None else each for each in found)
    return of_input, of_weight, of_bias


def _trace_backward(
    input: Tensor, weight: Tensor, grad_output: Tensor, filter: str, wanted: list[bool]
) -> tuple[Tensor, ...]:
    shapes = zip((input.shape, weight.shape, weight.shape[:1]), wanted, strict=True)
    return tuple(input.new_empty(shape if is_wanted else 0) for shape, is_wanted in shapes)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, _, ctx.filter = inputs
    ctx.save_for_backward(input, weight)


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:3])
    # Autograd may hand over a broadcast one, which is no argument of the caller's.
    found = _backward(*ctx.saved_tensors, grad_output.contiguous(), ctx.filter, wanted)
    return (
        *(each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)),
        None,
    )


_forward = torch.library.custom_op("kiln::disco_layer", _run, mutates_args=())
_backward = torch.library.custom_op("kiln::disco_layer_backward", _run_backward, mutates_args=())
_forward.register_fake(_trace)
_backward.register_fake(_trace_backward)
_forward.register_autograd(_differentiate, setup_context=_keep)


def disco_layer(
    filter: DiscoFilter, input: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """As `DiscoPlan.layer`. The first call for a filter, device and type makes a plan to keep."""
    refuse_tangents([input, weight, bias])
    if torch.is_autocast_enabled(input.device.type):
        dtype = torch.get_autocast_dtype(input.device.type)
        input, weight = input.to(dtype), weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
    weight, bias = weight.contiguous(), None if bias is None else bias.contiguous()
    # The kernels take any strides between channels, but only packed rows.
    if input.ndim != 4 or (input.stride(3) == 1 and input.stride(2) == input.shape[3]):
        return _forward(input, weight, bias, filter._json)
    output = _forward(input.contiguous(), weight, bias, filter._json)
    # PyTorch's own convolutions keep that format too.
    if input.is_contiguous(memory_format=torch.channels_last):
        return output.contiguous(memory_format=torch.channels_last)
    return output


class DiscoConv(torch.nn.Module):  # type: ignore[misc]
    """A convolution on the sphere, whose weight means what that of torch-harmonics does."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        filter: DiscoFilter,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups != 0 or out_channels % groups != 0:
            raise ArgumentError(f"'groups' is {groups}, which must divide both numbers of channels")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.filter, self.groups = filter, groups
        shape = (out_channels, in_channels // groups, filter.kernel_size())
        self.weight = torch.nn.Parameter(torch.empty(shape))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight, std=1 / math.sqrt(math.prod(self.weight.shape[1:])))
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {self.filter}, groups={self.groups}"

    def forward(self, input: Tensor) -> Tensor:
        # The layer would take a multiple for more groups.
        if input.ndim != 4 or input.shape[1] != self.in_channels:
            raise ArgumentError(f"'input' must be [B, {self.in_channels}, nlat, nlon]")
        return disco_layer(self.filter, input, self.weight, self.bias)

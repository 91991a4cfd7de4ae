"""The products with 4-bit weights, as functions that allocate their outputs, and as a layer."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import kiln
from kiln._errors import ArgumentError
from kiln._frameworks import dtype_in
from kiln.torch._operator import CustomOperator

# A checkpoint's config says this where Kiln says 0.
WHOLE_ROW = -1
USUAL_ZERO_POINT = 8


def _operator_that_is_given_y(name: str) -> CustomOperator:
    """Only y tells the module N, since the packed rows are padded."""
    runtime = kiln.default_runtime()
    signature = runtime._describe(name)
    op = runtime._open(signature)
    signature.outputs.pop().kind = "inout"
    return CustomOperator(signature, op)


W4_OPERATORS = {name: _operator_that_is_given_y(name) for name in ("gemm_w4", "grouped_gemm_w4")}
_gemm_into, _grouped_gemm_into = (each.function() for each in W4_OPERATORS.values())


def _output(a: Tensor, rows: Sequence[int], n: int, gate: str, out_dtype: Any) -> Tensor:
    if n < 0 or (gate != "none" and n % 2 != 0):
        raise ArgumentError(f"'n' is {n}; it must not be negative, and with a gate it must be even")
    return a.new_empty([*rows, n if gate == "none" else n // 2], dtype=dtype_in(torch, out_dtype))


def gemm_w4(
    a: Tensor,
    packed: Tensor,
    packed_scales: Tensor,
    n: int,
    *,
    gate: str = "none",
    out_dtype: Any = None,
    **options: Any,
) -> Tensor:
    """Takes the keywords of `kiln.gemm_w4`, and in place of y the matrix's rows before padding."""
    y = _output(a, a.shape[:-1], n, gate, out_dtype)
    _gemm_into(a, packed, packed_scales, y, gate=gate, **options)
    return y


def grouped_gemm_w4(
    a: Tensor,
    packed: Tensor,
    packed_scales: Tensor,
    n: int,
    *,
    gate: str = "none",
    slots: int = 1,
    out_dtype: Any = None,
    **options: Any,
) -> Tensor:
    """Takes the keywords of `kiln.grouped_gemm_w4`, and `n` as `gemm_w4` does."""
    y = _output(a, [math.prod(a.shape[:-1]) * slots], n, gate, out_dtype)
    _grouped_gemm_into(a, packed, packed_scales, y, gate=gate, slots=slots, **options)
    return y


def _shape_of(codes: Tensor, format: str) -> tuple[int, int]:
    """N and K of the matrix that is stored so."""
    rows, columns = codes.shape
    codes_an_element = 2 * codes.element_size()
    if format in ("gptq", "gptq_v2"):
        return columns, rows * codes_an_element
    if format == "awq":
        return columns * codes_an_element, rows
    return rows, columns * codes_an_element


class LinearW4(torch.nn.Module):  # type: ignore[misc]
    """A linear layer for inference, from a 4-bit checkpoint's tensors as `pack_w4` takes them.

    It packs them on their device. `w_scale` takes NVFP4's tensor scale, as a multiplier.
    """

    def __init__(
        self,
        codes: Tensor,
        scales: Tensor,
        format: str,
        *,
        group_size: int = 128,
        zeros: Tensor | None = None,
        g_idx: Tensor | None = None,
        w_scale: float | Tensor = 1.0,
        bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        if codes.dim() != 2:
            raise ArgumentError(f"LinearW4: 'codes' has {codes.dim()} axes; it must be one matrix")
        self.kind = format if format in ("mxfp4", "nvfp4") else "int4"
        self.group_size = 0 if group_size == WHOLE_ROW else group_size
        order = None if g_idx is None else kiln.order_of_groups(g_idx, self.group_size)
        # Most GPTQ checkpoints store both an order and zero points that only cost time.
        if order is not None and bool((order.diff() == 1).all()):
            order = None
        packed, packed_scales, *more = kiln.pack_w4(
            codes, scales.detach(), format, group_size=self.group_size, zeros=zeros, order=order
        )
        has_zeros = more and bool((more[0] != USUAL_ZERO_POINT).any())
        self.out_features, self.in_features = _shape_of(codes, format)
        self.scale_type = scales.dtype
        self.w_scale, row_scales = 1.0, None
        if isinstance(w_scale, Tensor) and w_scale.numel() != 1:
            row_scales = w_scale.detach().to(codes.device, torch.float32).view(torch.int32)
        else:
            self.w_scale = float(w_scale)
        self.register_buffer("packed", packed)
        self.register_buffer("packed_zeros", more[0] if has_zeros else None)
        self.register_buffer("order", order)
        self.register_buffer("bias", None if bias is None else bias.detach())
        # Scales are kept as integers, because half() and the like would convert floats.
        self.register_buffer("packed_scale_bits", packed_scales.view(torch.uint8))
        self.register_buffer("row_scale_bits", row_scales)

    def forward(self, a: Tensor, *, residual: Tensor | None = None, **options: Any) -> Tensor:
        """For `a` of [..., K]. It takes the other keywords of `gemm_w4`, such as `gate`."""
        # The module cannot tell a shorter row from the padding.
        if a.shape[-1] != self.in_features:
            raise ArgumentError(f"'a' has {a.shape[-1]} columns; it must have {self.in_features}")
        by_row = self.row_scale_bits
        y = gemm_w4(
            a.reshape(-1, a.shape[-1]),
            self.packed,
            self.packed_scale_bits.view(self.scale_type),
            self.out_features,
            kind=self.kind,
            group_size=self.group_size,
            packed_zeros=self.packed_zeros,
            order=self.order,
            w_scale=self.w_scale if by_row is None else by_row.view(torch.float32),
            bias=self.bias,
            residual=None if residual is None else residual.reshape(-1, residual.shape[-1]),
            **options,
        )
        return y.view(*a.shape[:-1], y.shape[-1])

    def extra_repr(self) -> str:
        names = "in_features", "out_features", "kind", "group_size"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

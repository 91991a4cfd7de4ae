"""DISCO plans for PyTorch's tensors, by kiln/disco.h."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_size_t, c_uint8, c_void_p
from typing import NamedTuple

import torch
from peers import (
    DLPACK_CUDA,
    Arg,
    Tensor,
    call,
    call_options,
    dtype_of,
    library,
    runtime,
    tensor_arg,
    view_of,
)

LAYER_TENSORS = "input weight bias output grad_output grad_input grad_weight grad_bias"


class Grid(NamedTuple):
    nlat: int
    nlon: int
    rows: str


class Filter(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("grid_sizes", c_int32 * 4),
        ("grids_and_basis", c_char_p * 3),
        ("kernel_shape", c_int32 * 2),
        ("norm_mode", c_char_p),
        ("theta_cutoff", POINTER(c_double)),
        ("transposed", c_int32),
    )


class Psi(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("kernel_size", c_int32),
        ("grid_sizes", c_int32 * 4),
        ("count", c_size_t),
        ("indices", POINTER(c_int32) * 3),
        ("values", POINTER(c_double)),
    )


class PlanOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_int32 * 2),
        ("dtype", c_uint8 * 4),
        ("piece_bytes", c_size_t),
        ("variant", c_char_p),
    )


class LayerCall(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("transposed", c_int32), ("tensors", POINTER(Tensor) * 8))


def psi_for(fine: Grid, coarse: Grid, basis: str, shape: tuple[int, int], cutoff: float) -> Psi:
    """With `mean` normalisation. It is never freed."""
    wanted = Filter(
        ctypes.sizeof(Filter),
        (fine.nlat, fine.nlon, coarse.nlat, coarse.nlon),
        (fine.rows.encode(), coarse.rows.encode(), basis.encode()),
        shape,
        b"mean",
        ctypes.pointer(c_double(cutoff)),
    )
    psi = POINTER(Psi)()
    call("kiln_disco_psi_create", byref(wanted), byref(psi))
    return psi.contents


class Plan:
    def __init__(self, psi: Psi, dtype: torch.dtype) -> None:
        options = PlanOptions(ctypes.sizeof(PlanOptions), (DLPACK_CUDA, 0), dtype_of(dtype))
        self.handle = c_void_p()
        self.destroy = library().kiln_disco_plan_destroy
        call("kiln_disco_plan_create", runtime(), byref(psi), byref(options), byref(self.handle))

    def __del__(self) -> None:
        self.destroy(self.handle)

    def args(self, source: torch.Tensor, result: torch.Tensor) -> list[Arg]:
        """For disco_contract, or for its adjoint if the source has the basis."""
        table, count = POINTER(Arg)(), c_size_t()
        is_adjoint = source.ndim > result.ndim
        call("kiln_disco_plan_args", self.handle, is_adjoint, byref(table), byref(count))
        return [tensor_arg(source), tensor_arg(result), *table[: count.value]]

    def workspace_for(self, **tensors: torch.Tensor) -> torch.Tensor:
        size = c_size_t()
        call("kiln_disco_layer_workspace", self.handle, byref(layer_call(tensors)), byref(size))
        return torch.empty(size.value, dtype=torch.uint8, device="cuda")

    def layer(self, workspace: torch.Tensor, **tensors: torch.Tensor) -> None:
        call("kiln_disco_layer", self.handle, byref(layer_call(tensors)), call_options(workspace))


def layer_call(tensors: dict[str, torch.Tensor]) -> LayerCall:
    views = (
        ctypes.pointer(view_of(tensors[name])) if name in tensors else None
        for name in LAYER_TENSORS.split()
    )
    return LayerCall(ctypes.sizeof(LayerCall), 0, tuple(views))

"""What a 4-bit checkpoint needs on the host."""

from typing import Any

from kiln import _core
from kiln._errors import ArgumentError
from kiln._frameworks import adapter_for


def order_of_groups(g_idx: Any, group_size: int = 128) -> Any:
    """The `order` for `pack_w4` and `gemm_w4`, from a `g_idx`, which names each column's group.

    It is an array of i32 on the same device. The groups must be whole, apart from the last.
    """
    groups = g_idx.tolist() if getattr(g_idx, "ndim", None) == 1 else None
    if groups is None or not all(type(each) is int and abs(each) < 2**31 for each in groups):
        raise ArgumentError("'g_idx' must be an array with a group's number for each column")
    return adapter_for(type(g_idx)).integers(g_idx, _core.order_of_groups(groups, group_size))

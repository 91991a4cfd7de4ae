"""GPU operators, compiled on first use, on the arrays of PyTorch, CuPy and NumPy.

Every module is a function here, such as `kiln.sample`; `help` shows its arguments.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln._core import PACKED_W4_VERSION, BoundCall, rope_table
from kiln._core import version as __version__
from kiln._disco import DiscoFilter, DiscoPlan
from kiln._errors import (
    ArgumentError,
    CancelledError,
    CompileError,
    Error,
    NotFoundError,
    NotPrecompiledError,
    OutOfMemoryError,
    TimedOutError,
)
from kiln._events import Event
from kiln._redis import RedisStore
from kiln._remote import RemoteStore
from kiln._runtime import Runtime, Stats, default_runtime
from kiln._serving import bind, prepare, prepare_in_background
from kiln._w4 import order_of_groups

if TYPE_CHECKING:
    from kiln._communicator import Communicator, CommunicatorInfo
    from kiln._functions import *  # noqa: F403

__all__ = [
    "PACKED_W4_VERSION",
    "ArgumentError",
    "BoundCall",
    "CancelledError",
    "Communicator",
    "CommunicatorInfo",
    "CompileError",
    "DiscoFilter",
    "DiscoPlan",
    "Error",
    "Event",
    "NotFoundError",
    "NotPrecompiledError",
    "OutOfMemoryError",
    "RedisStore",
    "RemoteStore",
    "Runtime",
    "Stats",
    "TimedOutError",
    "__version__",
    "bind",
    "default_runtime",
    "get_include",
    "order_of_groups",
    "prepare",
    "prepare_in_background",
    "rope_table",
]


def get_include() -> str:
    """The folder in which an editor or a compiler finds the device library, as <kiln/...>."""
    return str(Path(__file__).parent / "include")


def __getattr__(name: str) -> Callable[..., Any]:
    # Most programs have one device, and should not pay for this import.
    if name in ("Communicator", "CommunicatorInfo"):
        from kiln import _communicator

        kind: type = getattr(_communicator, name)
        return kind
    if name.startswith("_") or name in ("jax", "torch", "transformers"):
        raise AttributeError(f"kiln has no {name}, unless it is imported")
    try:
        function = globals()[name] = default_runtime()._function(name)
    except NotFoundError as error:
        raise AttributeError(str(error)) from None
    return function


def __dir__() -> list[str]:
    return sorted({*__all__, *(each.name for each in default_runtime()._callable())})

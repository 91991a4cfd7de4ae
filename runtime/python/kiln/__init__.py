"""GPU operators, compiled on first use, on the arrays of PyTorch, CuPy and NumPy.

Every module is a function here, such as `kiln.sample`; `help` shows its arguments.
"""

from collections.abc import Callable
from typing import Any

from kiln._core import version as __version__
from kiln._disco import DiscoFilter, DiscoPlan
from kiln._errors import ArgumentError, CompileError, Error, NotFoundError
from kiln._runtime import Runtime, Stats, default_runtime

__all__ = [
    "ArgumentError",
    "CompileError",
    "DiscoFilter",
    "DiscoPlan",
    "Error",
    "NotFoundError",
    "Runtime",
    "Stats",
    "__version__",
    "default_runtime",
]


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_") or name == "torch":
        raise AttributeError(f"kiln has no {name}, unless it is imported")
    function: Callable[..., Any] = getattr(default_runtime(), name)
    globals()[name] = function
    return function


def __dir__() -> list[str]:
    return sorted({*__all__, *default_runtime().modules()})

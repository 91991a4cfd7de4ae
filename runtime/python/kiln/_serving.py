"""Doing a call's slow parts ahead of it."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from kiln import _core
from kiln._errors import ArgumentError

Arguments = ParamSpec("Arguments")


def _like(function: Callable[..., Any], action: Callable[..., Any]) -> Callable[..., Any]:
    """A function with that one's arguments, but no stream, which calls `action(op, ...)`."""
    if not hasattr(function, "_opened"):
        raise ArgumentError(
            f"'function' is {function!r}; give a module's, such as kiln.sample or runtime.op(name)"
        )
    signature, op = function._opened
    alike: Callable[..., Any] = signature.function(
        functools.partial(action, op), ["out_dtype"], "kiln"
    )
    return alike


def prepare(
    function: Callable[Arguments, Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> None:
    """Compiles and loads what `function(*args, **kwargs)` would run, and runs nothing."""
    _like(function, lambda op, *values: op.prepare(False, *values))(*args, **kwargs)


def prepare_in_background(
    function: Callable[Arguments, Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> None:
    """As `prepare`, but returns at once. The runtime's `wait` raises any failure."""
    _like(function, lambda op, *values: op.prepare(True, *values))(*args, **kwargs)


def bind(
    function: Callable[Arguments, Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> _core.BoundCall:
    """Checks, compiles and loads a call, and allocates for it. Calling the result launches it.

    The result keeps the arrays' memory and the scalars' values.
    """
    bound: _core.BoundCall = _like(function, _core.BoundCall)(*args, **kwargs)
    return bound

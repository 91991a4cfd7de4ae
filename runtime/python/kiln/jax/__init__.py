"""Kiln's modules as JAX's functions, which XLA calls on its own stream.

`kiln.jax.sample` and the rest take what `kiln.sample` does. They return their outputs, and the new
values of the arguments that they update.
"""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from kiln._errors import ArgumentError, NotFoundError
from kiln._runtime import Runtime, default_runtime
from kiln.jax._disco import disco_layer
from kiln.jax._hstu import with_gradient
from kiln.jax._operator import Operator

__all__ = ["disco_layer", "op"]


def op(
    name: str,
    runtime: Runtime | None = None,
    *,
    variant: str | None = None,
    params: Mapping[str, int] | None = None,
) -> Callable[..., Any]:
    """The function of any runtime's module. That runtime then lasts as long as the process."""
    return _function(runtime or default_runtime(), name, variant, json.dumps(dict(params or {})))


@functools.cache
def _function(runtime: Runtime, name: str, variant: str | None, params: str) -> Callable[..., Any]:
    signature = runtime._describe(name)
    if any(each.is_symmetric for each in signature.args):
        raise ArgumentError(f"'{name}' needs a communicator's heap, which JAX cannot hold")
    call: Callable[..., Any] = Operator(runtime, signature, variant, json.loads(params))
    if name == "hstu_attention":
        call = with_gradient(signature, call, op("hstu_attention_backward", runtime))
    return signature.function(call, ["out_dtype"], "kiln.jax")


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(f"kiln.jax has no {name}")
    try:
        function = globals()[name] = op(name)
    except (NotFoundError, ArgumentError) as error:
        raise AttributeError(str(error)) from None
    return function


def __dir__() -> list[str]:
    return sorted({*__all__, *(each.name for each in default_runtime()._callable())})

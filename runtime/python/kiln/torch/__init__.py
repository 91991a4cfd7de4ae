"""Kiln's modules as PyTorch's custom operators, for torch.compile, CUDA graphs and autograd.

`kiln.torch.sample` and the rest take what `kiln.sample` does, but always allocate their outputs.
"""

from collections.abc import Callable
from typing import Any

import torch

from kiln._errors import ArgumentError
from kiln._runtime import Runtime, default_runtime
from kiln._signature import Signature
from kiln.torch._disco import DiscoConv, disco_layer
from kiln.torch._hstu import add_gradient
from kiln.torch._operator import CustomOperator
from kiln.torch._w4 import W4_OPERATORS, LinearW4, gemm_w4, grouped_gemm_w4

__all__ = ["DiscoConv", "LinearW4", "disco_layer", "gemm_w4", "grouped_gemm_w4", "register"]

_operators: dict[str, CustomOperator] = dict(W4_OPERATORS)


def _is_taken(name: str) -> bool:
    return name in globals() or hasattr(torch.ops.kiln, name)


def register(name: str, runtime: Runtime | None = None) -> Callable[..., Any]:
    """Makes a module `torch.ops.kiln.NAME`, and returns its function.

    Those of the default runtime are registered already, unless they were added since the import.
    Registering one again moves it to that runtime.
    """
    runtime = runtime or default_runtime()
    return _register(runtime._describe(name), runtime)


def _register(signature: Signature, runtime: Runtime) -> Callable[..., Any]:
    name, op = signature.name, runtime._open(signature)
    if name in _operators:
        _operators[name].run_with(signature, op)
    elif _is_taken(name):
        raise ArgumentError(f"kiln.torch has another use for the name '{name}'")
    else:
        _operators[name] = CustomOperator(signature, op)
        globals()[name] = _operators[name].function()
    function: Callable[..., Any] = globals()[name]
    return function


def __getattr__(name: str) -> Callable[..., Any]:
    raise AttributeError(f"kiln.torch has no {name}; kiln.torch.register adds a module")


def _register_all() -> None:
    for signature in default_runtime()._callable():
        has_input = any(each.is_positional and each.kind != "scalar" for each in signature.args)
        if has_input and not _is_taken(signature.name):
            _register(signature, default_runtime())
    add_gradient(_operators["hstu_attention"], _operators["hstu_attention_backward"])


_register_all()

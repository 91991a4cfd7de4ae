"""Kiln's modules as PyTorch's custom operators, for torch.compile, CUDA graphs and autograd.

`kiln.torch.sample` and the rest take what `kiln.sample` does, but always allocate their outputs.
"""

from collections.abc import Callable
from typing import Any

from kiln._runtime import Runtime, default_runtime
from kiln.torch._disco import DiscoConv, disco_layer
from kiln.torch._hstu import add_gradient
from kiln.torch._operator import CustomOperator

__all__ = ["DiscoConv", "disco_layer", "register"]

_operators: dict[str, CustomOperator] = {}


def register(name: str, runtime: Runtime | None = None) -> Callable[..., Any]:
    """Makes a module `torch.ops.kiln.NAME`, and returns its function.

    Those of the default runtime are registered already, unless they were added since the import.
    """
    _operators[name] = CustomOperator(*(runtime or default_runtime())._open(name))
    function = globals()[name] = _operators[name].function()
    return function


def __getattr__(name: str) -> Callable[..., Any]:
    raise AttributeError(f"kiln.torch has no {name}; kiln.torch.register adds a module")


def _register_all() -> None:
    for name in default_runtime().modules():
        signature, _ = default_runtime()._open(name)
        has_input = any(each.is_positional and each.kind != "scalar" for each in signature.args)
        if has_input and not any(each.is_symmetric for each in signature.args):
            register(name)
    add_gradient(_operators["hstu_attention"], _operators["hstu_attention_backward"])


_register_all()

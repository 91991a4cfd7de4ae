"""The gradient of hstu_attention."""

from typing import Any

import torch

from kiln._errors import ArgumentError
from kiln.torch._operator import CustomOperator


def add_gradient(forward: CustomOperator, backward: CustomOperator) -> None:
    gradients_of = backward.function()

    def keep(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        given = dict(zip(forward.places, inputs, strict=False))
        del given["out"]
        ctx.names = [name for name, value in given.items() if isinstance(value, torch.Tensor)]
        ctx.save_for_backward(*(given.pop(name) for name in ctx.names))
        ctx.others = given

    def differentiate(ctx: Any, dout: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        given = ctx.others | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        if given.pop("last_queries"):
            raise ArgumentError("hstu_attention has no gradient with 'last_queries'")
        names = [
            "q",
            "k",
            "v",
            *(each for each in ("ts_weights", "pos_weights") if each in ctx.names),
        ]
        # Autograd may hand over a broadcast one, which is no argument of the caller's.
        found = dict(zip(names, gradients_of(dout=dout.contiguous(), **given), strict=True))
        return (*(found.get(name) for name in forward.places), None)

    forward.definition.register_autograd(differentiate, setup_context=keep)

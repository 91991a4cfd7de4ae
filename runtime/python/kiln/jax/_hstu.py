"""The gradient of hstu_attention."""

from collections.abc import Callable
from typing import Any

import jax

from kiln._errors import ArgumentError
from kiln._signature import Signature
from kiln.jax._ffi import varying_with

DIFFERENTIABLE = ("q", "k", "v", "ts_weights", "pos_weights")


def with_gradient(
    signature: Signature, forward: Callable[..., Any], gradients_of: Callable[..., Any]
) -> Callable[..., Any]:
    names = [each.name for each in signature.args]
    tensors = {each.name for each in signature.args if each.kind != "scalar"}

    def call(out_dtype: Any, *values: Any) -> Any:
        given = dict(zip(names, values, strict=True))
        # Only what may be traced goes through JAX, so the scalars stay numbers.
        arrays = {name: given[name] for name in tensors if isinstance(given[name], jax.Array)}
        others = {name: value for name, value in given.items() if name not in arrays}

        def run(arrays: dict[str, Any]) -> Any:
            return forward(out_dtype, *map((others | arrays).get, names))

        def differentiate(arrays: dict[str, Any], dout: Any) -> tuple[dict[str, Any]]:
            keywords = others | arrays
            del keywords["out"]
            if keywords.pop("last_queries"):
                raise ArgumentError("hstu_attention has no gradient with 'last_queries'")
            present = [name for name in DIFFERENTIABLE if keywords[name] is not None]
            found = dict(zip(present, gradients_of(dout=dout, **keywords), strict=True))
            return ({name: found.get(name) for name in arrays},)

        attend = jax.custom_vjp(run)
        attend.defvjp(lambda arrays: (run(arrays), arrays), differentiate)
        return attend(varying_with(arrays, arrays))

    return call

"""Refuses the models and the calls whose results would be wrong."""

from collections.abc import Mapping
from typing import Any

import torch

from kiln._errors import ArgumentError
from kiln.transformers._families import REPLACEMENTS
from kiln.transformers._layers import activation_of
from kiln.transformers._masks import KeyRanges

CUSTOM_MASK = "Kiln cannot run a custom mask, such as a 4-D one; give a 2-D attention_mask, or none"
_NO_ATTENTIONS = "Kiln never forms the attention weights, so it cannot give output_attentions"
_ONLY_CAUSAL = "Kiln runs these models with causal attention only, not bidirectional attention"

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# These are the bounds of `attention` and `moe_route`, by the names that the configs use.
_LIMITS = {
    "head_dim": 512,
    "attn_logit_softcapping": 1000,
    "num_experts": 1024,
    "num_local_experts": 1024,
    "num_experts_per_tok": 32,
}


def check_model(model: Any, decoder: Any) -> None:
    if getattr(model.config, "quantization_config", None) is not None:
        raise ArgumentError("Kiln cannot patch a quantised model; load it dequantised")
    _check_config(decoder.config)
    _check_weights(decoder)
    _check_layers(decoder)


def _check_config(config: Any) -> None:
    if config.output_attentions:
        raise ArgumentError(_NO_ATTENTIONS)
    is_bidirectional = getattr(config, "use_bidirectional_attention", False)
    if is_bidirectional or not getattr(config, "is_causal", True):
        raise ArgumentError(_ONLY_CAUSAL)
    for name, limit in _LIMITS.items():
        value = getattr(config, name, None)
        if value is not None and not 0 <= value <= limit:
            raise ArgumentError(f"{name} is {value}, but Kiln takes from 0 to {limit}")


def _check_weights(decoder: Any) -> None:
    for name, weight in decoder.named_parameters():
        if weight.is_meta:
            raise ArgumentError(f"'{name}' is offloaded or not loaded, so Kiln cannot read it")
        if type(weight) is not torch.nn.Parameter:
            raise ArgumentError(
                f"'{name}' is a {type(weight).__name__}; Kiln cannot patch quantised or "
                "sharded weights"
            )
        if weight.dtype not in _DTYPES:
            raise ArgumentError(
                f"'{name}' is {weight.dtype}; Kiln patches weights of bfloat16, float16 or "
                "float32, and no quantised ones"
            )
    devices = {weight.device for weight in decoder.parameters()}
    if len(devices) > 1 or any(each.type not in ("cpu", "cuda") for each in devices):
        names = " and ".join(sorted(map(str, devices)))
        raise ArgumentError(f"the weights are on {names}; Kiln needs them on one GPU or the CPU")


def _check_layers(decoder: Any) -> None:
    """Code that is not transformers' own may compute anything, or read masks in its own way."""
    for name, module in decoder.layers.named_modules(prefix="layers"):
        kind = type(module)
        if hasattr(module, "act_fn"):
            activation_of(module)
        # The projections are still called as they are, so they may be of any kind.
        if module is decoder.layers or "_proj" in name or name.endswith(".act_fn"):
            continue
        if kind.__module__ != type(decoder).__module__ and kind not in REPLACEMENTS.values():
            raise ArgumentError(f"'{name}' is a {kind.__name__}, which Kiln does not know")
        if "forward" in vars(module):
            raise ArgumentError(
                f"the forward of '{name}' has been replaced, by offloading or another patch"
            )


def check_inference(model: Any, arguments: Mapping[str, Any]) -> None:
    if model.training:
        raise ArgumentError("Kiln cannot run a model in training mode; call model.eval()")
    if torch.is_grad_enabled():
        inputs = [*model.parameters(), arguments.get("inputs_embeds")]
        if any(each is not None and each.requires_grad for each in inputs):
            raise ArgumentError("a patched model has no gradients; call it under torch.no_grad()")


def check_masking(arguments: Mapping[str, Any]) -> None:
    if arguments.get("cu_seq_lens_q") is not None or arguments.get("cu_seq_lens_k") is not None:
        raise ArgumentError("a patched model cannot run packed sequences; pad them on the left")
    if arguments.get("pixel_values") is not None:
        raise ArgumentError("Kiln cannot run the mask of images, so it takes no pixel_values")
    check_options(arguments)
    given = arguments.get("attention_mask")
    for mask in given.values() if isinstance(given, dict) else [given]:
        is_padding = mask is given and (mask is None or getattr(mask, "ndim", None) == 2)
        if not is_padding and not isinstance(mask, KeyRanges):
            raise ArgumentError(CUSTOM_MASK)


def check_options(options: Mapping[str, Any]) -> None:
    """These are the keywords that a model passes on to its attention."""
    if options.get("dropout"):
        raise ArgumentError("Kiln's attention has no dropout; call model.eval()")
    if options.get("output_attentions"):
        raise ArgumentError(_NO_ATTENTIONS)
    if options.get("is_causal") is False:
        raise ArgumentError(_ONLY_CAUSAL)

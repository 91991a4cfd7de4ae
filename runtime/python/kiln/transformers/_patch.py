"""Changes a model in place, once every check has passed."""

import copy
import inspect
from typing import Any, TypeVar

import torch
from transformers import PreTrainedModel

from kiln._errors import ArgumentError
from kiln.transformers._attention import BACK_END
from kiln.transformers._families import DECODERS, FAMILY_NAMES, GEMMA3_WITH_VISION, REPLACEMENTS
from kiln.transformers._layers import GptOssExperts
from kiln.transformers._masks import without_right_padding
from kiln.transformers._refusals import check_inference, check_masking, check_model

Model = TypeVar("Model")


def patch(model: Model) -> Model:
    """Makes a loaded model use Kiln's attention, norms, gating and experts, and returns it.

    It takes Llama, Mistral, Qwen3, Qwen3-MoE, Gemma 2, Gemma 3 and gpt-oss, for inference.
    A model that Kiln cannot run raises `kiln.ArgumentError` and is left unchanged, and a call
    that it cannot run raises the same later. Patching a model again does no harm.
    """
    base, decoder = _parts_of(model)
    check_model(model, decoder)

    # Only this step allocates, and its result is valid with or without the rest.
    for module in decoder.modules():
        if issubclass(REPLACEMENTS.get(type(module), type(module)), GptOssExperts):
            GptOssExperts.transpose_storage(module)
    for module in decoder.modules():
        if type(module) in REPLACEMENTS:
            module.__class__ = REPLACEMENTS[type(module)]
    if decoder.config._attn_implementation != BACK_END:
        _unshare_configs(model)
        decoder.config._attn_implementation = BACK_END
    for module in base, decoder:
        if not any(isinstance(hook, _BeforeCall) for hook in module._forward_pre_hooks.values()):
            module.register_forward_pre_hook(_BeforeCall(module), with_kwargs=True)
    return model


def _parts_of(model: Any) -> tuple[Any, Any]:
    """The model without its head, and its decoder. They differ only beside a vision tower."""
    base: Any = model.base_model if isinstance(model, PreTrainedModel) else None
    decoder = base.language_model if type(base) is GEMMA3_WITH_VISION else base
    if type(decoder) not in DECODERS:
        raise ArgumentError(
            f"Kiln patches transformers' own {FAMILY_NAMES}, but not {type(model).__name__}"
        )
    return base, decoder


def _unshare_configs(model: Any) -> None:
    """The config names the attention back end, and models made from one config all share it."""
    holders = [each for each in model.modules() if "config" in vars(each)]
    # One copy of the whole list keeps the links among the configs.
    configs = copy.deepcopy([each.config for each in holders])
    for holder, config in zip(holders, configs, strict=True):
        holder.config = config


class _BeforeCall:
    """A hook that checks a call before the first layer, so that a refusal spoils no cache."""

    def __init__(self, module: Any) -> None:
        self._names = tuple(inspect.signature(module.forward).parameters)

    def __call__(
        self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[()], dict[str, Any]]:
        arguments = dict(**dict(zip(self._names, args, strict=False)), **kwargs)
        check_inference(module, arguments)
        # A back end that has been selected since the patch has its own rules for masks.
        if getattr(module, "language_model", module).config._attn_implementation != BACK_END:
            return (), arguments
        check_masking(arguments)
        mask = arguments.get("attention_mask")
        if isinstance(mask, torch.Tensor) and arguments.get("past_key_values") is None:
            arguments["attention_mask"] = without_right_padding(mask)
        return (), arguments

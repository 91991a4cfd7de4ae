"""The architectures that can be patched, and which of their classes Kiln replaces."""

from importlib import import_module
from typing import Any

from kiln.transformers import _layers

# Each decoder is in the folder of transformers.models that it is listed with.
_FAMILIES: dict[tuple[str, str], dict[str, type]] = {
    ("llama", "LlamaModel"): {"LlamaRMSNorm": _layers.Norm, "LlamaMLP": _layers.GatedMlp},
    ("mistral", "MistralModel"): {"MistralRMSNorm": _layers.Norm, "MistralMLP": _layers.GatedMlp},
    ("qwen3", "Qwen3Model"): {"Qwen3RMSNorm": _layers.Norm, "Qwen3MLP": _layers.GatedMlp},
    ("qwen3_moe", "Qwen3MoeModel"): {
        "Qwen3MoeRMSNorm": _layers.Norm,
        "Qwen3MoeMLP": _layers.GatedMlp,
        "Qwen3MoeTopKRouter": _layers.QwenRouter,
        "Qwen3MoeExperts": _layers.QwenExperts,
    },
    ("gemma2", "Gemma2Model"): {"Gemma2RMSNorm": _layers.GemmaNorm, "Gemma2MLP": _layers.GatedMlp},
    ("gemma3", "Gemma3TextModel"): {
        "Gemma3RMSNorm": _layers.GemmaNorm,
        "Gemma3MLP": _layers.GatedMlp,
    },
    ("gpt_oss", "GptOssModel"): {
        "GptOssRMSNorm": _layers.Norm,
        "GptOssTopKRouter": _layers.GptOssRouter,
        "GptOssExperts": _layers.GptOssExperts,
    },
}
FAMILY_NAMES = "Llama, Mistral, Qwen3, Qwen3-MoE, Gemma 2, Gemma 3 and gpt-oss"


def _class_in(folder: str, name: str) -> Any:
    return getattr(import_module(f"transformers.models.{folder}.modeling_{folder}"), name)


def _subclass(original: type, layer: type) -> type:
    """It derives from the original, since transformers finds what to record with isinstance."""
    name = f"Kiln{original.__name__}"
    # Pickle looks a class up by its module and name.
    made = globals()[name] = type(name, (layer, original), {"__module__": __name__})
    return made


DECODERS = tuple(_class_in(folder, decoder) for folder, decoder in _FAMILIES)
MODEL_TYPES = tuple(decoder.config_class.model_type for decoder in DECODERS)
# Gemma 3 from 4B up loads as this, with a vision tower beside its decoder.
GEMMA3_WITH_VISION = _class_in("gemma3", "Gemma3Model")
REPLACEMENTS: dict[type, type] = {
    _class_in(folder, name): _subclass(_class_in(folder, name), layer)
    for (folder, _), layers in _FAMILIES.items()
    for name, layer in layers.items()
}

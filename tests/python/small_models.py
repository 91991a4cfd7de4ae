"""Small random models of each family that `kiln.transformers` patches."""

import copy

import torch
import transformers

import kiln.transformers

VOCABULARY, WINDOW = 96, 5
# The families share their sizes, so that they also share most of their kernels.
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {"mlp_bias": True, "attention_bias": True},
    "mistral": {"sliding_window": WINDOW},
    "qwen3": {"use_sliding_window": True, **ALTERNATING},
    "qwen3_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 48,
        "mlp_only_layers": [0],
    },
    "gemma2": {"attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 9, **ALTERNATING},
    "gemma3_text": {"query_pre_attn_scalar": 9, **ALTERNATING},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, **ALTERNATING},
}


def config_of(family, **changes):
    return transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family] | changes)


def model_from(config, kind=transformers.AutoModelForCausalLM):
    """Its weights are large enough for caps, clamps, sinks and biases to change the logits."""
    torch.manual_seed(0)
    model = kind.from_config(config, attn_implementation="eager", experts_implementation="eager")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(0, 4 if "gate_up_proj_bias" in name else 1 if weight.ndim == 1 else 0.2)
    return model.eval()


def model_of(family, **changes):
    return model_from(config_of(family, **changes))


def gemma3_with_vision():
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    return model_from(
        transformers.Gemma3Config(
            text_config=config_of("gemma3_text"), vision_config=vision, mm_tokens_per_image=4
        )
    )


def patched_copy(model):
    return kiln.transformers.patch(copy.deepcopy(model))


def prompts(*lengths, device="cpu"):
    """They are padded on the left."""
    width = max(lengths)
    generator = torch.Generator().manual_seed(1)
    ids = torch.randint(1, VOCABULARY, (len(lengths), width), generator=generator)
    mask = (torch.arange(width) >= width - torch.tensor(lengths)[:, None]).long()
    return {"input_ids": (ids * mask).to(device), "attention_mask": mask.to(device)}

"""The models and calls that `kiln.transformers` refuses."""

import pytest
import torch
import transformers
from small_models import gemma3_with_vision, model_from, model_of, prompts
from transformers.masking_utils import create_causal_mask

import kiln
from kiln.transformers import patch


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def refused(words):
    return pytest.raises(kiln.ArgumentError, match=words)


def state_of(model):
    return (
        [(type(each), len(each._forward_pre_hooks)) for each in model.modules()],
        [(id(each), each.stride()) for each in model.parameters()],
        id(model.config),
        model.config._attn_implementation,
    )


def check_refused_and_unchanged(model, words):
    before = state_of(model)
    with refused(words):
        patch(model)
    assert state_of(model) == before


def test_other_architectures():
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=96)
    check_refused_and_unchanged(model_from(config), "not GPT2LMHeadModel")
    with refused("not Linear"):
        patch(torch.nn.Linear(2, 2))


def test_another_architecture_that_names_the_back_end():
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=96)
    model = model_from(config)
    model.set_attn_implementation("kiln")
    with refused("not 'gpt2'"):
        model(**prompts(4))


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("llama", {"hidden_act": "mish"}, "activation Mish"),
        ("qwen3_moe", {"hidden_act": "relu2", "mlp_only_layers": []}, "activation ReLUSquared"),
        ("llama", {"head_dim": 514}, "head_dim is 514"),
        ("llama", {"is_causal": False}, "bidirectional"),
        ("llama", {"output_attentions": True}, "output_attentions"),
        ("gemma2", {"attn_logit_softcapping": 2000.0}, "attn_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "bidirectional"),
        ("gpt_oss", {"num_local_experts": 40, "num_experts_per_tok": 33}, "num_experts_per_tok"),
        ("gpt_oss", {"quantization_config": {"quant_method": "mxfp4"}}, "quantised"),
    ],
)
def test_configs(family, changes, words):
    check_refused_and_unchanged(model_of(family, **changes), words)


class PackedWeight(torch.nn.Parameter):
    pass


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda layer: layer.to("meta"), "layers.1.* is offloaded"),
        (lambda layer: layer.double(), "layers.1.* is torch.float64"),
        (lambda layer: layer.to(torch.float8_e4m3fn), "quantised"),
        (lambda layer: setattr(layer.mlp.router, "bias", PackedWeight()), "is a PackedWeight"),
        (lambda layer: setattr(layer.mlp, "experts", torch.nn.Identity()), "is a Identity"),
        (lambda layer: setattr(layer.mlp, "forward", print), "'layers.1.mlp' has been replaced"),
    ],
)
def test_a_last_layer_that_kiln_cannot_run(change, words):
    model = model_of("gpt_oss")
    change(model.model.layers[-1])
    check_refused_and_unchanged(model, words)


def test_weights_on_two_devices(gpu):
    model = model_of("llama")
    model.model.layers[-1].to(gpu)
    check_refused_and_unchanged(model, "on cpu and cuda:0")


def test_training_and_dropout():
    model = patch(model_of("llama", attention_dropout=0.1))
    with refused("training"):
        model.train()(**prompts(4))
    model.eval().model.layers[0].train()
    with refused("dropout"):
        model(**prompts(4))


def test_gradients():
    model = patch(model_of("llama"))
    with torch.enable_grad():
        with refused("gradients"):
            model(**prompts(4))
        model.model.requires_grad_(False)
        with refused("gradients"):
            model(inputs_embeds=torch.zeros(1, 4, 32, requires_grad=True))
        # A head can still be trained over the frozen model.
        model(**prompts(4)).logits.sum().backward()


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"output_attentions": True}, "output_attentions"),
        ({"is_causal": False}, "bidirectional"),
        ({"cu_seq_lens_q": torch.tensor([0, 2, 4])}, "packed sequences"),
        ({"attention_mask": torch.zeros(1, 1, 4, 4)}, "custom mask"),
        ({"attention_mask": torch.ones(1, 4, 4)}, "custom mask"),
        ({"attention_mask": {"full_attention": None}}, "custom mask"),
        ({"attention_mask": torch.tensor([[1, 0, 1, 1]])}, "holes"),
        ({"attention_mask": torch.tensor([[1, 1, 1, 0]])}, "right padding"),
        ({"attention_mask": torch.tensor([[1, 1]])}, "covers the cached tokens"),
    ],
)
def test_a_refused_call_leaves_its_cache_empty(family, arguments, words):
    model = patch(model_of(family))
    cache = transformers.DynamicCache(config=model.config)
    with refused(words):
        model(**prompts(4) | arguments, past_key_values=cache)
    assert cache.get_seq_length() == 0


def test_holes_before_right_padding(device):
    model, ids = patch(model_of("llama").to(device)), prompts(4, device=device)["input_ids"]
    with refused("holes"):
        model.model(ids, torch.tensor([[1, 0, 1, 0]], device=device))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generating_from_right_padding(cache, device):
    model, inputs = patch(model_of("mistral").to(device)), prompts(8, 6, device=device)
    inputs = {name: each.flip(1) for name, each in inputs.items()}
    with refused("right padding"):
        model.generate(**inputs, max_new_tokens=1, cache_implementation=cache)


def test_holes_in_a_compiled_call():
    """It runs only on the CPU, since a failed assertion on a GPU would spoil the later tests."""
    model = torch.compile(patch(model_of("llama")), fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="holes"):
        model(prompts(4)["input_ids"], torch.tensor([[1, 0, 1, 1]]))


def test_sequences_packed_by_their_positions():
    model, positions = patch(model_of("llama")), torch.tensor([[0, 1, 0, 1]])
    with refused("packed sequences"):
        model(prompts(4)["input_ids"], position_ids=positions, use_cache=False)


def test_a_mask_function_of_the_users():
    config = patch(model_of("llama")).config
    with refused("custom mask function"):
        create_causal_mask(
            config, torch.zeros(1, 4, 32), None, None, or_mask_function=lambda b, h, q, k: k < 2
        )


def test_the_paged_back_end_outside_continuous_batching():
    model = patch(model_of("llama"))
    model.set_attn_implementation("paged|kiln")
    with refused("only generate_batch"):
        model(**prompts(4, 2))


def test_images():
    model, inputs = patch(gemma3_with_vision()), prompts(6)
    with refused("pixel_values"):
        model(**inputs, pixel_values=torch.zeros(1, 3, 8, 8))
    with refused("image tokens"):
        model(**inputs, token_type_ids=torch.tensor([[0, 1, 1, 1, 1, 0]]))

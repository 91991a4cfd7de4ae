"""Patched models against transformers' eager ones."""

import copy
import pickle
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers
from small_models import (
    FAMILIES,
    config_of,
    gemma3_with_vision,
    model_from,
    model_of,
    patched_copy,
    prompts,
)
from torch.utils._python_dispatch import TorchDispatchMode

from kiln.transformers import patch

each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    with torch.no_grad():
        yield


class CountedOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator.name()] += 1
        return operator(*args, **kwargs or {})


def check_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=2e-4)


def check_logits(patched, original, inputs):
    is_real = inputs["attention_mask"].bool()
    found = patched(**inputs).logits
    assert found.isfinite().all()
    check_close(found[is_real], original(**inputs).logits[is_real])


def generated(model, inputs, **options):
    options = {"max_new_tokens": 5, "disable_compile": "compile_config" not in options} | options
    return model.generate(**inputs, **options, return_dict_in_generate=True, output_logits=True)


def check_same_text(found, wanted):
    """A random model may repeat one token whatever it sees, so each step's logits are checked."""
    assert torch.equal(found.sequences, wanted.sequences)
    check_close(found.logits, wanted.logits)


def compiled_whole(**options):
    config = transformers.CompileConfig(fullgraph=True, **options)
    config._compile_all_devices = True
    return {"cache_implementation": "static", "compile_config": config}


@each_family
def test_logits_agree_in_a_batch_and_alone(family, device):
    original = model_of(family).to(device)
    patched, inputs = patched_copy(original), prompts(9, 1, 6, device=device)
    check_logits(patched, original, inputs)
    alone = inputs["input_ids"][2:, -6:]
    check_close(patched(alone, use_cache=False).logits, original(alone).logits)


@each_family
def test_kilns_operators_do_the_work(family):
    model = patch(model_of(family))
    with CountedOperators() as seen:
        model(**prompts(3))
    norms = sum("RMSNorm" in type(each).__name__ for each in model.modules())
    sparse = {"qwen3_moe": 1, "gpt_oss": 2}.get(family, 0)
    wanted = {"attention": 2, "rmsnorm": norms, "gated_activation": 2 - sparse}
    wanted |= {"moe_route": sparse, "moe_experts": sparse}
    assert {name: seen.counts[f"kiln::{name}"] for name in wanted} == wanted


@each_family
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("lengths", [(8, 2, 6), (3,)], ids=["batch", "alone"])
def test_generate_agrees(family, cache, lengths, device):
    """The batch starts beyond the window, and the single prompt grows past it."""
    original, inputs = model_of(family).to(device), prompts(*lengths, device=device)
    found = generated(patched_copy(original), inputs, cache_implementation=cache)
    check_same_text(found, generated(original, inputs))


@each_family
def test_the_decode_step_compiles_whole(family, device):
    original, inputs = model_of(family).to(device), prompts(8, 2, 6, device=device)
    # Inductor takes long on a CPU, so it has one test there.
    options = {"backend": "aot_eager", "mode": None} if device == "cpu" else {}
    patched = patched_copy(original)
    found = generated(patched, inputs, **compiled_whole(**options))
    assert hasattr(patched, "_compiled_call")
    check_same_text(found, generated(original, inputs))


def test_inductor_compiles_one_step_for_all_tokens():
    original, inputs = model_of("llama", num_hidden_layers=1), prompts(8, 2, 6)
    with torch._dynamo.config.patch(error_on_recompile=True):
        found = generated(patched_copy(original), inputs, **compiled_whole())
    check_same_text(found, generated(original, inputs))


def test_a_forward_pass_compiles_whole(device):
    original, inputs = model_of("mistral").to(device), prompts(9, 1, 6, device=device)
    compiled = torch.compile(patched_copy(original), fullgraph=True, backend="aot_eager")
    check_logits(compiled, original, inputs)
    ids = inputs["input_ids"][:1]
    check_close(compiled(ids, use_cache=False).logits, original(ids).logits)


@each_family
def test_a_static_decode_step_reads_nothing_on_the_host(family, device):
    model, inputs = patch(model_of(family).to(device)), prompts(4, 2, device=device)
    ids, mask = inputs.values()
    cache = transformers.StaticCache(model.config, max_cache_len=8)
    model(ids[:, :3], mask[:, :3], past_key_values=cache)
    with CountedOperators() as seen:
        model(ids[:, 3:], mask, past_key_values=cache)
    assert not {"aten::_local_scalar_dense", "aten::item", "aten::nonzero"} & set(seen.counts)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 2},
        {"use_cache": False},
        {"prefill_chunk_size": 3},
        {"prefill_chunk_size": 3, "cache_implementation": "static"},
    ],
    ids=str,
)
def test_other_ways_to_generate(options, device):
    original, inputs = model_of("qwen3").to(device), prompts(8, 2, 6, device=device)
    found = generated(patched_copy(original), inputs, **options)
    check_same_text(found, generated(original, inputs, **options))


@each_family
def test_continuous_batching(family, device):
    original, lengths = model_of(family).to(device), (8, 2, 6)
    requests = [prompts(each, device=device) for each in lengths]
    patched = patched_copy(original)
    # Otherwise transformers would prefer FlashAttention, where that is installed.
    patched.set_attn_implementation("paged|kiln")
    results = patched.generate_batch(
        [each["input_ids"][0].tolist() for each in requests],
        transformers.GenerationConfig(max_new_tokens=6, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(block_size=16, num_blocks=32, max_batch_tokens=32),
        progress_bar=False,
    )
    found = [each.prompt_ids + each.generated_tokens for each in results.values()]
    wanted = [original.generate(**each, max_new_tokens=6)[0].tolist() for each in requests]
    assert sorted(found) == sorted(wanted)


def test_another_back_end_can_be_selected_for_what_kiln_refuses():
    original, ids = model_of("llama"), prompts(4)["input_ids"]
    patched = patched_copy(original)
    patched.set_attn_implementation("eager")
    found, wanted = (
        model(ids, torch.zeros(1, 1, 4, 4), output_attentions=True) for model in (patched, original)
    )
    check_close(found.attentions, wanted.attentions)


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_right_padding_runs_without_a_cache(family, device):
    original, inputs = model_of(family).to(device), prompts(9, 2, 6, device=device)
    inputs = {name: each.flip(1) for name, each in inputs.items()}
    inputs["attention_mask"][2, :2] = 0
    check_logits(patched_copy(original), original, inputs)


@pytest.mark.parametrize(
    ("family", "dtype"), [("gpt_oss", torch.bfloat16), ("gemma3_text", torch.float16)], ids=str
)
def test_16_bits_are_about_as_accurate_as_in_transformers(family, dtype, device):
    # Every expert is chosen, since rounding could otherwise change the choice.
    original = model_of(family, num_experts_per_tok=4).to(device, dtype)
    inputs = prompts(9, 1, 6, device=device)
    exact = copy.deepcopy(original).float()(**inputs).logits
    found, allowed = (
        (model(**inputs).logits - exact)[inputs["attention_mask"].bool()].norm()
        for model in (patched_copy(original), original)
    )
    assert found < 2 * allowed


@each_family
@pytest.mark.parametrize("head_dim", [64, 128])
def test_tensor_cores_serve_a_long_prompt_and_its_decode_steps(family, head_dim, gpu):
    """Rounding could change a greedy token, so every model is fed the same ones."""
    changes = {"head_dim": head_dim, "num_experts_per_tok": 4, "query_pre_attn_scalar": head_dim}
    changes |= {"sliding_window": 150} if "sliding_window" in FAMILIES[family] else {}
    original = model_of(family, **changes).to(gpu, torch.bfloat16)
    ids, mask = prompts(300, 5, 141, device=gpu).values()

    def logits_of(model):
        cache = transformers.StaticCache(model.config, max_cache_len=320)
        spans = (0, 297), (297, 298), (298, 299), (299, 300)
        steps = [model(ids[:, a:b], mask[:, :b], past_key_values=cache) for a, b in spans]
        return torch.cat([each.logits for each in steps], dim=1).float()

    exact = logits_of(copy.deepcopy(original).float())
    found, allowed = (
        (logits_of(model) - exact).where(mask.bool()[..., None], 0)
        for model in (patched_copy(original), original)
    )
    assert found.norm() < 2 * allowed.norm()
    assert found[:, -3:].norm() < 3 * allowed[:, -3:].norm()


def test_autocast(device):
    original, ids = model_of("gpt_oss", num_experts_per_tok=4).to(device), prompts(4)["input_ids"]
    wanted = original(ids.to(device)).logits
    with torch.autocast(device, torch.bfloat16):
        found = patched_copy(original)(ids.to(device), use_cache=False).logits
    assert (found - wanted).norm() < 0.05 * wanted.norm()


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen3_moe", {"norm_topk_prob": True}),
        ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 3}),
        ("mistral", {"sliding_window": None}),
        *[("llama", {"hidden_act": each}) for each in ("gelu", "gelu_new", "relu", "swish")],
    ],
    ids=str,
)
def test_other_configs(family, changes):
    original = model_of(family, **changes)
    check_logits(patched_copy(original), original, prompts(9, 4))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_gemma3_with_a_vision_tower_runs_text(cache, device):
    original, inputs = gemma3_with_vision().to(device), prompts(8, 2, 6, device=device)
    inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    found = generated(patched_copy(original), inputs, cache_implementation=cache)
    check_same_text(found, generated(original, inputs))


def test_hidden_states_and_router_logits_are_still_recorded():
    original, inputs = model_of("gpt_oss"), prompts(6)
    found, wanted = (
        model(**inputs, output_hidden_states=True, output_router_logits=True)
        for model in (patched_copy(original), original)
    )
    check_close(found.hidden_states, wanted.hidden_states)
    check_close(found.router_logits, wanted.router_logits)


@pytest.mark.parametrize(
    "kind", [transformers.AutoModel, transformers.AutoModelForSequenceClassification]
)
def test_other_heads(kind):
    original, ids = model_from(config_of("llama"), kind), prompts(6)["input_ids"]
    check_close(patched_copy(original)(ids)[0], original(ids)[0])


def test_patching_twice_changes_nothing():
    original = model_of("gpt_oss")
    model = patched_copy(original)
    before = repr(model), [each.data_ptr() for each in model.parameters()]
    assert patch(model) is model
    assert (repr(model), [each.data_ptr() for each in model.parameters()]) == before
    assert len(model.model._forward_pre_hooks) == 1
    check_logits(model, original, prompts(6, 3))


def test_a_model_of_the_same_config_is_not_changed():
    model = model_of("gpt_oss")
    other = type(model)(model.config).eval()
    assert other.config is model.config
    patch(model)
    with CountedOperators() as seen:
        other(**prompts(4))
    assert not any(name.startswith("kiln::") for name in seen.counts)


@each_family
def test_the_weights_are_the_same_and_are_held_once(family, tmp_path):
    original = model_of(family)
    model = copy.deepcopy(original)
    parameters = list(model.parameters())
    patch(model)(**prompts(4))
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in parameters)
    assert len(list(model.buffers())) == len(list(original.buffers()))
    assert not any(torch.is_tensor(x) for each in model.modules() for x in vars(each).values())

    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert "kiln" not in (tmp_path / "config.json").read_text().lower()
    for each in model, loaded:
        torch.testing.assert_close(each.state_dict(), original.state_dict(), atol=0, rtol=0)
    check_logits(patch(loaded), original, prompts(6, 3))


@pytest.mark.parametrize("assign", [False, True])
def test_weights_can_be_loaded_after_the_patch(assign):
    original = model_of("gpt_oss")
    model = patch(type(original)(original.config).eval())
    model.load_state_dict(original.state_dict(), assign=assign)
    check_logits(model, original, prompts(6, 3))


def test_a_patched_model_can_be_copied_pickled_and_moved(device):
    original = model_of("gpt_oss")
    model = pickle.loads(pickle.dumps(copy.deepcopy(patched_copy(original))))
    model.double().to(device, torch.float32)
    assert model.model.layers[0].mlp.experts.down_proj.mT.is_contiguous()
    check_logits(model, original.to(device), prompts(6, 3, device=device))


def test_inference_mode():
    with torch.inference_mode():
        original = model_of("gpt_oss")
        model = copy.deepcopy(original)
    patch(model)
    with torch.inference_mode():
        check_logits(model, original, prompts(6, 3))


def test_kiln_alone_does_not_import_transformers():
    script = "import sys, kiln; assert 'transformers' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_the_manuals_sample_writes_what_transformers_does():
    page = Path(__file__).parents[2] / "docs/transformers.md"
    (sample,) = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    names = {}
    exec(sample, names)
    original = transformers.AutoModelForCausalLM.from_pretrained(names["name"], dtype="float32")
    original.to(names["device"])
    assert torch.equal(names["tokens"], original.generate(**names["inputs"], max_new_tokens=6))

"""examples/llm, against transformers in f32."""

import functools
import json
import os
import random
import re
import shutil
import statistics
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

transformers = pytest.importorskip("transformers")
SOURCE = Path(__file__).parents[2]
PROGRAMS = Path(os.environ.get("KILN_BUILD", SOURCE / "build")) / "bin"
pytestmark = pytest.mark.skipif(not (PROGRAMS / "llm").exists(), reason="llm has not been built")

# Each rank of two has whole blocks of 128, and the families share most of their kernels.
SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "vocab_size": 300,
    "max_position_embeddings": 96,
    "initializer_range": 0.06,
    "eos_token_id": None,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "llama": {
        "tie_word_embeddings": True,
        "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 32, "rope_theta": 500.0},
    },
    "qwen3": {},
    "qwen3_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 256,
        "norm_topk_prob": True,
    },
}
SCHEMES = {
    "fp8": {"type": "float", "num_bits": 8, "strategy": "channel"},
    "int4": {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 64},
}
# They end at different steps, cross pages, and take from one to three chunks of 16.
REQUESTS = [
    {
        "tokens": [(7 * seed + 13 * i * i) % 300 for i in range(length)],
        "max_tokens": n,
        "seed": seed,
    }
    for seed, (length, n) in enumerate([(37, 5), (1, 3), (16, 20), (12, 7), (5, 1)])
]


def call(folder, requests, *options, device="cpu", launcher=(), **variables):
    lines = "".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in requests)
    defaults = {"--batch": 3, "--chunk": 16, "--device": device.replace("cuda", "cuda:0")}
    words = [word for pair in defaults.items() if pair[0] not in options for word in pair]
    return subprocess.run(
        [*launcher, PROGRAMS / "llm", folder, *map(str, [*words, *options])],
        input=lines,
        capture_output=True,
        text=True,
        timeout=400,
        env=os.environ | variables,
    )


def answers_in(done):
    return sorted(map(json.loads, done.stdout.splitlines()), key=lambda answer: answer["request"])


def generate(*args, **options):
    done = call(*args, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return answers_in(done)


def tokens_of(answers):
    return [answer["tokens"] for answer in answers]


def quantized(w, form):
    """The tensors that a checkpoint holds for a matrix, and the matrix that they stand for."""
    rows, columns = w.shape
    high, wide = {"fp8": (1, columns), "fp8_blocks": (128, 128), "int4": (1, 64)}[form]
    blocks = w.float().view(rows // high, high, columns // wide, wide)
    # Scales that differ widely show up one that is read from the wrong place.
    slack = 1 + 3 * torch.rand(len(blocks), 1, columns // wide, 1) if form != "int4" else 1
    scales = (blocks.abs().amax((1, 3), True) * slack / (7 if form == "int4" else 448)).bfloat16()
    codes = (
        (blocks / scales).round() if form == "int4" else (blocks / scales).to(torch.float8_e4m3fn)
    )
    exact = (codes.float() * scales).view(rows, columns)
    codes, scales = codes.view(rows, columns), scales[:, 0, :, 0].contiguous()
    if form == "fp8":
        return {"weight": codes, "weight_scale": scales}, exact
    if form == "fp8_blocks":
        return {"weight": codes, "weight_scale_inv": scales.float()}, exact
    pack = pytest.importorskip("compressed_tensors.compressors").pack_to_int32
    stored = {"weight_packed": pack(codes.to(torch.int8), 4), "weight_scale": scales}
    return stored | {"weight_shape": torch.tensor(w.shape)}, exact


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Makes a random checkpoint, and a model in f32 with the same weights."""

    @functools.cache
    def make(family, form="bf16"):
        torch.manual_seed(1)
        folder = tmp_path_factory.mktemp(f"{family}-{form}")
        config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
        model = transformers.AutoModelForCausalLM.from_config(config)
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.data.uniform_(0.5, 1.5)
        model.bfloat16().save_pretrained(
            folder, max_shard_size="500KB" if family == "qwen3" else "1GB"
        )
        stored = {}
        if form != "bf16":
            exact = load_file(folder / "model.safetensors")
            for name, weight in exact.items():
                if name.endswith("_proj.weight"):
                    parts, exact[name] = quantized(weight, form)
                    stored |= {name.removesuffix("weight") + end: x for end, x in parts.items()}
                else:
                    stored[name] = weight
            save_file(exact, folder / "model.safetensors")
        reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        if stored:
            (folder / "model.safetensors").unlink()
            save_file(stored, folder / "model.safetensors")
            groups = {"group_0": {"weights": SCHEMES.get(form)}}
            method = {"quant_method": "compressed-tensors", "config_groups": groups}
            blocks = {"quant_method": "fp8", "weight_block_size": [128, 128]}
            edit_config(folder, quantization_config=blocks if form == "fp8_blocks" else method)
        return folder, reference

    return make


@torch.inference_mode()
def check(answers, requests, reference, tolerance=0.03):
    """Each step's logits are the reference's, given the tokens so far, and chose the token."""
    errors = []
    for answer, request in zip(answers, requests, strict=True):
        got, prompt = torch.tensor(answer["logits"]), request["tokens"]
        wanted = reference(torch.tensor([prompt + answer["tokens"][:-1]])).logits[
            0, len(prompt) - 1 :
        ]
        assert got.argmax(1).tolist() == answer["tokens"]
        assert len(got) == request["max_tokens"] or answer["finish"] == "stop"
        errors += ((got - wanted).norm(dim=1) / wanted.norm(dim=1)).tolist()
    # Where two experts nearly tie, rounding may choose the other one.
    outliers = len(errors) // 6 if hasattr(reference.config, "num_experts") else 0
    assert sorted(errors)[-1 - outliers] < tolerance, errors
    return errors


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees_in_a_batch_alone_and_in_any_chunks(models, family, device):
    folder, reference = models(family)
    for options in (), ("--batch", 1), ("--chunk", 64), ("--chunk", 5, "--cache-tokens", 64):
        check(generate(folder, REQUESTS, "--logits", *options, device=device), REQUESTS, reference)


@pytest.mark.parametrize("form", ["fp8", "fp8_blocks", "int4"])
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_each_format_agrees(models, family, form, device):
    folder, reference = models(family, form)
    # With more than a few tokens, experts in fp8 also round their inputs to it.
    tolerance = 0.08 if family == "qwen3_moe" and form != "int4" else 0.03
    for batch in 3, 1:
        answers = generate(folder, REQUESTS, "--logits", "--batch", batch, device=device)
        check(answers, REQUESTS, reference, tolerance)


def test_steps_without_the_host_draw_the_same_tokens_and_stop(models, device, tmp_path):
    folder = shutil.copytree(models("llama")[0], tmp_path / "model")
    sampling = "--temperature", 1.5, "--top-p", 0.9
    drawn = tokens_of(generate(folder, REQUESTS, *sampling, "--logits", device=device))
    assert tokens_of(generate(folder, REQUESTS, *sampling, device=device)) == drawn
    assert tokens_of(generate(folder, REQUESTS, device=device)) != drawn

    stop = drawn[2][4]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [299, stop]}))
    (answer,) = generate(folder, REQUESTS[2:3], *sampling, device=device)
    assert (answer["tokens"], answer["finish"]) == (drawn[2][: drawn[2].index(stop) + 1], "stop")


def test_a_long_answer_ends_with_the_context(models, tmp_path):
    folder = shutil.copytree(models("llama")[0], tmp_path / "model")
    edit_config(folder, max_position_embeddings=280)
    request = [{"tokens": [5] * 240, "max_tokens": 1000}]
    (answer,) = generate(folder, request, "--temperature", 2)
    assert (len(answer["tokens"]), answer["finish"]) == (40, "length")
    assert tokens_of(generate(folder, request, "--temperature", 2, "--logits")) == [
        answer["tokens"]
    ]


@pytest.mark.parametrize(
    ("family", "form"), [("llama", "bf16"), ("llama", "int4"), ("qwen3_moe", "fp8_blocks")]
)
def test_two_ranks_give_one_ranks_tokens(models, family, form, tmp_path):
    # mpirun listens on every interface, so it gets a network that has only loopback.
    isolated = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    ]
    if not shutil.which("mpirun") or subprocess.run([*isolated, "true"]).returncode != 0:
        pytest.skip("Open MPI is not installed, or no network namespace can be made")
    launcher = [*isolated, "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    (folder, reference), path = models(family, form), tmp_path / "requests.jsonl"
    path.write_text("".join(json.dumps(request) + "\n" for request in REQUESTS))
    answers = generate(folder, [], "--logits", "--requests", path, launcher=launcher)
    check(answers, REQUESTS, reference, 0.08 if family == "qwen3_moe" else 0.03)
    # The ranks round their parts of a sum, so they may part from one rank, but only at a near tie.
    same = 0
    for ours, alone in zip(answers, generate(folder, REQUESTS, "--logits"), strict=True):
        for token, wanted, logits in zip(
            ours["tokens"], alone["tokens"], alone["logits"], strict=True
        ):
            if token != wanted:
                assert logits[wanted] - logits[token] < 0.05
                break
            same += 1
    assert same >= 20


def test_a_bundle_serves_prompts_that_were_not_recorded(models, device, tmp_path):
    folder, trace, bundle = models("llama", "int4")[0], tmp_path / "calls", tmp_path / "k.kilnb"
    generate(folder, [], device=device, KILN_RECORD=str(trace))
    target = "cpu" if device == "cpu" else "native"
    precompiling = ["precompile", "--trace", trace, "--arch", target, "-o", bundle]
    subprocess.run([PROGRAMS / "kiln", *precompiling], check=True, timeout=400)
    without_jit = {"KILN_JIT": "off", "KILN_CACHE_DIR": str(tmp_path / "empty"), "device": device}
    assert "precompile" in call(folder, REQUESTS, **without_jit).stderr
    served = call(folder, REQUESTS, KILN_BUNDLES=str(bundle), **without_jit)
    assert " 0 kernels compiled" in served.stderr
    assert answers_in(served) == generate(folder, REQUESTS, device=device)


def test_a_bundle_for_a_range_serves_any_batch_size_and_prompt(models, device, tmp_path):
    folder, trace, bundle = models("llama")[0], tmp_path / "calls", tmp_path / "k.kilnb"
    call(folder, [], "--batch", 1, "--chunk", 40, device=device, KILN_RECORD=str(trace))
    sizes = ["M=1..40", "L=1..40", "attention.B=1..40", "sample.B=1..40"]
    target = "cpu" if device == "cpu" else "native"
    precompiling = ["precompile", "--trace", trace, "--arch", target, "-o", bundle]
    subprocess.run(
        [PROGRAMS / "kiln", *precompiling, *(f"--set={s}" for s in sizes)], check=True, timeout=400
    )
    without_jit = {
        "KILN_JIT": "off",
        "KILN_CACHE_DIR": str(tmp_path / "empty"),
        "KILN_BUNDLES": str(bundle),
    }
    draw = random.Random(3)
    for batch in draw.sample(range(2, 41), 4):
        prompts = [draw.choices(range(300), k=draw.randint(1, 80)) for _ in range(3)]
        requests = [json.dumps({"tokens": prompt, "max_tokens": 2}) for prompt in prompts]
        served = call(folder, requests, "--batch", batch, device=device, **without_jit)
        assert served.returncode == 0, served.stderr
        assert answers_in(served) == answers_in(
            call(folder, requests, "--batch", batch, device=device)
        )


def test_a_chunk_is_cut_to_fit_the_scratch_memory(models, tmp_path):
    folder = shutil.copytree(models("qwen3_moe")[0], tmp_path / "model")
    edit_config(folder, max_position_embeddings=100_000)
    done = call(folder, [], "--context", 100_000, "--chunk", 100_000, "--cache-tokens", 64)
    assert 128 < int(re.search(r"(\d+) MiB of scratch", done.stderr)[1]) <= 256


def test_a_bad_request_does_not_disturb_the_others(models):
    bad = {
        '{"tokens": [1, 300]}': "a token is 300",
        '{"tokens": [-1]}': "a token is -1",
        '{"tokens": [18446744073709551615]}': "from 0 to 299",
        '{"tokens": [1.5]}': "a token is 1.5",
        '{"tokens": []}': "at least one token",
        json.dumps({"tokens": [1] * 96}): "96 tokens does not fit",
        '{"tokens": [1], "max_tokens": 0}': "max_tokens",
        '{"tokens": [1], "max_new_tokens": 2}': "max_new_tokens",
        '{"tokens": [1': "parse error",
        "[" * 100_000: "nested",
    }
    folder = models("llama")[0]
    done = call(folder, [REQUESTS[0], *bad, REQUESTS[2]])
    first, *errors, last = answers_in(done)
    assert done.returncode == 1
    for answer, words in zip(errors, bad.values(), strict=True):
        assert words in answer["error"]
    assert tokens_of([first, last]) == tokens_of(generate(folder, [REQUESTS[0], REQUESTS[2]]))


def edit_bytes(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def edit_header(**changes):
    def change(data):
        (length,) = struct.unpack_from("<Q", data)
        header = json.loads(data[8 : 8 + length])
        header["model.norm.weight"] |= changes
        text = json.dumps(header).encode()
        return struct.pack("<Q", len(text)) + text + data[8 + length :]

    return edit_bytes("model.safetensors", change)


def with_config(**changes):
    return lambda folder: edit_config(folder, **changes)


def with_shard(name):
    index = json.dumps({"weight_map": {"model.norm.weight": name}})
    return lambda folder: (folder / "model.safetensors.index.json").write_text(index)


DAMAGE = {
    "config.json is missing": lambda folder: (folder / "config.json").unlink(),
    "config.json is not JSON": edit_bytes("config.json", lambda data: data[:50]),
    "model.safetensors is missing": lambda folder: (folder / "model.safetensors").unlink(),
    "does not lie within it": edit_bytes("model.safetensors", lambda data: data[:-1]),
    "truncated or unreadable": edit_bytes("model.safetensors", lambda data: data[:5]),
    "or not safetensors": edit_bytes("model.safetensors", lambda data: b"\xff" * 8 + data[8:]),
    "damaged header": edit_header(shape="wide"),
    "model.norm.weight does not lie": edit_header(data_offsets=[-256, 0]),
    "model.norm.weight has 2 bytes": edit_header(data_offsets=[0, 2]),
    "model.norm.weight is F16": edit_header(dtype="F16"),
    "implies BF16 [512, 128]": with_config(intermediate_size=512),
    "lacks model.layers.2.": with_config(num_hidden_layers=3),
    "has model.layers.1.": with_config(num_hidden_layers=1),
    "hidden_size is -128": with_config(hidden_size=-128),
    'model_type "gemma"': with_config(model_type="gemma"),
    'rope_type "yarn"': with_config(rope_scaling={"type": "yarn", "factor": 4}),
    "attention_bias is true": with_config(attention_bias=True),
    'quant_method "awq"': with_config(quantization_config={"quant_method": "awq"}),
    "other.safetensors is missing": with_shard("other.safetensors"),
    '"../model/model.safetensors", which is not': with_shard("../model/model.safetensors"),
    '"/model.safetensors", which is not': with_shard("/model.safetensors"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_bad_folder_is_a_named_error(models, words, tmp_path):
    folder = shutil.copytree(models("llama")[0], tmp_path / "model")
    DAMAGE[words](folder)
    done = call(folder, REQUESTS)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_the_benchmark_needs_only_a_config(models, tmp_path):
    shutil.copy(models("llama")[0] / "config.json", tmp_path)
    timing = "bench", "--weights", "int4", "--step", "3x40", "--steps", 4, "--prefill", 20
    step, prefill = map(json.loads, call(tmp_path, [], *timing).stdout.splitlines())
    weights = 2 * (1024 * 128 + 128 * 512 + 3 * 256 * 128)
    assert step["floor_bytes"] == weights * (1 / 2 + 2 / 128) + 2 * 300 * 128 + 3 * 40 * 2 * 1024
    assert step["us"] > 0 and prefill["us"] > 0


def test_smollm2_writes_what_transformers_does(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    # In its answer the best two logits are always at least 0.8 apart, which rounding cannot undo.
    prompt = "Write quicksort in Python, and explain it."
    try:
        hub = pytest.importorskip("huggingface_hub")
        folder = hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"the model cannot be had: {error}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chat = [{"role": "user", "content": prompt}]
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    count = 8 if device == "cpu" else 100
    whole = reference.generate(**tokens, max_new_tokens=count, do_sample=False)
    wanted = whole[0, tokens.input_ids.shape[1] :].tolist()

    request = [{"tokens": tokens.input_ids[0].tolist(), "max_tokens": count}]
    answers = generate(folder, request, "--logits", "--batch", 1, "--chunk", 64, device=device)
    # In bf16, transformers itself is usually 0.02 from f32 here, and 0.15 at the 19th token.
    errors = check(answers, request, reference, 0.05 if count < 19 else 0.4)
    assert statistics.median(errors) < 0.03
    assert tokens_of(answers) == [wanted]

    front_end = [sys.executable, SOURCE / "examples/llm/chat.py", prompt, f"--model={folder}"]
    front_end += [f"--program={PROGRAMS / 'llm'}", f"--max-tokens={count}", "--chunk=64"]
    front_end += [f"--device={device.replace('cuda', 'cuda:0')}"]
    printed = subprocess.run(front_end, stdout=subprocess.PIPE, text=True, check=True, timeout=400)
    assert printed.stdout == tokenizer.decode(wanted, skip_special_tokens=True) + "\n"

import runpy
from pathlib import Path

import pytest
import torch

transformers = pytest.importorskip("transformers")
generate = runpy.run_path(str(Path(__file__).parents[2] / "examples/generate.py"))["generate"]
MODEL = "distilbert/distilgpt2"


def test_greedy_output_is_the_models_own(device):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).to(device)
    except OSError as error:
        pytest.skip(f"the model cannot be had: {error}")
    prompt = tokenizer(
        "The kiln had been burning all night, and", return_tensors="pt"
    ).input_ids.to(device)
    own = model.generate(prompt, max_new_tokens=24, do_sample=False)
    assert torch.equal(generate(model, prompt, 24, temperature=0), own)
    drawn = [generate(model, prompt, 24, temperature=0.9, seed=seed).tolist() for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]

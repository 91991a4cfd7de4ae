"""Generates text with a small model from Hugging Face, and Kiln's sampler.

It needs `pip install torch transformers`.
"""

import argparse
from typing import Any

import torch
import transformers

import kiln


@torch.inference_mode()  # type: ignore[misc]
def generate(
    model: transformers.PreTrainedModel, prompt: torch.Tensor, count: int, **sampling: Any
) -> torch.Tensor:
    """The prompt's tokens, which are [1, length], and up to `count` more."""
    tokens, fresh, cache = prompt, prompt, None
    for step in range(count):
        result = model(fresh, past_key_values=cache, use_cache=True)
        # The last position's logits are a strided view, which Kiln reads in place.
        fresh = kiln.sample(result.logits[:, -1], offset=step, **sampling).long()[:, None]
        tokens, cache = torch.cat([tokens, fresh], dim=1), result.past_key_values
        if fresh.item() == model.config.eos_token_id:
            break
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The kiln had been burning all night, and")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy")
    parser.add_argument("--top-p", type=float, default=0.95)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model).to(device)
    prompt = tokenizer(given.prompt, return_tensors="pt").input_ids.to(device)
    if prompt.numel() == 0:
        parser.error("the prompt is empty")
    sampling = {"temperature": given.temperature, "top_p": given.top_p, "seed": given.seed}
    print(tokenizer.decode(generate(model, prompt, given.tokens, **sampling)[0]))


if __name__ == "__main__":
    main()

"""Captures GPT-2's next-token logits for a few prompts, as gpt2_logits.safetensors.

Needs `pip install torch transformers safetensors`. The model is OpenAI's
openai-community/gpt2 (modified MIT licence).
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
PROMPTS = [
    "The Eiffel Tower is in the city of",
    "Once upon a time, there was a",
    "The potter opened the kiln and found",
    "Tomorrow's weather will be",
]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    with torch.no_grad():
        rows = [model(**tokenizer(text, return_tensors="pt")).logits[0, -1] for text in PROMPTS]
    words = [tokenizer.decode([token]).encode() for token in range(len(tokenizer))]
    tensors = {
        "logits": torch.stack(rows),
        # The vocabulary: every token's UTF-8 text end to end, and each one's length.
        "word_bytes": torch.tensor(list(b"".join(words)), dtype=torch.uint8),
        "word_lengths": torch.tensor([len(word) for word in words], dtype=torch.uint8),
    }
    metadata = {"model": MODEL, "prompts": json.dumps(PROMPTS)}
    save_file(tensors, Path(__file__).with_name("gpt2_logits.safetensors"), metadata)


if __name__ == "__main__":
    main()

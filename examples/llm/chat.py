"""Answers prompts with a model from Hugging Face, which build/bin/llm runs.

It needs `pip install 'tokenizers==0.23.*' jinja2`. Options that it does not know go to the program.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import jinja2.sandbox
import tokenizers


def folder_of(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    return Path(huggingface_hub.snapshot_download(model, allow_patterns=patterns))


def as_chat(folder: Path, prompt: str) -> str | None:
    """The prompt as a user's turn, if the model has a chat template."""
    settings_file, template_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    settings = json.loads(settings_file.read_text()) if settings_file.exists() else {}
    template = (
        template_file.read_text() if template_file.exists() else settings.get("chat_template")
    )
    if template is None:
        return None
    # A template is a program that came with the model.
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    special = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token")
    }
    messages = [{"role": "user", "content": prompt}]
    rendered = sandbox.from_string(template).render(
        special, messages=messages, add_generation_prompt=True
    )
    return str(rendered)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("prompts", nargs="+", help="they are answered in one batch")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument(
        "--raw", action="store_true", help="continue the text, with no chat template"
    )
    parser.add_argument("--program", default=str(Path(__file__).parents[2] / "build/bin/llm"))
    given, options = parser.parse_known_args()

    folder = folder_of(given.model)
    if not (folder / "tokenizer.json").is_file():
        parser.error(f"{folder} has no tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    requests = ""
    for prompt in given.prompts:
        chat = None if given.raw else as_chat(folder, prompt)
        # A template writes the special tokens itself.
        tokens = tokenizer.encode(chat or prompt, add_special_tokens=chat is None).ids
        requests += json.dumps({"tokens": tokens, "max_tokens": given.max_tokens}) + "\n"

    if not any(option.startswith("--batch") for option in options):
        options.append(f"--batch={len(given.prompts)}")
    command = [given.program, str(folder), *options]
    done = subprocess.run(command, input=requests, stdout=subprocess.PIPE, text=True, check=False)
    for answer in sorted(map(json.loads, done.stdout.splitlines()), key=lambda one: one["request"]):
        if "error" in answer:
            print(f"prompt {answer['request']}: {answer['error']}", file=sys.stderr)
        else:
            print(tokenizer.decode(answer["tokens"]))
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())

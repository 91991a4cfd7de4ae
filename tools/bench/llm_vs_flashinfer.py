"""Times a whole model's decode step and prefill: examples/llm against cuBLAS with FlashInfer.

Needs `pip install torch flashinfer-python`. Both sides have random weights, replay one graph for
each step, feed each step the tokens of the last, and sample with top-p. The peer's context stays
fixed, which spares it the planning that FlashInfer does on the host.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flashinfer
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention

PAGE, STEPS, TOP_P = 16, 128, 0.9
LLAMA = {
    "model_type": "llama",
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
MODELS: dict[str, dict[str, Any]] = {
    "Llama-3.2-1B": LLAMA
    | {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "head_dim": 64}
    | {"tie_word_embeddings": True},
    "Llama-3.1-8B": LLAMA
    | {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "head_dim": 128},
    "Qwen3-30B-A3B": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "vocab_size": 151936,
        "max_position_embeddings": 40960,
    },
}

Attend = Callable[[Tensor, Tensor, Tensor, tuple[Tensor, Tensor]], Tensor]


def normal(*shape: int, deviation: float = 1.0) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=deviation)


def integers(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def replayed_us(work: Callable[[], object], replays: int) -> float:
    """For one replay of its graph: the median of three runs, after one that warms up."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    times = []
    for _ in range(4):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(replays):
            graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / replays)
    return statistics.median(times[1:])


class Pages:
    """Shuffled pages for sequences of one length, as FlashInfer lists them."""

    def __init__(self, sequences: int, length: int) -> None:
        each = -(-length // PAGE)
        self.starts = integers([each * i for i in range(sequences + 1)])
        self.order = torch.randperm(sequences * each, device="cuda").int()
        self.last_lengths = integers([length - (each - 1) * PAGE] * sequences)


class Peer:
    """A Llama, as an engine on cuBLAS and FlashInfer runs it."""

    def __init__(self, config: dict[str, Any]) -> None:
        width, middle = config["hidden_size"], config["intermediate_size"]
        self.size = config["head_dim"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.widths = [self.size * count for count in (self.heads, self.kv_heads, self.kv_heads)]
        shapes = (
            (sum(self.widths), width),
            (width, self.widths[0]),
            (2 * middle, width),
            (width, middle),
        )
        self.layers = [
            [normal(*shape, deviation=0.02) for shape in shapes]
            for _ in range(config["num_hidden_layers"])
        ]
        self.head = normal(config["vocab_size"], width, deviation=0.05)
        self.gain = torch.ones_like(self.head[0])

    def forward(
        self, pages: Pages, owners: Tensor, positions: Tensor, attend: Attend, wanted: slice
    ) -> Callable[[], None]:
        """A pass over tokens of those sequences. Its samples replace the wanted tokens."""
        count, wide_positions = len(owners), positions.long()
        tokens = torch.randint(len(self.head), (count,), device="cuda")
        angles = torch.rand(int(positions.max()) + 1, self.size // 2, device="cuda")
        cos_sin = torch.cat([angles.cos(), angles.sin()], dim=1)
        shape = len(pages.order), PAGE, self.kv_heads, self.size
        caches = [(normal(*shape), normal(*shape)) for _ in self.layers]

        def run() -> None:
            x = self.head[tokens]
            residual = torch.zeros_like(x)
            for (w_qkv, w_out, w_gate_up, w_down), cache in zip(self.layers, caches, strict=True):
                flashinfer.fused_add_rmsnorm(x, residual, self.gain)
                qkv = linear(x, w_qkv).split(self.widths, dim=1)
                flashinfer.apply_rope_with_cos_sin_cache_inplace(
                    wide_positions, qkv[0], qkv[1], self.size, cos_sin
                )
                q, k, v = (each.view(count, -1, self.size) for each in qkv)
                flashinfer.append_paged_kv_cache(
                    k, v, owners, positions, cache, pages.order, pages.starts, pages.last_lengths
                )
                x = linear(attend(q, k, v, cache).reshape(count, -1), w_out)
                flashinfer.fused_add_rmsnorm(x, residual, self.gain)
                x = linear(flashinfer.silu_and_mul(linear(x, w_gate_up)), w_down)
            x = x[wanted]
            flashinfer.fused_add_rmsnorm(x, residual[wanted], self.gain)
            probabilities = flashinfer.sampling.softmax(linear(x, self.head).float())
            tokens[wanted] = flashinfer.sampling.top_p_sampling_from_probs(
                probabilities, TOP_P, deterministic=False, seed=1, offset=0
            )

        return run

    def step_us(self, sequences: int, context: int) -> float:
        pages = Pages(sequences, context)
        workspace = torch.zeros(256 << 20, dtype=torch.uint8, device="cuda")
        decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, "NHD", use_tensor_cores=True
        )
        lists = pages.starts, pages.order, pages.last_lengths
        types = {"q_data_type": torch.bfloat16, "kv_data_type": torch.bfloat16}
        decode.plan(*lists, self.heads, self.kv_heads, self.size, PAGE, **types)
        owners, positions = integers(list(range(sequences))), integers([context - 1] * sequences)
        step = self.forward(
            pages, owners, positions, lambda q, k, v, cache: decode.run(q, cache), slice(None)
        )
        return replayed_us(step, STEPS)

    def prefill_us(self, length: int) -> float:
        """In one pass. Attention is cuDNN's, which on Hopper is faster than FlashAttention-2."""

        def attend(q: Tensor, k: Tensor, v: Tensor, _: object) -> Tensor:
            heads_first = (each[None].transpose(1, 2) for each in (q, k, v))
            backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
            with sdpa_kernel(backends, set_priority=True):
                out = scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True)
            return out.transpose(1, 2)

        owners, positions = integers([0] * length), integers(list(range(length)))
        return replayed_us(
            self.forward(Pages(1, length), owners, positions, attend, slice(-1, None)), 1
        )


def case_of(line: dict[str, Any]) -> str:
    return (
        f"prefill {line['prefill']}"
        if "prefill" in line
        else f"{line['sequences']}x{line['context']}"
    )


def time_peer(config: dict[str, Any], given: argparse.Namespace) -> dict[str, float]:
    peer = Peer(config)
    times = {shape: peer.step_us(*map(int, shape.split("x"))) for shape in given.steps}
    if given.prefill:
        times[f"prefill {given.prefill}"] = peer.prefill_us(given.prefill)
    return times


def time_kiln(
    config: dict[str, Any], weights: str, given: argparse.Namespace
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        command = [given.program, folder, "--temperature=1", f"--top-p={TOP_P}", "bench"]
        command += [f"--weights={weights}", f"--steps={STEPS}"]
        command += [f"--step={shape}" for shape in given.steps]
        command += [f"--prefill={given.prefill}"] if given.prefill else []
        # After a failure the program has said why, and its earlier lines still count.
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return [json.loads(line) for line in done.stdout.splitlines()]


def bytes_a_microsecond() -> float:
    block = torch.zeros(1 << 30, device="cuda").normal_()
    return float(block.nbytes / replayed_us(block.sum, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--weights", nargs="+", default=["bf16"], help="or fp8, fp8_blocks, int4")
    parser.add_argument("--steps", nargs="*", default=["1x1024", "16x2048", "64x2048"])
    parser.add_argument("--prefill", type=int, default=3000, help="0 leaves it out")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--program", default=str(Path(__file__).parents[2] / "build/bin/llm"))
    given = parser.parse_args()

    rate = bytes_a_microsecond()
    print(f"{torch.cuda.get_device_name()} reads {rate / 1e6:.2f} TB/s; the peer is in bf16")
    for model in given.models:
        config = MODELS[model]
        has_peer = config["model_type"] == "llama" and not given.no_peer
        theirs = time_peer(config, given) if has_peer else {}
        torch.cuda.empty_cache()
        for weights in given.weights:
            for line in time_kiln(config, weights, given):
                case, ours = case_of(line), line["us"]
                text = f"{model} {weights} {case}: {ours:.0f} us"
                if case in theirs:
                    text += f"; peer {theirs[case]:.0f}, {theirs[case] / ours:.2f}x"
                if "floor_bytes" in line:
                    floor = line["floor_bytes"] / rate
                    text += f"; floor {floor:.0f}, {floor / ours:.0%}"
                print(f"{text}; scratch {line['scratch_bytes'] >> 20} MiB", flush=True)


if __name__ == "__main__":
    main()

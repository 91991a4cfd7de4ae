"""Times attention against the fastest peers, on fixed batches and on batches drawn from a seed.

Needs `pip install torch flashinfer-python` and `pip install --no-deps vllm==0.36.0`, whose wheel
has FlashAttention-3 and FlashMLA. Kiln's times include its scheduling, and the peers' do not.
"""

import argparse
import functools
import itertools
import math
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import flashinfer
import torch
from peers import Op, Route, copies_for, log_uniform, microseconds, op_for, report
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import kiln

PAGE, MLA_PAGE, LATENT, ROPE = 16, 64, 512, 64
# Query heads, key heads and head sizes of Llama 3, Qwen3, Qwen2.5, gpt-oss and Gemma 3.
MODELS = [
    (32, 8, 128),
    (64, 8, 128),
    (32, 4, 128),
    (28, 4, 128),
    (64, 8, 64),
    (32, 8, 64),
    (16, 8, 256),
]
Ratios = Iterator[tuple[str, float]]


@dataclass
class Batch:
    kind: str
    queries: list[int]
    keys: list[int]
    model: tuple[int, int, int] = MODELS[0]

    def __str__(self) -> str:
        sizes = f"B={len(self.keys)} L={sum(self.queries)} keys={sum(self.keys)}"
        return f"{self.kind} {sizes} heads={self.model}"


class Pages:
    """Shuffled pages for some lengths: as a table, and as the lists that FlashInfer takes."""

    def __init__(self, lengths: list[int], rows: int) -> None:
        counts = [-(-each // rows) for each in lengths]
        self.count, self.lengths = sum(counts), integers(lengths)
        order = torch.randperm(self.count, device="cuda").int()
        self.table = torch.nn.utils.rnn.pad_sequence(order.split(counts), batch_first=True)
        self.lists = offsets_of(counts), order, (self.lengths - 1) % rows + 1


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def integers(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def offsets_of(counts: list[int]) -> Tensor:
    return integers([0, *itertools.accumulate(counts)])


@functools.cache
def from_vllm(library: str, name: str) -> Op:
    """vLLM itself is not imported, so it needs none of its dependencies."""
    spec = find_spec("vllm")
    assert spec is not None and spec.origin is not None, "vllm is not installed"
    torch.ops.load_library(next(Path(spec.origin).parent.rglob(f"{library}.abi3.so")))
    function: Op = getattr(getattr(torch.ops, library), name)
    return function


@functools.cache
def scratch() -> Tensor:
    return torch.zeros(256 << 20, dtype=torch.uint8, device="cuda")


def check_agreement(routes: dict[str, Callable[[int], Any]]) -> None:
    ours = routes["Kiln"](0).float().flatten()
    for name, route in routes.items():
        error = (route(0).float().flatten() - ours).norm() / ours.norm()
        assert error < 0.01, f"{name} differs from Kiln by {error}"


def flash_attention_3(batch: Batch, pages: Pages, q: Tensor) -> Op:
    library, (heads, kv_heads, size) = "_vllm_fa3_C", batch.model
    offsets, longest = offsets_of(batch.queries), (max(batch.queries), max(batch.keys))
    # fmt: off
    plan = from_vllm(library, "get_scheduler_metadata")(
        len(batch.keys), *longest, heads, kv_heads, size, size, q.dtype, pages.lengths, offsets,
        *[None] * 4, PAGE, 0, True, -1, -1, False, 0, None, 0)
    return lambda k, v: from_vllm(library, "fwd")(
        q, k, v, *[None] * 4, offsets, *[None] * 3, pages.lengths, *longest, pages.table,
        *[None] * 8, size**-0.5, True, -1, -1, 0.0, True, plan, 0, None, 0, None, 1, 0, None)[0]
    # fmt: on


def flashinfer_decode(batch: Batch, pages: Pages, q: Tensor) -> Op:
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(scratch(), "NHD", use_tensor_cores=True)
    wrapper.plan(*pages.lists, *batch.model, PAGE, q_data_type=q.dtype, kv_data_type=q.dtype)
    return lambda k, v: wrapper.run(q, (k, v))


def cudnn_without_pages(batch: Batch, q: Tensor, cache: Tensor) -> object:
    def dense(rows: Tensor, length: int) -> Tensor:
        return rows.view(len(batch.keys), -1, *rows.shape[-2:])[:, :length].transpose(1, 2)

    k, v = (dense(each, batch.keys[0]) for each in cache)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(
            dense(q, batch.queries[0]), k, v, is_causal=batch.kind == "prefill", enable_gqa=True
        )


def compare(batch: Batch, ours: Op) -> Ratios:
    (heads, kv_heads, size), pages = batch.model, Pages(batch.keys, PAGE)
    q, shape = normal(sum(batch.queries), heads, size), (2, pages.count, PAGE, kv_heads, size)
    caches = normal(copies_for(2 * math.prod(shape)), *shape)
    attend = functools.partial(
        ours,
        q,
        q_offsets=offsets_of(batch.queries),
        page_table=pages.table,
        kv_lens=pages.lengths,
        causal=True,
        max_q_len=max(batch.queries),
    )
    calls: dict[str, Op] = {"Kiln": attend, "FlashAttention-3": flash_attention_3(batch, pages, q)}
    if batch.kind == "decode":
        calls["FlashInfer"] = flashinfer_decode(batch, pages, q)

    def on(call: Op, copies: Tensor) -> Route:
        return lambda i: call(*copies[i])

    paged = {name: on(call, caches) for name, call in calls.items()}
    check_agreement(paged)
    yield batch.kind, report(str(batch), microseconds(paged, len(caches)))

    others: dict[str, Route] = {}
    if len({*batch.keys}) == 1:
        others["cuDNN without pages"] = lambda i: cudnn_without_pages(batch, q, caches[i])
    if batch.kind == "decode":
        # Twice as many copies, so that these too come from memory.
        narrow = torch.cat([caches.to(torch.float8_e4m3fn)] * 2)
        turns = itertools.cycle(narrow)
        others["Kiln's fp8 cache"] = lambda _: attend(*next(turns))
    for name, route in others.items():
        times = microseconds({"Kiln": paged["Kiln"], name: route}, len(caches))
        yield f"{batch.kind}, against {name}", report("    and", times)


def batches(count: int) -> Iterator[Batch]:
    for sequences, keys in (1, 1024), (1, 32768), (16, 4096), (64, 4096), (256, 1024):
        yield Batch("decode", [1] * sequences, [keys] * sequences)
    yield Batch("decode", [1] * 64, [32768] + [4096] * 7 + [64 + 31 * i for i in range(56)])
    yield Batch("mixed", [2048] + [1] * 63, [8192] + [4096] * 63)
    for sequences, keys in (16, 1024), (4, 4096), (1, 16384):
        yield Batch("prefill", [keys] * sequences, [keys] * sequences)
    for _ in range(count):
        model, chunk = random.choice(MODELS), log_uniform(256, 4096)
        contexts = [log_uniform(100, 16000) for _ in range(log_uniform(1, 200))]
        prompts = [log_uniform(200, 12000) for _ in range(log_uniform(1, 12))]
        yield Batch("decode", [1] * len(contexts), contexts, model)
        yield Batch("prefill", prompts, prompts, model)
        yield Batch("mixed", [1] * len(contexts) + [chunk], [*contexts, chunk + prompts[0]], model)


def attention(count: int, **params: int) -> Ratios:
    for batch in list(batches(count)):
        yield from compare(batch, op_for("attention", None, **params))


def compare_mla(lengths: list[int], heads: int, ours: Op) -> float:
    pages, q, scale = Pages(lengths, MLA_PAGE), normal(len(lengths), heads, LATENT + ROPE), 0.05
    shape = pages.count, MLA_PAGE, LATENT + ROPE
    caches = normal(copies_for(2 * math.prod(shape)), *shape)
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(scratch(), backend="fa3")
    lists = offsets_of([1] * len(lengths)), *pages.lists[:2], pages.lengths
    wrapper.plan(*lists, heads, LATENT, ROPE, MLA_PAGE, False, scale, q.dtype, q.dtype)

    def parts(i: int) -> list[Tensor]:
        return [*q.split(LATENT, -1), *caches[i].split(LATENT, -1)]

    def flash_mla(i: int, *plan: object) -> list[Tensor]:
        return list(
            from_vllm("_flashmla_C", "dense_decode_fwd")(
                q[:, None],
                caches[i, :, :, None],
                LATENT,
                pages.lengths,
                pages.table,
                scale,
                False,
                *plan,
                None,
            )
        )

    plan = flash_mla(0, None, None)[2:]
    routes: dict[str, Route] = {
        "Kiln": lambda i: ours(*parts(i), pages.table, pages.lengths, scale),
        "FlashMLA": lambda i: flash_mla(i, *plan)[0],
        "FlashInfer": lambda i: wrapper.run(*parts(i)),
    }
    check_agreement(routes)
    case = f"mla B={len(lengths)} keys={sum(lengths)} heads={heads}"
    return report(case, microseconds(routes, len(caches)))


def mla(count: int, **params: int) -> Ratios:
    cases = [([8192], 16), ([4096] * 64, 16), ([4096] * 64, 128)]
    for _ in range(count):
        lengths = [log_uniform(100, 16000) for _ in range(log_uniform(1, 200))]
        cases.append((lengths, random.choice([16, 32, 64, 128])))
    for lengths, heads in cases:
        kind = "mla, one sequence" if len(lengths) == 1 else "mla"
        yield kind, compare_mla(lengths, heads, op_for("mla_decode", None, **params))


def compare_hooks(length: int, ours: Op) -> float:
    (heads, kv_heads, size), distances = random.choice(MODELS), 128
    q, (k, v) = normal(length, heads, size), normal(2, length, kv_heads, size)
    starts = integers(sorted(random.sample(range(length), log_uniform(1, 12))))
    document = torch.bucketize(torch.arange(length, device="cuda").int(), starts).int()
    bias = normal(heads, distances).float()

    def biased(s: Tensor, _: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return s + bias[head, (query - key).abs().clamp(max=distances - 1)]

    def visible(_: Tensor, __: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (document[query] == document[key])

    mask = create_block_mask(visible, None, None, length, length)
    torch.compiler.reset()
    flex = torch.compile(flex_attention, dynamic=False)
    dense = [each[None].transpose(1, 2) for each in (q, k, v)]
    options: dict[str, int] = {}

    def theirs(_: int) -> Tensor:
        out = flex(*dense, biased, mask, enable_gqa=True, kernel_options=options)
        return out.transpose(1, 2)

    try:
        theirs(0)
    except RuntimeError as error:
        if "out of resource" not in str(error):
            raise
        print("FlexAttention's own tiles do not fit in shared memory, so it gets two stages")
        options["num_stages"] = 2
    routes: dict[str, Route] = {
        "Kiln": lambda _: ours(q, k, v, document=document[None], bias=bias, causal=True),
        "FlexAttention": theirs,
    }
    check_agreement(routes)
    case = f"documents L={length} in {len(starts) + 1}, heads={heads, kv_heads, size}"
    return report(case, microseconds(routes, 2))


def hooks(count: int, **params: int) -> Ratios:
    runtime = kiln.Runtime(module_path=str(Path(__file__).parents[2] / "examples/documents"))
    for _ in range(count):
        yield (
            "hooks",
            compare_hooks(log_uniform(2000, 20000), runtime.op("documents", params=params)),
        )


def compare_rope(tokens: int) -> float:
    (heads, kv_heads, size), pages = random.choice(MODELS), Pages([tokens], PAGE)
    shape = tokens, heads + 2 * kv_heads, size
    copies = [
        each.split([heads, kv_heads, kv_heads], 1)
        for each in normal(copies_for(2 * math.prod(shape)), *shape)
    ]
    cache = tuple(normal(2, pages.count, PAGE, kv_heads, size))
    cos_sin = torch.from_numpy(
        kiln.rope_table([1e4 ** (-i / size) for i in range(0, size, 2)], tokens)
    ).cuda()
    positions = torch.arange(tokens, device="cuda")
    narrow, sequences = positions.int(), integers([0] * tokens)
    slots = pages.table[0, positions // PAGE] * PAGE + positions % PAGE
    offsets, order, last = pages.lists

    def theirs(i: int) -> None:
        q, k, v = copies[i]
        flashinfer.apply_rope_with_cos_sin_cache_inplace(
            positions, q.flatten(1), k.flatten(1), size, cos_sin
        )
        flashinfer.append_paged_kv_cache(k, v, sequences, narrow, cache, order, offsets, last)

    routes: dict[str, Route] = {
        "Kiln": lambda i: op(*copies[i], positions, cos_sin, slots, *cache),
        "FlashInfer": theirs,
    }
    op = op_for("rope_kv_append")
    return report(
        f"rope L={tokens} heads={heads, kv_heads, size}", microseconds(routes, len(copies))
    )


def rope(count: int) -> Ratios:
    for tokens in 1, 4096, *(log_uniform(1, 4096) for _ in range(count)):
        yield "rope", compare_rope(tokens)


def main() -> None:
    parts: dict[str, Callable[..., Ratios]] = {
        each.__name__: each for each in (attention, mla, hooks, rope)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=12, help="drawn batches of each kind")
    parser.add_argument("--param", action="append", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    params = {name: int(value) for name, value in (each.split("=") for each in given.param)}
    random.seed(given.seed)
    torch.manual_seed(given.seed)
    print(f"{torch.cuda.get_device_name()}; microseconds")
    results = sorted(parts[given.part](given.count, **params))
    for kind, group in itertools.groupby(results, lambda each: each[0]):
        ratios = [ratio for _, ratio in group]
        mean = statistics.geometric_mean(ratios)
        print(f"{kind}: geometric mean {mean:.3f}x, from {ratios[0]:.3f} to {ratios[-1]:.3f}")


if __name__ == "__main__":
    main()

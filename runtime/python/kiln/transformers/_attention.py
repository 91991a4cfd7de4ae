"""The attention back ends that transformers knows as "kiln" and "paged|kiln"."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

import kiln.torch
from kiln._errors import ArgumentError
from kiln.transformers._masks import KeyRanges, key_ranges
from kiln.transformers._refusals import CUSTOM_MASK, check_options

BACK_END = "kiln"
# `generate_batch` switches to this name while it runs.
PAGED_BACK_END = f"paged|{BACK_END}"


def _causal_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    window: int | None,
    options: Mapping[str, Any],
    **extents: Any,
) -> torch.Tensor:
    """The query is [B, heads, tokens, D], and the result is [B, tokens, heads, D]."""
    check_options(options)
    batch_size, _, q_length, _ = query.shape
    sinks = options.get("s_aux")
    out: torch.Tensor = kiln.torch.attention(
        # Under autocast the rotation widens the queries and keys, but not the values.
        query.to(value.dtype).transpose(1, 2).flatten(0, 1),
        key.to(value.dtype),
        value,
        scale=options["scaling"],
        causal=True,
        # transformers' window counts the query's own key.
        window_left=-1 if window is None else window - 1,
        softcap=options.get("softcap") or 0.0,
        sinks=None if sinks is None else sinks.float(),
        **extents,
    )
    return out.unflatten(0, (batch_size, q_length))


def attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """The window is the mask's and not the `sliding_window` option, as in eager attention."""
    if not isinstance(attention_mask, KeyRanges):
        raise ArgumentError(CUSTOM_MASK)
    if attention_mask.rows != key.shape[2]:
        raise ArgumentError(
            f"the attention_mask is for {attention_mask.rows} keys, "
            f"but layer {module.layer_idx} has {key.shape[2]}"
        )
    out = _causal_attention(
        query,
        key.transpose(1, 2),
        value.transpose(1, 2),
        attention_mask.window,
        options,
        kv_starts=attention_mask.starts,
        kv_lens=attention_mask.lengths,
    )
    return out, None


def attend_paged(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """The requests are packed into one row, and the new keys are not yet in the cache."""
    if attention_mask is not None or options.get("cache") is None:
        raise ArgumentError(f"'{PAGED_BACK_END}' serves only generate_batch; select '{BACK_END}'")
    key, value = options["cache"].update(
        key, value, module.layer_idx, options["read_index"], options["write_index"]
    )
    window, kv_offsets = options.get("sliding_window"), options["cu_seq_lens_k"]
    if isinstance(kv_offsets, dict):
        kv_offsets = kv_offsets["full_attention" if window is None else "sliding_attention"]
    out = _causal_attention(
        query,
        key,
        value,
        window,
        options,
        q_offsets=options["cu_seq_lens_q"],
        kv_offsets=kv_offsets,
        max_q_len=options["max_seqlen_q"],
    )
    return out, None


AttentionInterface.register(BACK_END, attend)
AttentionInterface.register(PAGED_BACK_END, attend_paged)
# Without a mask function of the same name, transformers would drop every mask.
AttentionMaskInterface.register(BACK_END, key_ranges)

"""Turns the masks that transformers asks for into the lengths that `attention` takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from transformers.masking_utils import causal_mask_function

from kiln._errors import ArgumentError
from kiln.transformers._families import FAMILY_NAMES, MODEL_TYPES

_NOT_LEFT_PADDED = (
    "Kiln cannot run an attention_mask with holes, or right padding together with a cache; "
    "pad on the left, and give a mask that also covers the cached tokens"
)
_NOT_CAUSAL = (
    "Kiln runs only causal and sliding-window masks, so not packed sequences, image tokens, "
    "bidirectional attention or a custom mask function"
)
# So many queries are compared at once, which bounds the memory that a long prompt's check takes.
_QUERIES_PER_CHECK = 1024


@dataclass
class KeyRanges:
    """Stands in for a causal mask. It has a type of its own so that no other can pass for it."""

    rows: int
    """The rows of keys that each sequence has, with its padding and a static cache's spare rows."""
    starts: torch.Tensor | None
    lengths: torch.Tensor | None
    window: int | None

    # transformers reads this of a mask that `generate` has prepared, before it hands it back.
    ndim: ClassVar[int] = 0


def _is_recording(device: torch.device) -> bool:
    return bool(
        torch.compiler.is_compiling()
        or (device.type == "cuda" and torch.cuda.is_current_stream_capturing())
    )


def _require(holds: torch.Tensor, message: str, may_wait: bool) -> None:
    if not may_wait:
        torch._assert_async(holds, message)
    elif not holds:
        raise ArgumentError(message)


def _is_causal(
    mask_function: Callable[..., torch.Tensor],
    batch_size: int,
    queries: torch.Tensor,
    keys: torch.Tensor,
    window: int | None,
) -> torch.Tensor:
    """A mask function is opaque, so the only way to know what it hides is to call it."""
    sequences = torch.arange(batch_size, device=keys.device)[:, None, None]
    parts = [queries] if torch.compiler.is_compiling() else queries.split(_QUERIES_PER_CHECK)
    agreements = []
    for part in parts:
        column = part[:, None]
        wanted = keys <= column
        if window is not None:
            wanted = wanted & (keys > column - window)
        found = mask_function(sequences, keys.new_zeros(()), column, keys)
        agreements.append((found == wanted).all())
    return torch.stack(agreements).all()


def without_right_padding(mask: torch.Tensor) -> torch.Tensor:
    """Causality already hides it from every real token, so long as no more tokens follow."""
    is_real = mask.bool()
    return is_real | (is_real.flip(1).cumsum(1).flip(1) == 0)


def key_ranges(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor,
    kv_offset: int,
    mask_function: Callable[..., torch.Tensor],
    attention_mask: torch.Tensor | KeyRanges | None,
    config: Any,
    device: torch.device,
    local_size: int | None = None,
    allow_is_causal_skip: bool = False,
    use_vmap: bool = False,
    **_: Any,
) -> KeyRanges:
    """The function for transformers' AttentionMaskInterface.

    The offsets are the positions of the first query and of the first row of keys.
    """
    if config.model_type not in MODEL_TYPES:
        raise ArgumentError(f"Kiln runs {FAMILY_NAMES}, but not '{config.model_type}'")
    if isinstance(attention_mask, KeyRanges):
        return attention_mask

    # transformers forbids the skip for a static cache's decode step, and for any unusual mask.
    is_static_step = q_length == 1 and not allow_is_causal_skip
    may_wait = not is_static_step and not _is_recording(device)
    window = local_size
    if window is None and use_vmap:
        # Gemma 3 with a vision tower gives its window only inside the mask function.
        window = getattr(config, "sliding_window", None)
    if not allow_is_causal_skip and mask_function is not causal_mask_function:
        queries = torch.arange(q_length, device=device) + q_offset
        keys = torch.arange(kv_length, device=device) + kv_offset
        is_causal = _is_causal(mask_function, batch_size, queries, keys, window)
        _require(is_causal, _NOT_CAUSAL, may_wait)

    # A static cache counts its tokens on the device, so this may be a tensor.
    end = q_offset + q_length - kv_offset
    ends = torch.zeros(batch_size, dtype=torch.int32, device=device) + end
    if attention_mask is None:
        return KeyRanges(kv_length, None, ends, window)

    # As in transformers, the keys that a short mask does not reach are hidden.
    shown = attention_mask[:, kv_offset : kv_offset + kv_length]
    shown = torch.nn.functional.pad(shown, (0, kv_length - shown.shape[1]))
    rows = torch.arange(kv_length, device=device)
    is_written = rows < ends[:, None]
    shown = shown & is_written
    lengths = shown.sum(1, dtype=torch.int32)
    starts = ends - lengths
    _require((shown == (is_written & (rows >= starts[:, None]))).all(), _NOT_LEFT_PADDED, may_wait)
    # Hopper loads a prompt's keys faster if it is given no starts.
    is_unpadded = may_wait and q_length > 1 and not starts.any()
    return KeyRanges(kv_length, None if is_unpadded else starts, lengths, window)

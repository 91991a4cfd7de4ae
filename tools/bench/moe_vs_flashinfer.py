"""Times DeepSeek-V3's routing against FlashInfer's. Needs `pip install torch flashinfer-python`."""

import torch
from flashinfer.fused_moe import fused_topk_deepseek
from peers import copies_for, microseconds, op_for, report

EXPERTS, K, GROUPS, GROUPS_KEPT, SCALE = 256, 8, 8, 4, 2.5


def compare(tokens: int, dtype: torch.dtype) -> None:
    logits = torch.randn(
        copies_for(tokens * EXPERTS * dtype.itemsize), tokens, EXPERTS, device="cuda"
    ).to(dtype)
    bias = (torch.randn(EXPERTS, device="cuda") / 10).to(dtype)
    wide_bias = bias.float()
    weights = torch.empty(tokens, K, device="cuda")
    their_weights = torch.empty_like(weights, dtype=dtype)
    ids, their_ids = torch.empty(2, tokens, K, dtype=torch.int32, device="cuda")
    route = op_for("moe_route")
    model = {
        "k": K,
        "score": "sigmoid",
        "groups": GROUPS,
        "groups_kept": GROUPS_KEPT,
        "scale": SCALE,
    }
    routes = {
        "Kiln": lambda i: route(
            logits=logits[i], bias=wide_bias, weights=weights, ids=ids, **model
        ),
        "FlashInfer": lambda i: fused_topk_deepseek(
            logits[i], bias, GROUPS, GROUPS_KEPT, K, SCALE, their_weights, their_ids
        ),
    }
    times = microseconds(routes, len(logits))
    agree = (ids.sort().values == their_ids.sort().values).all(-1).float().mean()
    report(f"{dtype} T={tokens}, the same experts for {agree:.2%}", times)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}; microseconds")
    for dtype in (torch.float32, torch.bfloat16):
        for tokens in (1, 8, 32, 128, 1024, 8192, 65536):
            compare(tokens, dtype)


if __name__ == "__main__":
    main()

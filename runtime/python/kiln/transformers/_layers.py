"""Kiln's `forward` for norms, gated MLPs, routers and experts.

Each class is mixed into one of transformers' own. It has no state, and reads the original's
parameters at every call, so moving, casting, loading and saving the model work as before.
"""

from typing import Any

import torch
from torch.nn.functional import linear
from transformers import activations

import kiln.torch
from kiln._errors import ArgumentError

_ACTIVATIONS = {
    activations.SiLUActivation: "silu",
    torch.nn.SiLU: "silu",
    torch.nn.ReLU: "relu",
    activations.GELUActivation: "gelu_erf",
    activations.GELUTanh: "gelu",
    activations.NewGELUActivation: "gelu",
    activations.FastGELUActivation: "gelu",
    activations.AccurateGELUActivation: "gelu",
}


def activation_of(module: Any) -> str:
    """Kiln's name for the module's `act_fn`."""
    kind = type(module.act_fn)
    if kind not in _ACTIVATIONS:
        raise ArgumentError(f"Kiln has SiLU, GELU and ReLU, but not the activation {kind.__name__}")
    return _ACTIVATIONS[kind]


class Norm:
    def forward(self: Any, hidden_states: torch.Tensor) -> Any:
        return kiln.torch.rmsnorm(
            hidden_states.contiguous(), self.weight, epsilon=self.variance_epsilon
        )


class GemmaNorm:
    def forward(self: Any, x: torch.Tensor) -> Any:
        return kiln.torch.rmsnorm(x.contiguous(), self.weight, epsilon=self.eps, weight_offset=1.0)


class GatedMlp:
    def forward(self: Any, x: torch.Tensor) -> Any:
        # The projections stay modules of their own, so that their hooks and adapters still run.
        halves = torch.cat([self.gate_proj(x), self.up_proj(x)], dim=-1)
        return self.down_proj(kiln.torch.gated_activation(halves, activation=activation_of(self)))


class QwenRouter:
    def forward(self: Any, hidden_states: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = linear(hidden_states.flatten(0, -2), self.weight)
        weights, ids = kiln.torch.moe_route(logits, self.top_k, renormalize=self.norm_topk_prob)
        return logits, weights, ids


class GptOssRouter:
    def forward(self: Any, hidden_states: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = linear(hidden_states, self.weight, self.bias)
        # A softmax over the chosen logits equals the whole softmax, renormalised.
        weights, ids = kiln.torch.moe_route(logits, self.top_k, renormalize=True)
        return logits, weights, ids


class QwenExperts:
    def forward(self: Any, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> Any:
        return kiln.torch.moe_experts(
            x, ids, weights, self.gate_up_proj, self.down_proj, activation=activation_of(self)
        )


class GptOssExperts:
    """Its matrices have the shape [E, inputs, outputs], which is the transpose of Kiln's."""

    def transpose_storage(self: Any) -> None:
        """Only the strides change, so a state dict keeps its shapes and values."""
        for matrix in self.gate_up_proj, self.down_proj:
            with torch.inference_mode(matrix.is_inference()):
                matrix.data = matrix.data.mT.contiguous().mT

    def forward(self: Any, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> Any:
        return kiln.torch.moe_experts(
            x,
            ids,
            weights,
            # These copy nothing, unless a parameter has been replaced since the patch.
            self.gate_up_proj.mT.contiguous(),
            self.down_proj.mT.contiguous(),
            gate_up_bias=self.gate_up_proj_bias,
            down_bias=self.down_proj_bias,
            gate="interleaved",
            alpha=self.alpha,
            limit=self.limit,
            up_offset=1.0,
        )

"""Runs Hugging Face transformers' language models on Kiln's operators.

`patch(model)` replaces a loaded model's attention, norms, gating and experts.
"""

from kiln.transformers._patch import patch

__all__ = ["patch"]

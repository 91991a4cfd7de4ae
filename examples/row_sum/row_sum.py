"""Calls the module in this folder from Python."""

from pathlib import Path

import numpy as np

import kiln

row_sum = kiln.Runtime(module_path=Path(__file__).parent).op("row_sum")
print(row_sum(np.arange(6, dtype=np.float32).reshape(2, 3), scale=0.5))

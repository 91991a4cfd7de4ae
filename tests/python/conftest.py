from types import SimpleNamespace

import numpy as np
import pytest
import torch


def need_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        need_a_gpu()
    return request.param


@pytest.fixture
def gpu():
    need_a_gpu()
    return "cuda"


@pytest.fixture(params=["numpy", "torch-cpu", "torch-cuda", "cupy"])
def arrays(request):
    """Copies to and from one framework's arrays."""
    framework, _, device = request.param.partition("-")
    if device == "cuda" or framework == "cupy":
        need_a_gpu()
    if framework == "numpy":
        return SimpleNamespace(of=np.array, on_host=np.array)
    if framework == "cupy":
        cupy = pytest.importorskip("cupy")
        return SimpleNamespace(of=cupy.array, on_host=cupy.asnumpy)
    return SimpleNamespace(
        of=lambda x: torch.tensor(x, device=device), on_host=lambda x: x.cpu().numpy()
    )

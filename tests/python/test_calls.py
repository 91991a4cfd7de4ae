"""Modules as functions, on each framework's arrays."""

import enum
import inspect
import json
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import kiln

EXAMPLES = Path(__file__).parents[2] / "examples"
PLUS = {
    "schema": 1,
    "name": "plus",
    "doc": 'Adds. """\nraise SystemExit',
    "args": [
        {"name": "from", "in": "f32[N]", "doc": "The input."},
        {"name": "y", "out": "f32[N]"},
        {"name": "stream", "scalar": "f32", "default": 1},
    ],
    "variants": [
        {
            "name": "v",
            "source": "k.cu",
            "entry": "k",
            "pass": ["from", "y", "stream"],
            "launch": {"grid": [1], "block": ["N"]},
        }
    ],
}
PLUS_SOURCE = """extern "C" __global__ void k(const float* x, float* y, float a) {
  y[threadIdx.x] = x[threadIdx.x] + a;
}"""


def rmsnorm_of(x, weight):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def test_an_output_is_allocated_by_the_inputs_framework(arrays):
    x, weight = normal(3, 40), normal(40)
    given = arrays.of(x)
    y = kiln.rmsnorm(given, arrays.of(weight))
    assert type(y) is type(given)
    np.testing.assert_allclose(arrays.on_host(y), rmsnorm_of(x, weight), rtol=1e-5)


def test_views_are_read_and_written_in_place(arrays):
    x, weight, residual = normal(3, 50), normal(40), normal(3, 40)
    whole, updated = arrays.of(np.full((3, 60), np.nan, np.float32)), arrays.of(residual)
    y = whole[:, 8:48]
    assert kiln.rmsnorm(arrays.of(x)[:, 1:41], arrays.of(weight), y=y, residual=updated) is y
    np.testing.assert_array_equal(arrays.on_host(updated), x[:, 1:41] + residual)
    np.testing.assert_allclose(
        arrays.on_host(whole)[:, 8:48], rmsnorm_of(x[:, 1:41] + residual, weight), rtol=1e-5
    )
    assert np.isnan(arrays.on_host(whole)[:, :8]).all()


def test_optional_outputs_come_when_asked_for_or_wanted(arrays):
    x = normal(2, 100)
    tokens, valid = kiln.sample(arrays.of(x), temperature=0, valid=True)
    assert arrays.on_host(tokens).tolist() == x.argmax(1).tolist()
    assert arrays.on_host(valid).tolist() == [1, 1]
    values, indices = kiln.topk(arrays.of(x), 3)
    np.testing.assert_array_equal(arrays.on_host(values), -np.sort(-x)[:, :3])
    assert (kiln.topk(arrays.of(x), 3, values=False) == indices).all()


def test_scalars_are_numbers_words_or_rows():
    x = normal(2, 100)
    draws = kiln.sample(
        x,
        temperature=np.array([0, 1e3], np.float32),
        top_k=np.int64(90),
        seed=2**64 - 1,
        order="joint",
    )
    assert draws[0] == x[0].argmax()
    assert kiln.sample(x, top_p=np.float32(1e-6)).tolist() == x.argmax(1).tolist()


def test_out_dtype_names_the_first_outputs_type():
    a, w = torch.randn(4, 32).bfloat16(), torch.randn(8, 32).bfloat16()
    assert kiln.gemm(a, w).dtype == torch.bfloat16
    torch.testing.assert_close(kiln.gemm(a, w, out_dtype=torch.float32), a.float() @ w.float().T)


def test_out_dtype_needs_an_output():
    rows, ids = np.ones((1, 16), np.uint8), np.zeros((1, 1), np.int32)
    with pytest.raises(kiln.ArgumentError, match="no output for 'out_dtype'"):
        kiln.expert_clear(rows, ids, out_dtype="f32")


def test_numpys_scalars_and_enums_are_taken_at_their_value():
    x = normal(2, 100)
    assert kiln.topk(x, 1, largest=np.False_)[1][:, 0].tolist() == x.argmin(1).tolist()
    order = enum.Enum("Order", {"JOINT": "joint"}, type=str).JOINT
    assert (kiln.sample(x, order=order, seed=1) == kiln.sample(x, order="joint", seed=1)).all()


def test_autograd_hears_of_a_write_and_no_gradient_is_lost():
    x, weight = torch.randn(2, 8), torch.ones(8, requires_grad=True)
    with pytest.raises(kiln.ArgumentError, match="'weight' requires a gradient"):
        kiln.rmsnorm(x, weight)
    saved = torch.randn(2, 8)
    product = (saved * weight).sum()
    with torch.no_grad():
        kiln.rmsnorm(x, weight, y=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    with torch.inference_mode():
        assert kiln.rmsnorm(x, weight, y=torch.full_like(x, torch.nan)).equal(saved)


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, *shape):
        return torch.Tensor._make_wrapper_subclass(cls, shape)

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logits": normal(2, 8).astype(np.float64)}, "'logits' has type f64"),
        ({"logits": normal(2, 16)[:, ::2]}, "'logits' .* must be packed"),
        ({"logits": np.zeros((), np.float32)}, "'logits' has shape"),
        ({"logits": [[1.0, 2.0]]}, "'logits' is a list"),
        ({"logits": None}, "'logits'"),
        ({"logits": torch.empty(2, 8, device="meta")}, "'logits'"),
        ({"logits": normal(2, 8).astype(">f4")}, "'logits' cannot be shared"),
        ({"logits": torch.randn(2, 8).to_sparse()}, "'logits' cannot be shared"),
        ({"logits": torch.randn(2, 8)._neg_view()}, "'logits'.* negat"),
        ({"logits": Wrapper(2, 8)}, "'logits' .* no memory of its own"),
        ({"tokens": np.empty(2, np.int32), "out_dtype": "i32"}, "'tokens' is given"),
        ({"tokens": np.empty(3, np.int32)}, "'tokens' has shape"),
        ({"tokens": read_only(np.empty(2, np.int32))}, "'tokens' .* read-only"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": [1, 2]}, "'temperature' is a list"),
        ({"top_k": 1.5}, "top_k"),
        ({"seed": 2**64}, "'seed' does not fit"),
        ({"order": "any"}, "order.*joint"),
        ({"top_p": "0.9"}, "'top_p' is '0.9'; it must be a number"),
        ({"stream": "mine"}, "'stream'"),
        ({"stream": True}, "'stream'"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        kiln.sample(**{"logits": normal(2, 8), **arguments})


def test_every_module_is_a_function_with_its_configs_signature():
    for name in kiln.default_runtime().modules():
        assert inspect.isfunction(getattr(kiln, name))
    assert "sample" in dir(kiln) and "all_reduce" not in dir(kiln)
    assert pickle.loads(pickle.dumps(kiln.sample)) is kiln.sample
    parameters = inspect.signature(kiln.topk).parameters
    assert list(parameters)[:2] == ["x", "k"]
    assert parameters["largest"].default is True
    assert "top_k: i32" in kiln.sample.__doc__
    with pytest.raises(AttributeError, match="did you mean 'sample'"):
        _ = kiln.sampel


def test_a_users_module_keeps_its_text_as_text(tmp_path):
    runtime = kiln.Runtime(cache_dir=tmp_path)
    runtime.add_module(PLUS, {"k.cu": PLUS_SOURCE})
    plus = runtime.op("plus")
    assert str(inspect.signature(plus)).startswith("(from_:")
    assert plus.__doc__.startswith(PLUS["doc"])
    assert plus(np.ones(2, np.float32), stream=2).tolist() == [3, 3]
    assert runtime.stats().compiles == 1
    runtime.add_module({**PLUS, "name": "broken"}, {"k.cu": "no C++"})
    with pytest.raises(kiln.CompileError, match=r"k\.cu"):
        runtime.op("broken")(np.ones(2, np.float32))


def test_a_function_follows_its_source_after_a_reload(tmp_path):
    (tmp_path / "plus.json").write_text(json.dumps(PLUS))
    (tmp_path / "k.cu").write_text(PLUS_SOURCE)
    runtime, x = kiln.Runtime(module_path=tmp_path), np.ones(2, np.float32)
    plus = runtime.op("plus")
    assert plus(x, stream=3).tolist() == [4, 4]
    (tmp_path / "k.cu").write_text(PLUS_SOURCE.replace("+ a", "- a"))
    assert plus(x, stream=3).tolist() == [4, 4]
    runtime.reload()
    assert plus(x, stream=3).tolist() == [-2, -2]
    (tmp_path / "plus.json").write_text(json.dumps(PLUS | {"variants": 1}))
    with pytest.raises(kiln.Error, match=r"plus\.json"):
        runtime.reload()
    assert plus(x, stream=3).tolist() == [-2, -2]


def test_checking_bounds_names_the_line_of_a_wild_store(tmp_path):
    runtime, x = kiln.Runtime(cache_dir=tmp_path, debug="bounds"), np.ones(2, np.float32)
    runtime.add_module(PLUS, {"k.cu": PLUS_SOURCE.replace("y[threadIdx.x]", "y[threadIdx.x + 1]")})
    room = np.zeros(3, np.float32)
    with pytest.raises(kiln.Error, match=r"wrote 4 bytes at k\.cu:2, at offset 8 of 'y'"):
        runtime.op("plus")(x, y=room[:2])
    assert room[2] == 0
    with pytest.raises(kiln.ArgumentError, match="KILN_DEBUG is 'everything'"):
        kiln.Runtime(debug="everything")


def test_the_package_has_the_device_librarys_headers():
    def names_in(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*")}

    installed = names_in(Path(kiln.get_include()) / "kiln")
    assert Path("block.cuh") in installed
    assert installed == names_in(EXAMPLES.parent / "kernels/lib")


def test_a_setting_takes_a_list_of_paths():
    runtime = kiln.Runtime(module_path=[EXAMPLES / "row_sum", str(EXAMPLES / "matmul")])
    assert {"row_sum", "matmul"} <= set(runtime.modules())


def test_other_threads_run_while_a_call_compiles(tmp_path):
    runtime, x = kiln.Runtime(cache_dir=tmp_path), normal(2, 100)
    caller = threading.Thread(target=runtime.op("sample"), args=[x])
    caller.start()
    seen = set()
    while caller.is_alive():
        stats = runtime.stats()
        seen.add((stats.compiles, stats.misses))
    # The miss has been counted, and its compile not yet.
    assert (0, 1) in seen


def python(*words):
    return subprocess.run(
        [sys.executable, *words], check=True, capture_output=True, text=True
    ).stdout


def test_importing_loads_no_framework_and_no_driver():
    loaded = python("-c", "import sys, kiln; print(*sys.modules, open('/proc/self/maps').read())")
    assert "libkiln" in loaded
    assert not {"torch", "numpy", "cupy", "jax", "jaxlib"} & set(loaded.split())
    assert not any(name in loaded for name in ("libcuda", "libamdhip", "nvrtc", "LLVM"))


def test_it_leaves_the_choice_of_a_cxx_library_to_the_framework():
    assert "libstdc++" not in python("-c", "import kiln; print(open('/proc/self/maps').read())")
    assert python("-c", "import kiln.torch; print('imported')") == "imported\n"


def test_a_process_may_end_while_a_daemon_thread_calls():
    program = """
import threading, time, numpy, kiln
x = numpy.ones((1, 8), "f")
kiln.sample(x)
def call():
    while True:
        kiln.sample(x)
for _ in range(4):
    threading.Thread(target=call, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert python("-c", program) == "done\n"


def test_the_wheel_has_the_command_and_its_types():
    assert python("-m", "kiln", "--version").strip() == kiln.__version__
    assert (Path(kiln.__file__).parent / "py.typed").exists()
    stubs = (Path(kiln.__file__).parent / "_functions.pyi").read_text()
    assert stubs == python(EXAMPLES.parent / "tools/python_stubs.py")


def test_the_manuals_samples_run():
    samples = re.findall(
        r"```python\n(.*?)```", (EXAMPLES.parent / "docs/python.md").read_text(), re.DOTALL
    )
    assert samples
    python("-c", "\n".join(samples))


def test_the_example_of_a_users_module():
    assert python(EXAMPLES / "row_sum/row_sum.py").split() == ["[1.5", "6.", "]"]

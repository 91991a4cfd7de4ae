"""kiln.jax, against NumPy and against JAX's own operators and gradients."""

import dataclasses
import functools
import importlib
import itertools
import os
import re

import numpy as np
import pytest
from test_calls import EXAMPLES, PLUS, PLUS_SOURCE, normal, python, rmsnorm_of

import kiln

# PyTorch's tests share the GPU with these.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_default_matmul_precision", "highest")
jnp = jax.numpy
importlib.import_module("kiln.jax")


@pytest.fixture(params=["cpu", "cuda", "hip"])
def device(request):
    try:
        first = jax.devices("rocm" if request.param == "hip" else request.param)[0]
    except RuntimeError:
        pytest.skip(f"there is no device {request.param}")
    with jax.default_device(first):
        yield first


def check_close(found, wanted, tolerance=1e-4):
    found, wanted = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)


def plus_with(source, **settings):
    runtime = kiln.Runtime(**settings)
    runtime.add_module(PLUS, {"k.cu": source})
    return kiln.jax.op("plus", runtime), runtime


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_calls_take_their_turn_among_xlas_own_work(device, wrap):
    def step(x, gain, head):
        logits = kiln.jax.gemm(kiln.jax.rmsnorm(x.T + 1, gain), 2 * head)
        return -logits, kiln.jax.topk(logits, 3)

    x, gain, head = normal(40, 3), normal(40), normal(24, 40)
    negated, (values, indices) = wrap(step)(*map(jnp.asarray, (x, gain, head)))
    logits = rmsnorm_of(x.T + 1, gain) @ (2 * head.T)
    assert negated.devices() == {device}
    check_close(-negated, logits)
    check_close(np.sort(values), np.sort(logits)[:, -3:])
    assert np.sort(indices).tolist() == np.sort(logits.argsort()[:, -3:]).tolist()


def test_every_module_has_a_function_with_its_arguments():
    names = set(dir(kiln)) - set(kiln.__all__)
    assert "sample" in names and names <= set(dir(kiln.jax))
    for name in names:
        assert getattr(kiln.jax, name).__doc__ == getattr(kiln, name).__doc__
    with pytest.raises(AttributeError, match="absent"):
        kiln.jax.absent  # noqa: B018
    with pytest.raises(kiln.ArgumentError, match="communicator"):
        kiln.jax.op("all_reduce")


def test_an_updated_argument_is_returned_and_the_callers_array_is_kept(device):
    x, weight = jnp.asarray(normal(3, 40)), normal(40)
    for wrap in (lambda function: function), jax.jit:
        y, residual = wrap(lambda x: kiln.jax.rmsnorm(x, weight, residual=x))(x)
        check_close(residual, 2 * normal(3, 40))
        check_close(y, rmsnorm_of(2 * normal(3, 40), weight))
        check_close(x, normal(3, 40))


def test_a_donated_cache_is_updated_with_no_copy(device):
    k, slots = jnp.asarray(normal(2, 1, 16)), jnp.array([5, 2])
    caches = [jnp.full((8, 1, 16), fill, jnp.float32) for fill in (7, 9)]
    addresses = [each.unsafe_buffer_pointer() for each in caches]
    append = (
        jax.jit(kiln.jax.kv_append, donate_argnums=(3, 4)).lower(k, -k, slots, *caches).compile()
    )
    assert not re.search(r" copy\(", append.as_text())
    k_cache, v_cache = append(k, -k, slots, *caches)
    assert [each.unsafe_buffer_pointer() for each in (k_cache, v_cache)] == addresses
    check_close(k_cache, jnp.full((8, 1, 16), 7.0).at[slots].set(k))
    check_close(v_cache, jnp.full((8, 1, 16), 9.0).at[slots].set(-k))


def test_a_users_module_gets_its_workspace(device):
    center = kiln.jax.op("center", kiln.Runtime(module_path=EXAMPLES / "center"))
    x = normal(1000) + 3
    check_close(jax.jit(center)(x), x - x.mean())


def test_two_runtimes_may_each_have_a_module_of_one_name(device):
    plus, minus = plus_with(PLUS_SOURCE)[0], plus_with(PLUS_SOURCE.replace("+ a", "- a"))[0]
    both = jax.jit(lambda x: (plus(x, stream=2), minus(x, stream=2)))
    assert np.array(both(jnp.ones(2))).tolist() == [[3, 3], [-1, -1]]


def test_outputs_may_be_asked_for_typed_shaped_or_given(device):
    x = normal(2, 100)
    tokens, valid = kiln.jax.sample_greedy(x, valid=True)
    assert (tokens.tolist(), valid.tolist()) == (x.argmax(1).tolist(), [1, 1])
    narrow = kiln.jax.rmsnorm(jnp.bfloat16(x), out_dtype=jnp.float8_e4m3fn)
    assert narrow.dtype == jnp.float8_e4m3fn
    check_close(narrow, rmsnorm_of(x, 1), 0.08)
    with jax.enable_x64(True):
        values, indices = kiln.jax.topk(x, 1, out_dtype=jnp.int64)
        assert (values.dtype, indices.dtype) == (jnp.float32, jnp.int64)
        assert indices[:, 0].tolist() == x.argmax(1).tolist()
    noise = kiln.jax.exponential(noise=jax.ShapeDtypeStruct((2, 500), jnp.float32), seed=2**63 + 1)
    check_close(noise, kiln.exponential(noise=np.empty((2, 500), "f"), seed=2**63 + 1))
    only_first = plus_with(PLUS_SOURCE.replace("y[threadIdx.x] =", "if (!threadIdx.x) y[0] ="))[0]
    assert only_first(jnp.ones(2), y=jnp.full(2, 9.0)).tolist() == [2, 9]


def test_four_bit_weights_are_packed_and_multiplied(device):
    """In MXFP4 the codes 0 to 4 stand for their halves, and a scale of 128 for 2.

    Code 1 is decoded through a denormal number, which XLA's threads would flush.
    """
    codes, a = np.random.default_rng(0).integers(5, size=(24, 64), dtype=np.uint8), normal(2, 64)

    @jax.jit
    def layer(a, pairs, scales):
        packed = kiln.jax.pack_w4(pairs, scales, "mxfp4")
        return kiln.jax.gemm_w4(a, *packed, y=like(2, 24), kind="mxfp4")

    a, scales = jnp.bfloat16(a), np.full((24, 2), 128, np.uint8)
    check_close(
        layer(a, codes[:, ::2] | codes[:, 1::2] << 4, scales), np.float32(a) @ codes.T, 1e-3
    )


def test_a_scalar_for_each_row_may_be_traced(device):
    x = normal(2, 100)
    softmax = jax.jit(lambda temperature: kiln.jax.softmax(x, temperature=temperature))
    check_close(softmax(0.5), jax.nn.softmax(x / 0.5))
    check_close(softmax(jnp.array([0.5, 2])), jax.nn.softmax(x / np.array([[0.5], [2]])))


def test_a_key_is_a_seed_of_64_bits(device):
    logits = np.zeros((8, 100), "f")
    sample = jax.jit(lambda key: kiln.jax.sample(logits, seed=key))
    key = jax.random.key(3)
    seed = np.asarray(jax.random.bits(key, (2,), jnp.uint32)).view(np.uint64).item()
    assert sample(key).tolist() == kiln.sample(logits, seed=seed).tolist()
    assert sample(key).tolist() != sample(jax.random.key(4)).tolist()
    keys = jax.random.split(key, 8)
    seeds = np.stack([jax.random.bits(each, (2,), jnp.uint32) for each in keys]).view(np.int64)
    assert sample(keys).tolist() == kiln.sample(logits, seed=seeds.ravel()).tolist()


def test_vmap_and_scan_call_once_for_each_item(device):
    x, weights = normal(3, 40), normal(4, 40)
    wanted = [rmsnorm_of(x, each) for each in weights]
    check_close(jax.vmap(kiln.jax.rmsnorm, (None, 0))(x, weights), wanted)

    def layer(residual, weight):
        return kiln.jax.rmsnorm(x, weight, residual=residual)[::-1]

    check_close(jax.lax.scan(layer, jnp.zeros((3, 40)), weights)[0], 4 * x)


def sharded(function, *specs):
    """The last spec is the result's. There are two devices, which are CPUs."""
    mesh = jax.sharding.Mesh(jax.devices("cpu"), ["rows"])
    *given, result = (jax.sharding.PartitionSpec(*each) for each in specs)
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=tuple(given), out_specs=result))


def test_shard_map_calls_on_each_devices_part():
    x, weight = normal(6, 40), normal(40)
    check_close(sharded(kiln.jax.rmsnorm, ["rows"], [], ["rows"])(x, weight), rmsnorm_of(x, weight))
    with pytest.raises(ValueError, match="out_specs"):
        sharded(kiln.jax.rmsnorm, ["rows"], [], [])(x, weight)


def like(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


FILTER = kiln.DiscoFilter(in_shape=(6, 8), out_shape=(4, 4), kernel_shape=3, theta_cutoff=1.0)


def disco(*tensors):
    return kiln.jax.disco_layer(FILTER, *tensors)


@pytest.mark.parametrize(
    ("function", "args", "cause"),
    [
        (kiln.jax.rmsnorm, [like(3, 40), like(41)], "'weight'"),
        (kiln.jax.rmsnorm, [like(3, 40, dtype="int32")], "'x'"),
        (kiln.jax.rmsnorm, [like(3, 40, dtype="complex64")], "'x' is of complex64"),
        (kiln.jax.rmsnorm, [[like(3)]], "'x' is a list"),
        (lambda x: kiln.jax.rmsnorm(x, y=x, out_dtype="f16"), [like(4)], "'y' is given"),
        (kiln.jax.rope, [like(3, 1, 8), like(4, dtype="int32"), like(9, 8)], "'positions'"),
        (kiln.jax.topk, [like(3, 40), 2], "'k' is traced"),
        (lambda x: kiln.jax.topk(x, np.ones(2, int)), [like(3, 40)], "'k' .* one number"),
        (lambda x: kiln.jax.softmax(x, temperature=(1, 2)), [like(2, 4)], "'temperature' is a"),
        (lambda x: kiln.jax.sample(x, seed=np.array([2**40])), [like(2, 4)], "'seed' needs 64"),
        (kiln.jax.sample, [like(3, 40)], "give 'seed'"),
        (lambda x: kiln.jax.sample(x, seed=1, top_k=0.5), [like(3, 40)], "'top_k'"),
        (lambda x: kiln.jax.sample(x, seed=jax.random.PRNGKey(0)), [like(2, 40)], "'seed'"),
        (disco, [like(1, 2, 4, 4), like(2, 2, 2)], r"'input' is \(1, 2, 4, 4\)"),
        (disco, [like(1, 2, 6, 8), like(2, 2, 9)], r"'weight' is \(2, 2, 9\)"),
        (disco, [like(1, 3, 6, 8), like(2, 2, 2)], "no whole number of groups"),
        (disco, [like(1, 2, 6, 8), like(2, 2, 2), like(3)], r"'bias' is \(3,\)"),
        (disco, [like(1, 2, 6, 8, dtype="int32"), like(2, 2, 2)], "'input' is of int32"),
        (disco, [like(1, 2, 6, 8), like(2, 2, 2, dtype="float16")], "'weight' is of float16"),
    ],
)
def test_a_wrong_call_is_refused_while_it_is_traced(function, args, cause):
    with pytest.raises(kiln.ArgumentError, match=cause):
        jax.eval_shape(function, *args)


def test_an_error_at_run_time_arrives_with_its_message(device):
    with pytest.raises(jax.errors.JaxRuntimeError, match="this is no kernel"):
        jax.jit(plus_with("this is no kernel")[0])(jnp.ones(2)).block_until_ready()
    plus, runtime = plus_with(PLUS_SOURCE)
    runtime.freeze()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"FAILED_PRECONDITION: plus.*frozen"):
        jax.jit(plus)(jnp.ones(2)).block_until_ready()
    runtime.thaw()
    assert jax.jit(plus)(jnp.ones(2)).tolist() == [2, 2]


def check_gradients(ours, reference, arrays, chosen):
    def results_of(function):
        def loss(*arrays):
            result = function(*arrays)
            return (result * normal(*result.shape)).sum(), result

        return jax.tree.leaves(jax.jit(jax.grad(loss, chosen, has_aux=True))(*arrays))

    for found, wanted in zip(results_of(ours), results_of(reference), strict=True):
        assert np.abs(wanted).max() > 1e-2
        check_close(found, wanted)


OFFSETS, LONGEST, ALPHA = [0, 5, 5, 14], 12, 0.25


def hstu_reference(q, k, v, positions=None, by_time=None, times=None):
    """The last two of its 16 tokens are padding."""
    out = jnp.zeros_like(v)
    for sequence, (start, end) in enumerate(itertools.pairwise(OFFSETS)):
        places = np.arange(end - start)
        scores = ALPHA * jnp.einsum("ihd,jhd->hij", q[start:end], k[start:end])
        if positions is not None:
            scores += positions[places[None] - places[:, None] + LONGEST - 1]
        if by_time is not None:
            waits = (times[sequence, places + 1, None] - times[sequence, places]).clip(0)
            scores += by_time[np.sqrt(waits / 60).astype(int).clip(max=len(by_time) - 1)]
        weights = jnp.tril(jax.nn.silu(scores)) / LONGEST
        out = out.at[start:end].set(jnp.einsum("hij,jhd->ihd", weights, v[start:end]))
    return out


def hstu(q, k, v, **keywords):
    return kiln.jax.hstu_attention(q, k, v, jnp.array(OFFSETS), LONGEST, ALPHA, **keywords)


def test_hstu_has_gradients(device):
    check_gradients(hstu, hstu_reference, normal(3, 16, 2, 16), (0, 1, 2))


def test_hstus_tables_have_gradients(device):
    times = np.arange(3 * (LONGEST + 1)).reshape(3, -1) * 97

    def ours(q, k, v, positions, by_time):
        return hstu(q, k, v, pos_weights=positions, ts_weights=by_time, timestamps=times)

    with jax.enable_x64(True):
        arrays = [*normal(3, 16, 2, 16), normal(23), normal(5)]
        check_gradients(ours, lambda *all: hstu_reference(*all, times), arrays, (0, 1, 2, 3, 4))


def test_a_call_that_has_no_gradient_says_so():
    q = like(16, 2, 16)
    with pytest.raises(kiln.ArgumentError, match="no gradient with 'last_queries'"):
        jax.eval_shape(jax.grad(lambda k: hstu(k[:3], k, k, last_queries=1).sum()), q)
    with pytest.raises(ValueError, match=r"kiln_rmsnorm.* cannot be differentiated"):
        jax.eval_shape(jax.grad(lambda x: kiln.jax.rmsnorm(x).sum()), q)


def dense_layer(filter):
    """The layer as a dense matrix, read off from a plan's answers to impulses."""
    grid = filter.out_shape if filter.transposed else filter.in_shape
    impulses = np.eye(grid[0] * grid[1], dtype="f").reshape(-1, 1, *grid)
    identity = np.eye(filter.kernel_size(), dtype="f")[:, None].copy()
    psi = kiln.DiscoPlan(filter, impulses).layer(impulses, identity)

    def layer(x, weight, bias=None):
        y = jnp.einsum("bcp,ock,pkhw->bohw", x.reshape(*x.shape[:2], -1), weight, psi)
        return y if bias is None else y + bias[:, None, None]

    return layer, [normal(2, 3, *grid), normal(5, 3, filter.kernel_size()), normal(5)]


@pytest.mark.parametrize(
    ("transposed", "count", "chosen"), [(False, 3, (0, 1, 2)), (True, 3, (0, 1, 2)), (False, 2, 1)]
)
def test_the_disco_layer_has_gradients(device, transposed, count, chosen):
    filter = dataclasses.replace(FILTER, transposed=transposed)
    reference, arrays = dense_layer(filter)
    ours = functools.partial(kiln.jax.disco_layer, filter)
    check_gradients(ours, reference, arrays[:count], chosen)


def test_gradients_pass_through_vmap_checkpoint_and_shard_map():
    reference, arrays = dense_layer(FILTER)

    def by_item(x, weight, bias):
        return jax.vmap(jax.checkpoint(lambda item: disco(item[None], weight, bias)[0]))(x)

    check_gradients(by_item, reference, arrays, (0, 1, 2))
    check_gradients(sharded(disco, ["rows"], [], [], ["rows"]), reference, arrays, (0, 1, 2))

    ours = sharded(
        lambda *all: hstu(*all[:3], pos_weights=all[3]), *[[None, "rows"]] * 3, [], [None, "rows"]
    )
    check_gradients(ours, hstu_reference, [*normal(3, 16, 2, 16), normal(23)], (0, 1, 2, 3))


def test_the_manuals_samples_run():
    page = (EXAMPLES.parent / "docs/jax.md").read_text()
    samples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert samples
    python("-c", "\n".join(["import os", f"os.chdir({str(EXAMPLES.parent)!r})", *samples]))

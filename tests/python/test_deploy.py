"""Warming up, precompiling, bundles, tuning and stand-ins."""

import itertools
import pickle
import threading

import numpy as np
import pytest
from serving_support import BROKEN, SLOW, DictStore, run_program, runtime_in, width_of
from test_calls import EXAMPLES, normal

import kiln


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def loaded_widths(runtime):
    runtime.freeze()
    found = []
    for size in 1, 2, 4, 8, 16:
        try:
            found.append(width_of(runtime, size))
        except kiln.NotPrecompiledError:
            continue
    return found


@pytest.mark.parametrize(
    ("sizes", "widths"),
    [
        (None, [4]),
        ({"N": 7}, [8]),
        ({"N": range(2, 9)}, [2, 4, 8]),
        ({"N": range(2, 10)}, [2, 4, 8, 16]),
        ({"N": range(8, 2, -1)}, [4, 8]),
        ({"N": range(1, 10, 8)}, [1, 16]),
        ({"N": [1, range(5, 9)]}, [1, 8]),
        ({"N": np.array([2, 9])}, [2, 16]),
        ({"N": np.int64(2)}, [2]),
        ({"width.N": "4..5"}, [4, 8]),
    ],
)
def test_warming_up_loads_the_kernels_of_those_sizes_and_no_others(cache, sizes, widths):
    runtime = runtime_in(cache)
    runtime.warm_up("width", sizes=sizes, device="cpu")
    assert loaded_widths(runtime) == widths


def test_a_range_is_passed_on_as_one(cache):
    with pytest.raises(kiln.ArgumentError, match=r"range N=1\.\.999999999999 is over the limit"):
        runtime_in(cache).warm_up("width", sizes={"N": range(1, 10**12)})


def test_a_trace_is_widened(cache, tmp_path):
    width_of(runtime_in(cache, record=tmp_path / "trace"), 1)
    runtime = runtime_in(cache)
    runtime.warm_up(traces=tmp_path / "trace", sizes={"N": range(5, 9)}, device="cpu")
    assert loaded_widths(runtime) == [1, 8]


def test_warming_up_in_the_background_returns_before_the_compile(tmp_path):
    store = DictStore()
    store.is_open.clear()
    runtime = runtime_in(tmp_path, store, remote_timeout=500)
    runtime.warm_up_in_background("width", sizes={"N": [2, BROKEN]}, device="cpu")
    assert store.was_asked.wait(60) and runtime.stats().compiles == 0
    store.is_open.set()
    with pytest.raises(kiln.CompileError, match="too wide"):
        runtime.wait()
    assert loaded_widths(runtime) == [2]
    assert runtime.stats().failed_compiles == 1


def test_the_generic_form_stands_in_until_the_kernel_is_compiled(tmp_path):
    runtime, store = runtime_in(tmp_path, jit="background", remote_timeout=500), DictStore()
    runtime.warm_up("width", generic=True, device="cpu")
    store.is_open.clear()
    runtime.set_remote(store)
    assert [width_of(runtime, 3), width_of(runtime, 3)] == [0, 0]
    store.is_open.set()
    runtime.wait()
    assert width_of(runtime, 3) == 4
    assert (runtime.stats().stand_in_calls, runtime.stats().compiles) == (2, 2)


def test_a_module_has_its_part_of_the_statistics(tmp_path):
    runtime = runtime_in(tmp_path)
    runtime.warm_up("width", sizes={"N": [1, 2]}, device="cpu")
    runtime.op("rmsnorm")(normal(3, 40), normal(40))
    compiles = [runtime.stats(each).compiles for each in ("width", "rmsnorm", "topk", None)]
    assert compiles == [2, 1, 0, 3]


def test_a_read_only_cache_is_read_and_left_as_it_is(tmp_path):
    def contents():
        return {each: each.read_bytes() for each in shared.rglob("*") if each.is_file()}

    shared = tmp_path / "shared"
    width_of(runtime_in(shared), 2)
    before = contents()
    runtime = runtime_in(tmp_path / "own", read_only_caches=[shared])
    assert [width_of(runtime, 2), width_of(runtime, 4)] == [2, 4]
    runtime.wait()
    assert (runtime.stats().disk_hits, runtime.stats().compiles) == (1, 1)
    assert contents() == before


def test_bundles_are_built_checked_merged_and_served_from(cache, tmp_path):
    runtime, fractions = runtime_in(cache), []
    small, large, both = (tmp_path / each for each in ("small", "large", "both"))
    report = runtime.precompile(
        "width", sizes={"N": range(1, 5)}, targets="cpu", bundle=small, progress=fractions.append
    )
    assert (len(report["kernels"]), report["bundle"]["entries"]) == (3, 3)
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)

    wanted = {"sizes": {"N": range(1, 9)}, "targets": ["cpu"]}
    with pytest.raises(kiln.NotPrecompiledError, match=r"5\.\.8") as lacking:
        runtime.check_bundle(small, "width", **wanted)
    assert pickle.loads(pickle.dumps(lacking.value)).report["covered"] is False

    runtime.precompile("width", sizes={"N": 8}, targets="cpu", bundle=large, jobs=1)
    assert runtime.merge_bundles([small, large], both)["entries"] == 4
    assert runtime.check_bundle(both, "width", **wanted)["covered"] is True
    assert width_of(runtime_in(tmp_path / "empty", bundles=both, jit=False), 7) == 8


def test_a_bundle_is_made_of_the_cache(tmp_path):
    runtime = runtime_in(tmp_path / "cache")
    width_of(runtime, 2)
    assert runtime.bundle_from_cache(tmp_path / "bundle")["entries"] == 1
    assert width_of(runtime_in(tmp_path / "empty", bundles=tmp_path / "bundle", jit=False), 2) == 2


def test_a_failure_has_the_report_of_what_was_built(cache, tmp_path):
    with pytest.raises(kiln.CompileError, match="too wide") as failure:
        runtime_in(cache).precompile(
            "width", sizes={"N": [2, BROKEN]}, targets="cpu", bundle=tmp_path / "bundle"
        )
    assert len(failure.value.report["problems"]) == 1
    assert not (tmp_path / "bundle").exists()


def test_a_table_is_tuned_and_resumed(tmp_path, capfd):
    runtime = kiln.Runtime(module_path=EXAMPLES / "row_sum")
    how = {"sizes": {"T": "f32", "M": 2, "N": 64}, "table": tmp_path / "t.csv", "devices": "cpu"}
    (result,) = runtime.tune("row_sum", budget="all", **how)["results"]
    assert (result["tried"], result["shape"]["N"]) == (3, 64)
    assert "row_sum" in (tmp_path / "t.csv").read_text()
    assert runtime.tune("row_sum", budget=2, **how)["results"][0]["resumed"] > 0
    (result,) = runtime.tune("row_sum", retune=True, params={"THREADS": 128}, **how)["results"]
    assert result["params"] == {"THREADS": 128}
    assert "kiln: info" not in capfd.readouterr().err


@pytest.mark.parametrize(("size", "calls"), [(SLOW, 1), (SLOW, 5), (2, None)])
def test_what_progress_raises_cancels_the_work(cache, size, calls):
    count = itertools.count(1)

    def progress(done):
        if next(count) == calls or done == 1:
            raise ZeroDivisionError("enough")

    runtime = runtime_in(cache)
    with pytest.raises(ZeroDivisionError, match="enough"):
        runtime.precompile("width", sizes={"N": size}, targets="cpu", progress=progress)
    assert width_of(runtime, 2) == 2


def test_progress_may_call_kiln_and_cancel_and_other_threads_run_meanwhile(cache):
    runtime, has_begun, widths = runtime_in(cache), threading.Event(), []
    other = threading.Thread(target=lambda: has_begun.wait(60) and widths.append(8))
    other.start()

    def progress(done):
        has_begun.set()
        assert width_of(runtime, 2) == 2
        return not widths

    with pytest.raises(kiln.CancelledError):
        runtime.precompile("width", sizes={"N": SLOW}, targets="cpu", progress=progress)
    other.join()
    with pytest.raises(kiln.CancelledError):
        kiln.Runtime().tune("rmsnorm", devices="cpu", progress=lambda done: False)


def test_ctrl_c_cancels_the_work(tmp_path):
    # The signal comes from a thread of Python's, which needs the GIL to send it.
    program = """
    def interrupt():
        while not has_a_worker():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    runtime = runtime_in(folder)
    threading.Thread(target=interrupt).start()
    try:
        runtime.precompile("width", sizes={"N": SLOW}, targets="cpu")
    except KeyboardInterrupt:
        print(width_of(runtime, 2))
    """
    assert run_program(program, tmp_path) == ("2\n", "")


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"sizes": {"N": range(3, 3)}}, "N has no values"),
        ({"sizes": {"N": []}}, "N has no values"),
        ({"sizes": {"N": None}}, "the size N is None"),
        ({"sizes": {"N": range(-2, 3)}}, "whole number at each end"),
        ({"sizes": {"Q": 1}}, "Q"),
        ({"sizes": ["N=1"]}, "'sizes' is"),
        ({"traces": 3}, "'traces' has 3"),
        ({"bundle": "a\0b"}, "'bundle' has"),
        ({"targets": "sm_banana"}, "sm_banana"),
        ({"params": {"THREADS": "many"}}, "'THREADS' is 'many'"),
        ({"params": [128]}, "'params' is"),
        ({"variant": "fastest"}, "fastest"),
        ({"jobs": -1}, "'jobs' is -1"),
        ({"progress": True}, "'progress' is True"),
    ],
)
def test_bad_input_is_named(cache, wrong, words):
    with pytest.raises(kiln.Error, match=words) as refusal:
        runtime_in(cache).precompile("width", **{"targets": "cpu"} | wrong)
    assert refusal.value.report is None

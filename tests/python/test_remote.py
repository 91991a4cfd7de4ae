"""Any object as a remote store."""

import weakref
from types import SimpleNamespace

import pytest
from serving_support import DictStore, runtime_in, width_of

import kiln


def test_what_one_runtime_compiles_another_fetches(tmp_path):
    store = DictStore()
    first, second = runtime_in(tmp_path / "a", store), runtime_in(tmp_path / "b", store)
    assert [width_of(first, 2), width_of(second, 2)] == [2, 2]
    assert (len(store.entries), second.stats().remote_hits, second.stats().compiles) == (1, 1, 0)

    reader = SimpleNamespace(get=lambda name: (each := store.get(name)) and memoryview(each))
    third = runtime_in(tmp_path / "c", reader)
    assert [width_of(third, 2), width_of(third, 4)] == [2, 4]
    assert (third.stats().remote_hits, third.stats().remote_failures) == (1, 0)


def test_a_store_is_let_go_when_it_is_removed_or_its_runtime_is_dropped(tmp_path):
    stores = [DictStore(), DictStore()]
    watched = [weakref.ref(each) for each in stores]
    runtime = runtime_in(tmp_path, stores.pop(0))
    runtime.set_remote(None)
    runtime_in(tmp_path, stores.pop())
    assert [each() for each in watched] == [None, None]


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"get": lambda name: 1 / 0}, "get raised ZeroDivisionError"),
        ({"get": lambda name: "text"}, "returned a str"),
        ({"put": lambda name: None}, "put raised TypeError"),
        ({"claim": lambda name, seconds: {}[name]}, "claim raised KeyError"),
    ],
)
def test_a_store_that_fails_is_a_miss_and_the_cause_is_logged(tmp_path, caplog, methods, words):
    working = {"get": lambda name: None, "put": lambda name, entry: None}
    runtime = runtime_in(tmp_path, SimpleNamespace(**working | methods))
    assert width_of(runtime, 2) == 2
    runtime.wait()
    assert runtime.stats().remote_failures == 1
    assert words in caplog.text


def test_a_store_may_call_kiln(tmp_path):
    widths = []
    store = SimpleNamespace(get=lambda name: widths.append(width_of(runtime, 8)))
    runtime = runtime_in(tmp_path, store, remote_timeout=60)
    assert (width_of(runtime, 2), widths) == (2, [8])


def test_a_store_needs_a_get():
    with pytest.raises(kiln.ArgumentError, match="'store' is a str, which has no method get"):
        kiln.Runtime().set_remote("redis://cache")

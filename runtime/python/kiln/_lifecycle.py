"""Keeps callbacks, which run on Kiln's own threads, out of the way of a fork and of the exit."""

import atexit
import contextlib
import os
import threading
import weakref
from typing import TYPE_CHECKING

from kiln import _core

if TYPE_CHECKING:
    from kiln._runtime import Runtime

_runtimes: "weakref.WeakValueDictionary[int, Runtime]" = weakref.WeakValueDictionary()


def watch(runtime: "Runtime") -> None:
    _runtimes[id(runtime)] = runtime


def _living() -> list["Runtime"]:
    # Unlike iterating, this is one step, so other threads may make runtimes meanwhile.
    return [runtime for each in _runtimes.valuerefs() if (runtime := each()) is not None]


def _flush() -> None:
    for runtime in _living():
        runtime._listen()
    _core.flush_log()


def _end() -> None:
    try:
        # What a callback or a store refers to, such as an open file, could otherwise not be closed.
        for runtime in _living():
            _core.set_event_callback(runtime._core, None)
            _core.set_remote(runtime._core, None)
        _core.flush_log()
    finally:
        _core.end_callbacks()


os.register_at_fork(
    before=_core.before_fork,
    after_in_parent=_core.after_fork_in_parent,
    after_in_child=_core.after_fork_in_child,
)
atexit.register(_end)
# This comes before logging closes its handlers, and is all that multiprocessing's children run.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(_flush)  # type: ignore[attr-defined]

import functools
import json
import os
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kiln import _core, _events, _lifecycle, _log
from kiln._deploy import Deploying
from kiln._errors import ArgumentError
from kiln._remote import Adapter, RemoteStore
from kiln._signature import Signature
from kiln._workload import Path, Paths

Added = tuple[str, dict[str, str]]
# These are the values of kiln_freeze.
THAWED, FROZEN_COUNTING, FROZEN_REFUSING = range(3)


@dataclass(frozen=True, kw_only=True)
class Stats:
    """These count kernels, when they are first needed."""

    compiles: int
    disk_hits: int
    bundle_hits: int
    misses: int
    misses_while_frozen: int
    compile_seconds: float
    cold_seconds: float  # finding, waiting for, compiling and loading, summed over threads
    remote_hits: int
    remote_failures: int
    failed_compiles: int
    stand_in_calls: int  # calls that ran on another kernel, with jit="background"


class Runtime(Deploying):
    """Modules, compilers and a cache.

    A setting that is None is taken from its variable: KILN_CACHE_DIR for `cache_dir`, and so on.
    A copy is the runtime itself. A pickle holds its settings and the modules that were added to it,
    but not its event callback or its remote store.
    """

    def __init__(
        self,
        *,
        cache_dir: Path | None = None,
        cache_max_size: str | int | None = None,
        module_path: Paths | None = None,
        bundles: Paths | None = None,
        tuned: Paths | None = None,
        record: Path | None = None,
        jit: bool | str | None = None,
        log: str | None = None,
        nvrtc: Path | None = None,
        hiprtc: Path | None = None,
        compile_timeout: float | None = None,
        lock_timeout: float | None = None,
        read_only_caches: Paths | None = None,
        remote_timeout: float | None = None,
        debug: str | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self"}
        self._settings = {
            name: _text_of(value) for name, value in given.items() if value is not None
        }
        self._core = _log.new_runtime(self._settings)
        self._added: list[Added] = []
        self._is_default = False
        self._event_callback: _events.EventCallback | None = None
        self._listen()
        _lifecycle.watch(self)

    def __copy__(self) -> "Runtime":
        return self

    def __deepcopy__(self, memo: object) -> "Runtime":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (None if self._is_default else self._settings, self._added)

    def modules(self) -> list[str]:
        names: list[str] = json.loads(self._core.modules())
        return names

    def add_module(self, config: str | Mapping[str, Any], sources: Mapping[str, str]) -> None:
        """Adds a module from its config, and the text of the files that names or includes."""
        module = (config if isinstance(config, str) else json.dumps(config), dict(sources))
        self._core.add_module(*module)
        self._added.append(module)

    def reload(self) -> None:
        """Reads the modules of `module_path` again, with their sources.

        A function follows its module, unless that now takes other arguments: ask `op` for it again
        then. Bound calls and graphs keep their kernels. If a config is broken, nothing changes.
        """
        self._core.reload()

    def op(
        self, name: str, *, variant: str | None = None, params: Mapping[str, int] | None = None
    ) -> Callable[..., Any]:
        """A module's function, to keep and call. You may choose its variant and parameters."""
        function: Callable[..., Any] = getattr(
            _Choice(self, name, variant, dict(params or {})), name
        )
        return function

    def preload(self, trace_or_bundle: Path, device: str = "") -> None:
        """Loads its kernels onto a device, such as "cuda:0": by default the first GPU."""
        self.preload_in_background(trace_or_bundle, device)
        self.wait()

    def preload_in_background(self, trace_or_bundle: Path, device: str = "") -> None:
        """As `preload`, but returns at once. A call waits only for the kernels that it needs."""
        self._core.preload(os.fspath(trace_or_bundle), device)

    def wait(self) -> None:
        """Waits for the work in the background, and raises the first failure not yet raised."""
        self._core.wait()

    def freeze(self, *, refuse: bool = True) -> None:
        """From now on a call whose kernel is not loaded is counted, and by default refused."""
        self._core.freeze(FROZEN_REFUSING if refuse else FROZEN_COUNTING)

    def thaw(self) -> None:
        self._core.freeze(THAWED)

    def stats(self, module: str | None = None) -> Stats:
        """Those of the whole runtime, or one module's part of them."""
        return Stats(**self._core.stats(module))

    def set_event_callback(self, callback: _events.EventCallback | None) -> None:
        """Has each miss, compile and load told to a function, in order, on a thread of Kiln's.

        It may block, raise, or call Kiln. None removes it. The logger hears of events either way.
        """
        if callback is not None and not callable(callback):
            raise ArgumentError(f"'callback' is {callback!r}; give a function of one kiln.Event")
        self._event_callback = callback
        self._listen()

    def set_remote(self, store: RemoteStore | None) -> None:
        """Has a store asked after the bundles and the caches, and given what is compiled here.

        Its entries are code that this process will run. None removes it.
        """
        _core.set_remote(self._core, None if store is None else Adapter(store))

    def _listen(self) -> None:
        """Also gives the events that are waiting a second to be delivered."""
        deliver = functools.partial(_events.deliver, self._event_callback)
        _core.set_event_callback(self._core, deliver)

    def _describe(self, name: str) -> Signature:
        return Signature(self._core.describe(name))

    def _function(
        self,
        name: str,
        variant: str | None = None,
        params: Mapping[str, int] | None = None,
        is_method: bool = False,
    ) -> Callable[..., Any]:
        signature = self._describe(name)
        op = self._open(signature, variant, params)
        function = signature.function(op.call, ["stream", "out_dtype"], "kiln", is_method)
        vars(function)["_opened"] = (signature, op)  # for kiln.bind and kiln.prepare
        return function

    def _open(
        self,
        signature: Signature,
        variant: str | None = None,
        params: Mapping[str, int] | None = None,
    ) -> _core.Op:
        parameters = [
            (
                each.name,
                each.kind != "scalar",
                each.kind == "out",
                each.kind.endswith("out"),
                each.is_per_row,
                each.dtype == "index",
                each.is_fresh_seed,
                each.wanted_with(),
                {word: number for number, word in enumerate(each.choices)},
            )
            for each in signature.args
        ]
        return _core.Op(
            self._core,
            signature.name,
            variant,
            dict(params or {}),
            parameters,
            signature.may_need_workspace,
        )

    def _callable(self) -> list[Signature]:
        """All but the collectives, which need a communicator."""
        signatures = map(self._describe, self.modules())
        return [each for each in signatures if not any(arg.is_symmetric for arg in each.args)]


class _Choice:
    """A runtime's module, with a variant and parameters. Its function is a method of this.

    Pickle stores a plain function as a global name, but a method as its object and its own name.
    """

    def __init__(
        self, runtime: Runtime, name: str, variant: str | None, params: dict[str, int]
    ) -> None:
        self.__made_of = (runtime, name, variant, params)

    def __deepcopy__(self, memo: object) -> "_Choice":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Choice, self.__made_of

    def __getattr__(self, attribute: str) -> Callable[..., Any]:
        runtime, name, variant, params = self.__made_of
        if attribute != name:
            raise AttributeError(attribute)
        return types.MethodType(runtime._function(name, variant, params, is_method=True), self)


def _unpickled(settings: Mapping[str, Any] | None, added: Sequence[Added]) -> Runtime:
    runtime = default_runtime() if settings is None else Runtime(**settings)
    for module in added:
        if module not in runtime._added:
            runtime.add_module(*module)
    return runtime


def _text_of(setting: object) -> str:
    if isinstance(setting, bool):
        return "on" if setting else "off"
    if isinstance(setting, list | tuple):
        return os.pathsep.join(map(os.fspath, setting))
    return os.fspath(setting) if isinstance(setting, os.PathLike) else str(setting)


@functools.cache
def default_runtime() -> Runtime:
    """The one behind `kiln.sample` and the rest. It reads the variables when it is first needed."""
    runtime = Runtime()
    runtime._is_default = True
    return runtime

import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kiln import _core
from kiln._signature import Signature

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]


@dataclass(frozen=True, kw_only=True)
class Stats:
    """These count kernels, when they are first needed."""

    compiles: int
    disk_hits: int
    bundle_hits: int
    misses: int
    compile_seconds: float


class Runtime:
    """Modules, compilers and a cache.

    A setting that is None is taken from its variable: KILN_CACHE_DIR for `cache_dir`, and so on.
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
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self"}
        self._core = _core.Runtime(
            {name: _text_of(value) for name, value in given.items() if value is not None}
        )

    def modules(self) -> list[str]:
        names: list[str] = json.loads(self._core.modules())
        return names

    def add_module(self, config: str | Mapping[str, Any], sources: Mapping[str, str]) -> None:
        """Adds a module from its config, and the text of the files that names or includes."""
        self._core.add_module(
            config if isinstance(config, str) else json.dumps(config), dict(sources)
        )

    def op(
        self, name: str, *, variant: str | None = None, params: Mapping[str, int] | None = None
    ) -> Callable[..., Any]:
        """A module's function, to keep and call. You may choose its variant and parameters."""
        signature, op = self._open(name, variant, params)
        return signature.function(op.call, ["stream", "out_dtype"], "kiln")

    def preload(self, trace_or_bundle: Path, device: str = "") -> None:
        """Loads its kernels onto a device, such as "cuda:0": by default the first GPU."""
        self._core.preload(os.fspath(trace_or_bundle), device)

    def stats(self) -> Stats:
        return Stats(**self._core.stats())

    def _open(
        self, name: str, variant: str | None = None, params: Mapping[str, int] | None = None
    ) -> tuple[Signature, _core.Op]:
        signature = Signature(self._core.describe(name))
        parameters = [
            (
                each.name,
                each.kind != "scalar",
                each.kind == "out",
                each.kind.endswith("out"),
                each.wanted_with(),
                {word: number for number, word in enumerate(each.choices)},
            )
            for each in signature.args
        ]
        op = _core.Op(
            self._core, name, variant, dict(params or {}), parameters, signature.may_need_workspace
        )
        return signature, op

    def _callable(self) -> list[Signature]:
        """All but the collectives, which need a communicator."""
        signatures = (Signature(self._core.describe(name)) for name in self.modules())
        return [each for each in signatures if not any(arg.is_symmetric for arg in each.args)]


def _text_of(setting: object) -> str:
    if isinstance(setting, bool):
        return "on" if setting else "off"
    if isinstance(setting, list | tuple):
        return os.pathsep.join(map(os.fspath, setting))
    return os.fspath(setting) if isinstance(setting, os.PathLike) else str(setting)


@functools.cache
def default_runtime() -> Runtime:
    """The one behind `kiln.sample` and the rest. It reads the variables when it is first needed."""
    return Runtime()

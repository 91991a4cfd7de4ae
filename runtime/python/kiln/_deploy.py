"""A runtime's methods for whole sets of calls: warming up, precompiling, bundles and tuning."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kiln import _core
from kiln._errors import ArgumentError
from kiln._workload import Path, Paths, Sizes, Workload, text_of, texts_of, whole_number

Report = dict[str, Any]
Progress = Callable[[float], object]


class Deploying:
    _core: _core.Runtime

    def warm_up(
        self,
        *modules: str,
        sizes: Sizes | None = None,
        traces: Paths = (),
        variant: str | None = None,
        params: Mapping[str, int] | None = None,
        generic: bool = False,
        device: str = "",
    ) -> None:
        """Loads the kernels of some calls onto a device, and compiles them if need be.

        The calls are the modules' cases and those in the traces, or with neither every module's
        cases. `sizes` changes or widens them, as in `{"M": range(1, 8193), "T": ["f16", "bf16"]}`.
        With `generic`, they go to the modules' generic forms.
        """
        calls = Workload(modules, sizes, traces, variant, params, generic)
        _core.warm_up(self._core, calls, device)
        self._core.wait()

    def warm_up_in_background(
        self,
        *modules: str,
        sizes: Sizes | None = None,
        traces: Paths = (),
        variant: str | None = None,
        params: Mapping[str, int] | None = None,
        generic: bool = False,
        device: str = "",
    ) -> None:
        """As `warm_up`, but returns once the kernels are chosen. `wait` raises any failure."""
        calls = Workload(modules, sizes, traces, variant, params, generic)
        _core.warm_up(self._core, calls, device)

    def precompile(
        self,
        *modules: str,
        sizes: Sizes | None = None,
        traces: Paths = (),
        variant: str | None = None,
        params: Mapping[str, int] | None = None,
        generic: bool = False,
        targets: str | Sequence[str] = (),
        bundle: Path | None = None,
        jobs: int | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """Compiles the calls that `warm_up` would into the cache, and adds them to any bundle.

        It needs no GPU if targets are named, such as "sm_90a". `progress` hears the fraction that
        is done, and cancels the work by raising, or by returning False.
        """
        return _core.precompile(
            self._core,
            Workload(modules, sizes, traces, variant, params, generic),
            texts_of("targets", targets),
            None if bundle is None else text_of("bundle", bundle),
            *_task(progress, jobs),
        )

    def check_bundle(
        self,
        bundle: Path,
        *modules: str,
        sizes: Sizes | None = None,
        traces: Paths = (),
        variant: str | None = None,
        params: Mapping[str, int] | None = None,
        generic: bool = False,
        targets: str | Sequence[str] = (),
    ) -> Report:
        """Raises NotPrecompiledError, which names the sizes, if the bundle lacks a call's kernel.

        With neither modules nor traces, the calls are the cases of the bundle's modules.
        """
        calls = Workload(modules, sizes, traces, variant, params, generic)
        return _core.check_bundle(
            self._core, text_of("bundle", bundle), calls, texts_of("targets", targets)
        )

    @staticmethod
    def merge_bundles(inputs: Paths, bundle: Path) -> Report:
        """Adds the inputs' kernels and tuned rows to a bundle, which need not exist."""
        return _core.merge_bundles(texts_of("inputs", inputs), text_of("bundle", bundle))

    def bundle_from_cache(self, bundle: Path) -> Report:
        """Adds all that is in the cache folder to a bundle, with the rows of `tuned`."""
        return _core.bundle_from_cache(self._core, text_of("bundle", bundle))

    def tune(
        self,
        module: str,
        *,
        sizes: Sizes | None = None,
        traces: Paths = (),
        shape_lists: Paths = (),
        variant: str | None = None,
        params: Mapping[str, int] | None = None,
        generic: bool = False,
        table: Path | None = None,
        devices: str | Sequence[str] = (),
        budget: int | str | None = None,
        timeout: float | None = None,
        seed: int = 0,
        retune: bool = False,
        libraries: bool = True,
        jobs: int | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """Finds the fastest kernel for each shape, and writes or resumes a table, if one is named.

        `budget` is for each shape: a number of candidates, a time such as "30s", or "all". Only a
        new runtime reads the table, through `tuned`. The module cannot be one from `add_module`.
        """
        if not isinstance(timeout, int | float | None):
            raise ArgumentError(f"'timeout' is {timeout!r}; give seconds")
        return _core.tune(
            self._core,
            Workload([module], sizes, traces, variant, params, generic),
            None if table is None else text_of("table", table),
            texts_of("shape_lists", shape_lists),
            texts_of("devices", devices),
            None if budget is None else str(budget),
            timeout or 0.0,
            whole_number("seed", seed),
            bool(retune),
            bool(libraries),
            *_task(progress, jobs),
        )


def _task(progress: Progress | None, jobs: int | None) -> tuple[Progress | None, int]:
    if progress is not None and not callable(progress):
        raise ArgumentError(f"'progress' is {progress!r}; give a function of one fraction")
    return progress, 0 if jobs is None else whole_number("jobs", jobs, least=1)

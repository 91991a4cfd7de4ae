from collections.abc import Iterable, Mapping, Sequence
from typing import Any

version: str
NEVER: int
ALWAYS: int

def disco_kernel_size(filter: object, /) -> int: ...
def rope_table(frequencies: Iterable[float], positions: int, factor: float = 1.0) -> Any: ...

class Runtime:
    def __init__(self, settings: Mapping[str, str], /) -> None: ...
    def modules(self) -> str: ...
    def describe(self, name: str, /) -> str: ...
    def add_module(self, config: str, sources: Mapping[str, str], /) -> None: ...
    def preload(self, path: str, device: str, /) -> None: ...
    def stats(self) -> dict[str, Any]: ...

class Op:
    def __init__(
        self,
        runtime: Runtime,
        name: str,
        variant: str | None,
        params: Mapping[str, int],
        parameters: Sequence[tuple[str, bool, bool, bool, bool, bool, bool, int, dict[str, int]]],
        may_need_workspace: bool,
    ) -> None: ...
    def call(self, stream: object, out_dtype: object, *values: object) -> Any: ...
    def layouts(self, *values: object) -> list[tuple[str, list[int]] | None]: ...

class DiscoPlan:
    kernel_size: int
    entries: int
    def __init__(
        self, runtime: Runtime, filter: object, like: object, variant: str | None
    ) -> None: ...
    def contract(
        self,
        is_adjoint: bool,
        source: object,
        result: object,
        op: Op | None,
        stream: object,
        has_allocated: bool,
    ) -> None: ...
    def run_layer(self, *tensors: object) -> None: ...

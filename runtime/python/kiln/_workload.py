"""Some calls, as Python's callers write them and as Kiln takes them."""

import itertools
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import SupportsIndex

from kiln._errors import ArgumentError

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
Size = SupportsIndex | float | str | range
Sizes = Mapping[str, Size | Iterable[Size]]
# Kiln refuses fewer than this, which only keeps an endless iterable from filling the memory.
MOST_VALUES = 1 << 22


class Workload:
    """The fields of a kiln_workload, which the extension reads."""

    def __init__(
        self,
        modules: Sequence[str],
        sizes: Sizes | None,
        traces: Paths,
        variant: str | None,
        params: Mapping[str, int] | None,
        generic: bool,
    ) -> None:
        for keyword, given in ("sizes", sizes), ("params", params):
            if not isinstance(given, Mapping | None):
                raise ArgumentError(f"'{keyword}' is {given!r}; give a dict of values by name")
        self.modules = [text_of("modules", each) for each in modules]
        self.traces = texts_of("traces", traces)
        self.settings = [
            text_of("sizes", f"{name}={_values_of(name, given)}")
            for name, given in (sizes or {}).items()
        ]
        self.variant = None if variant is None else text_of("variant", variant)
        self.params = {
            text_of("params", name): whole_number(name, value, least=-(1 << 63))
            for name, value in (params or {}).items()
        }
        self.generic = bool(generic)


def text_of(name: str, given: object) -> str:
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str) or "\0" in text:
        raise ArgumentError(f"'{name}' has {given!r}; give a name or a path")
    return text


def texts_of(name: str, given: object) -> list[str]:
    """One name or path may stand for a list of one."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [text_of(name, given)]
    return [text_of(name, each) for each in given]


def whole_number(name: str, given: object, least: int = 0) -> int:
    if not isinstance(given, SupportsIndex) or not least <= operator.index(given) < 1 << 63:
        raise ArgumentError(f"'{name}' is {given!r}; give a whole number from {least} to 2**63 - 1")
    return operator.index(given)


def _values_of(name: str, given: object) -> str:
    if isinstance(given, range) and given and abs(given.step) == 1:
        first, last = sorted((given[0], given[-1]))
        return f"{first}..{last}"
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, bool):
        return "true" if given else "false"
    if isinstance(given, int | float | str):
        return str(given)
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        raise ArgumentError(
            f"the size {name} is {given!r}; give a number, a range, a word such as 'bf16', "
            "or a list of those"
        )
    values = list(itertools.islice(given, MOST_VALUES))
    if not 0 < len(values) < MOST_VALUES:
        raise ArgumentError(f"the size {name} has {'too many' if values else 'no'} values")
    return ",".join(_values_of(name, each) for each in values)

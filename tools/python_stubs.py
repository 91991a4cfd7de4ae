"""Prints runtime/python/kiln/_functions.pyi, from the configs in the installed package."""

import inspect

import kiln

HEAD = """# The built-in modules, for type checkers. tools/python_stubs.py writes this.
# ruff: noqa: E501
# fmt: off
from typing import Any, TypeAlias

_Array: TypeAlias = Any
"""


def stub_of(name: str) -> str:
    signature = inspect.signature(getattr(kiln, name))
    words = []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        annotation = "Any" if each.annotation is each.empty else each.annotation
        default = "" if each.default is each.empty else " = ..."
        words.append(f"{each.name}: {annotation.replace('Array', '_Array')}{default}")
    return f"def {name}({', '.join(words)}) -> Any: ..."


if __name__ == "__main__":
    print(HEAD, *(stub_of(name) for name in dir(kiln) if name not in kiln.__all__), sep="\n")

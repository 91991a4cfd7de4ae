"""A module's config as the signature and the docstring of a Python function."""

import itertools
import json
import keyword
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kiln import _core


class Argument:
    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.name: str = fields["name"]
        self.doc: str = fields["doc"]
        self.declaration: str = fields["declaration"]
        self.kind: str = fields["kind"]
        self.dtype: str = fields["type"]
        self.extents: list[Any] = fields["extents"]
        self.has_leading_axes: bool = fields["leading_axes"]
        self.is_optional: bool = fields["optional"]
        self.is_per_row: bool = fields["per_row"]
        self.is_symmetric: bool = fields["symmetric"]
        self.is_wanted: bool = fields["wanted"]
        self.companion: int | None = fields["with"]
        self.python_name = self.name + "_" * keyword.iskeyword(self.name)
        self.choices: list[str] = fields["choices"]
        self.scalar_type = self._scalar_type()
        self.is_fresh_seed: bool = fields["default"] == "fresh" and not self.choices
        has_default = fields["default"] and not self.is_fresh_seed
        self.default = self._parse(fields["default"]) if has_default else None

    def _scalar_type(self) -> type:
        if self.choices:
            return str
        return bool if self.dtype == "bool" else int if self.dtype[0] in "iu" else float

    def _parse(self, text: str) -> object:
        return text in ("true", "1") if self.scalar_type is bool else self.scalar_type(text)

    @property
    def is_positional(self) -> bool:
        return self.kind != "out" and not self.is_optional

    def wanted_with(self) -> int:
        if not self.is_optional or self.is_wanted:
            return _core.ALWAYS
        return _core.NEVER if self.companion is None else self.companion

    def annotation(self) -> str:
        if self.kind == "scalar":
            or_none = " | None" * self.is_fresh_seed
            return self.scalar_type.__name__ + " | Array" * self.is_per_row + or_none
        return (
            "Array | bool | None" if self.kind == "out" else "Array" + " | None" * self.is_optional
        )


class Signature:
    def __init__(self, description: str) -> None:
        fields = json.loads(description)
        self.name: str = fields["name"]
        self.doc: str = fields["doc"]
        self.types: dict[str, str] = fields["types"]
        self.may_need_workspace: bool = fields["workspace"]
        self.args = [Argument(each) for each in fields["args"]]
        self.outputs = [each for each in self.args if each.kind == "out"]

    def spare_name(self, name: str) -> str:
        while any(each.python_name == name for each in self.args):
            name += "_"
        return name

    def docstring(self) -> str:
        lines = [self.doc, ""]
        for each in self.args:
            lines += [
                f"{each.python_name}: {each.declaration}",
                *[f"    {each.doc}"] * bool(each.doc),
            ]
        lines += ["", *(f"{name} is one of {choices}." for name, choices in self.types.items())]
        lines.append("It returns the outputs that are required, given, or asked for with True.")
        return "\n".join(lines).strip()

    def function(
        self,
        target: Callable[..., Any],
        extras: Sequence[str],
        package: str,
        is_method: bool = False,
    ) -> Callable[..., Any]:
        """Calls `target(*extras, *args)`, of which the first are keywords that default to None.

        It is compiled, so that Python itself binds the arguments, at its own speed. Only the
        config's names go into its source, and those are identifiers.
        """
        extras = [self.spare_name(each) for each in extras]
        positional = [each.python_name for each in self.args if each.is_positional]
        defaults = {each.python_name: each.default for each in self.args if not each.is_positional}
        defaults |= dict.fromkeys(extras)
        # An optional input that comes before the outputs, as rmsnorm's weight does, may follow.
        for each in itertools.takewhile(lambda each: each.kind != "out", self.args):
            if each.kind == "in" and each.is_optional:
                positional.append(f"{each.python_name}=None")
                del defaults[each.python_name]
        callee = self.spare_name("_target")
        passed = ", ".join([*extras, *(each.python_name for each in self.args)])
        own = [self.spare_name("_self")] * is_method
        parameters = ", ".join([*own, *positional, "*", *defaults])
        # The target is in a closure, where torch.compile can find it.
        source = f"lambda {callee}: lambda {parameters}: {callee}({passed})"
        scope = {"__name__": package, "Array": Any}
        function: Any = eval(compile(source, f"<kiln.{self.name}>", "eval"), scope)(target)
        function.__name__ = function.__qualname__ = self.name
        function.__doc__ = self.docstring()
        function.__kwdefaults__ = defaults
        function.__annotations__ = {each.python_name: each.annotation() for each in self.args}
        result: Callable[..., Any] = function
        return result

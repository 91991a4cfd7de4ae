"""Any object as a runtime's remote store."""

from collections.abc import Callable
from typing import Any, Protocol

from kiln import _log
from kiln._errors import ArgumentError

# These are the values of kiln_remote_answer.
NO, YES, FAILED = range(3)


class RemoteStore(Protocol):
    """A cache that many hosts share. Its methods run on several threads at once, and may raise.

    It is given what the runtime compiles if it also has `put(name, entry)`, unless its `read_only`
    is true. `claim(name, seconds)`, if it has that, returns True to one process and then False to
    all others, until so many seconds pass or that process claims 0 seconds.
    """

    def get(self, name: str, /) -> bytes | bytearray | memoryview | None:
        """An entry, or None if there is none of that name."""


class Adapter:
    """A store as the extension calls it. Kiln hears only that it failed, so the cause is logged."""

    def __init__(self, store: RemoteStore) -> None:
        self._store: Any = store
        self._warned: set[tuple[str, type]] = set()
        if not self._has("get"):
            raise ArgumentError(f"'store' is a {type(store).__name__}, which has no method get")
        self.has_put = self._has("put") and not getattr(store, "read_only", False)
        self.has_claim = self._has("claim")

    def get(self, name: str) -> bytes | int:
        def ask() -> bytes | int:
            entry = self._store.get(name)
            if not isinstance(entry, bytes | bytearray | memoryview | None):
                raise TypeError(f"it returned a {type(entry).__name__}, and not bytes or None")
            return NO if entry is None else bytes(entry)

        return self._answer("get", ask)

    def put(self, name: str, entry: bytes) -> bytes | int:
        def ask() -> int:
            self._store.put(name, entry)
            return YES

        return self._answer("put", ask)

    def claim(self, name: str, seconds: float) -> bytes | int:
        return self._answer("claim", lambda: YES if self._store.claim(name, seconds) else NO)

    def _has(self, method: str) -> bool:
        return callable(getattr(self._store, method, None))

    def _answer(self, method: str, ask: Callable[[], bytes | int]) -> bytes | int:
        try:
            return ask()
        except Exception as error:
            kind = type(error)
            level = _log.INFO if (method, kind) in self._warned else _log.WARNING
            self._warned.add((method, kind))
            if _log.is_wanted(level):
                _log.write(level, f"the remote store's {method} raised {kind.__name__}: {error}")
            return FAILED

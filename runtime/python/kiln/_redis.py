"""A remote store on a Redis server."""

import contextlib
import math
import os
import weakref
from typing import Any

from kiln._errors import ArgumentError

# A claim may have run out and gone to another process, so the server compares and deletes at once.
GIVE_UP = """
local holder = redis.call('GET', KEYS[1])
return holder == ARGV[1] and redis.call('DEL', KEYS[1]) or 0
"""


class RedisStore:
    """For `Runtime.set_remote`. Whoever can write to the server can run code in its readers.

    `server` is a URL, such as "redis://cache:6379/0", or a client of redis-py's. An entry lasts for
    `expiry` seconds after it was written, or by default for good. `timeout` is the seconds that a
    client made from a URL waits for the server.
    """

    def __init__(
        self,
        server: Any,
        *,
        prefix: str = "kiln:",
        expiry: float | None = None,
        read_only: bool = False,
        timeout: float = 10,
    ) -> None:
        if not isinstance(prefix, str):
            raise ArgumentError(f"'prefix' is {prefix!r}; give a string")
        self.read_only = read_only
        self._prefix = prefix
        self._expiry = None if expiry is None else _milliseconds("expiry", expiry)
        self._client = _client_for(server, _milliseconds("timeout", timeout) / 1000)
        self._claims = _Claims(self._client)
        # Otherwise others would wait out the claims of a process that exits while it compiles.
        weakref.finalize(self, self._claims.give_up_all)

    def get(self, name: str) -> bytes | None:
        entry: bytes | None = self._client.get(self._prefix + name)
        return entry

    def put(self, name: str, entry: bytes) -> None:
        self._check_may_write()
        self._client.set(self._prefix + name, entry, px=self._expiry)

    def claim(self, name: str, seconds: float) -> bool:
        """Whether this process has taken the claim, or with 0 seconds has given its own up."""
        self._check_may_write()
        key = f"{self._prefix}claim/{name}"
        if seconds == 0:
            return self._claims.give_up(key)
        return self._claims.take(key, _milliseconds("seconds", seconds))

    def _check_may_write(self) -> None:
        if self.read_only:
            raise PermissionError("this RedisStore is read-only")


class _Claims:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._secret = os.urandom(16).hex()
        self._held: set[str] = set()

    def _holder(self) -> str:
        # A forked child has its parent's secret, but not its claims.
        return f"{self._secret}/{os.getpid()}"

    def take(self, key: str, milliseconds: int) -> bool:
        is_taken = bool(self._client.set(key, self._holder(), nx=True, px=milliseconds))
        if is_taken:
            self._held.add(key)
        return is_taken

    def give_up(self, key: str) -> bool:
        self._held.discard(key)
        return bool(self._client.eval(GIVE_UP, 1, key, self._holder()))

    def give_up_all(self) -> None:
        # If the server cannot be reached, they run out by themselves.
        with contextlib.suppress(Exception):
            for key in list(self._held):
                self.give_up(key)


def _milliseconds(name: str, seconds: object) -> int:
    if not isinstance(seconds, int | float) or not 0 < seconds < 1e9:
        raise ArgumentError(f"'{name}' is {seconds!r}; give seconds, above 0 and below 1e9")
    return math.ceil(seconds * 1000)


def _client_for(server: Any, timeout: float) -> Any:
    if isinstance(server, str):
        try:
            import redis
        except ImportError as error:
            raise ImportError("RedisStore needs redis-py: pip install redis") from error
        try:
            server = redis.from_url(server, socket_timeout=timeout, socket_connect_timeout=timeout)
        except ValueError as error:
            raise ArgumentError(f"'server' is no URL of Redis's: {error}") from None
    if not hasattr(server, "get_encoder") or hasattr(server, "__await__"):
        raise ArgumentError(
            f"'server' is a {type(server).__name__}; give a URL, or a synchronous redis.Redis"
        )
    if server.get_encoder().decode_responses:
        raise ArgumentError("'server' has decode_responses on, but entries are not text")
    return server

from typing import Any


class Error(RuntimeError):
    """Any failure of Kiln's. `status` is its kiln_status, and `report` the work's, if any."""

    status = 0
    report: dict[str, Any] | None = None


class ArgumentError(Error, TypeError, ValueError):
    """A wrong type, shape, device, stride or value. The message names the argument."""


class NotFoundError(Error, LookupError):
    """An unknown module, variant or parameter, or a missing file."""


class CompileError(Error):
    """A fault in a module's config or source."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or the device. What a framework allocates fails in that framework's own way."""


class NotPrecompiledError(Error):
    """A new kernel, in a runtime that is frozen or may not compile."""


class TimedOutError(Error):
    """A communicator's peer is dead or late."""


class CancelledError(Error):
    """Work whose `progress` returned False."""


def error_for(status: int, message: bytes, report: dict[str, Any] | None) -> Error:
    kinds = {
        1: ArgumentError,
        2: NotFoundError,
        3: CompileError,
        4: CompileError,
        9: NotPrecompiledError,
        10: TimedOutError,
        11: OutOfMemoryError,
        12: CancelledError,
    }
    error = kinds.get(status, Error)(message.decode(errors="replace"))
    error.status, error.report = status, report
    return error

"""What a runtime tells of each miss, compile and load."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from kiln import _log

Kind = Literal["miss", "compile", "load", "failure"]
# These are in the order of kiln_event_kind.
KINDS: tuple[Kind, ...] = ("miss", "compile", "load", "failure")


class Event(NamedTuple):
    """A kiln_event. Its log record has each field too, as `kiln_kind`, `kiln_module` and so on."""

    kind: Kind
    seconds: float  # of the search, the compile, or all that it took to load
    dropped: int  # the events that were lost before this one, since too many were waiting
    module: str
    variant: str
    target: str
    shape: str  # the first call that needed it, as "T=bf16 M=17 N=4096"
    key: str  # as `kiln cache show` takes it
    layer: str  # of a load: "bundle", "read-only cache", "cache", "remote" or "compiler"
    message: str  # of a failure

    def __str__(self) -> str:
        shape = f" at {self.shape}" if self.shape else ""
        layer = f" from the {self.layer}" if self.layer else ""
        kernel = f"{self.module}/{self.variant} for {self.target}"
        return f"{self.kind} of {kernel}{shape}{layer}, in {self.seconds:.3f} s"


EventCallback = Callable[[Event], object]


def deliver(
    callback: EventCallback | None, kind: int, seconds: float, dropped: int, *texts: bytes
) -> None:
    event = Event._make(
        [KINDS[kind], seconds, dropped, *(each.decode(errors="replace") for each in texts)]
    )
    try:
        if _log.is_enabled(_log.INFO):
            # A record has a `module` and a `message` of its own.
            fields = {f"kiln_{name}": value for name, value in event._asdict().items()}
            _log.write(_log.INFO, str(event), fields)
    finally:
        if callback is not None:
            callback(event)

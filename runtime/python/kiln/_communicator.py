"""The collectives, among ranks that each have one device."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kiln import _core
from kiln._errors import ArgumentError
from kiln._frameworks import adapter_for
from kiln._runtime import Runtime, _text_of, default_runtime
from kiln._workload import Path

# These are in the order of kiln_path.
PATHS = ("auto", "one_shot", "two_shot", "nccl", "fp8", "int6", "int4")


@dataclass(frozen=True, kw_only=True)
class CommunicatorInfo:
    """The two limits are in bytes. A reason is None where the thing is there."""

    blocks: int
    one_shot_max: int
    peer_max: int
    why_no_peer_memory: str | None
    why_no_nccl: str | None


def _natural(name: str, given: Any, bits: int = 31) -> int:
    if not hasattr(given, "__index__") or not 0 <= operator.index(given) < 2**bits:
        raise ArgumentError(f"'{name}' is {given!r}; it must be an integer from 0 to 2**{bits} - 1")
    return operator.index(given)


def _how(stream: Any, path: str, *outputs: Any) -> tuple[Any, int, bool]:
    if path not in PATHS:
        raise ArgumentError(f"'path' is {path!r}; it must be one of {', '.join(PATHS)}")
    return stream, PATHS.index(path), any(each is None for each in outputs)


def _output(given: Any, name: str, like: Any, times: int = 1, parts: int = 1) -> Any:
    """`given`, or else a new array as `like` is, but with its first axis scaled."""
    if given is not None:
        return given
    if not hasattr(like, "__dlpack__"):
        kind = type(like).__name__
        raise ArgumentError(f"'{name}' is a {kind}; it must be an array that has __dlpack__")
    shape = list(like.shape)
    if times != parts:
        rows, *rest = shape or [1]
        if rows % parts != 0:
            raise ArgumentError(f"'{name}' has {rows} rows, which {parts} ranks cannot share")
        shape = [rows * times // parts, *rest]
    return adapter_for(type(like)).empty(like, shape, like.dtype)


class Communicator:
    """One rank's end. All ranks make theirs at once, and then the same calls in the same order.

    `all_gather` takes this rank's bytes, and returns every rank's in order, as mpi4py's `allgather`
    does. `device` is a name such as "cuda:1", "hip:1" or "cpu". A zero or a None takes the default.

    Calls allocate the outputs that are not given, and return them all.
    """

    def __init__(
        self,
        device: str,
        rank: int,
        world_size: int,
        all_gather: Callable[[bytes], Sequence[bytes]],
        *,
        runtime: Runtime | None = None,
        heap_bytes: int = 0,
        timeout_seconds: float = 0,
        blocks: int = 0,
        one_shot_max: int | str | None = None,
        peer_max: int | str | None = None,
        nccl: Path | None = None,
    ) -> None:
        self.device = str(device)
        self.rank, self.world_size = _natural("rank", rank), _natural("world_size", world_size)
        runtime = runtime or default_runtime()
        texts = {"one_shot_max": one_shot_max, "peer_max": peer_max, "nccl": nccl}
        self._core = core = _core.Communicator(
            runtime._core,
            self.device,
            self.rank,
            self.world_size,
            lambda mine: b"".join(all_gather(mine)),
            _natural("heap_bytes", heap_bytes, 63),
            float(timeout_seconds),
            _natural("blocks", blocks),
            {name: _text_of(value) for name, value in texts.items() if value is not None},
        )
        signature = runtime._describe("rmsnorm")
        rmsnorm = runtime._open(signature)

        def normalise(stream: Any, path: str | None, *values: Any) -> Any:
            return core.all_reduce_rmsnorm(_how(stream, path or "auto"), rmsnorm, *values)

        self._normalise = signature.function(normalise, ["stream", "path", "out_dtype"], "kiln")

    @classmethod
    def from_process_group(
        cls, group: Any = None, device: Any = None, **options: Any
    ) -> "Communicator":
        """For the ranks of a group of `torch.distributed`, by default the whole world.

        `device` is PyTorch's: by default its current GPU, or the CPU where it has none. The group
        carries only the messages of setting up and of `close`, so any back end will do.
        """
        import torch
        from torch import distributed

        if not distributed.is_initialized():
            raise ArgumentError("call torch.distributed.init_process_group first")
        if (rank := distributed.get_rank(group)) < 0:
            raise ArgumentError("this process is not in 'group'")
        world_size = distributed.get_world_size(group)

        def all_gather(mine: bytes) -> list[bytes]:
            gathered = [b""] * world_size
            distributed.all_gather_object(gathered, mine, group)
            return gathered

        if device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        place = torch.device(device)
        name = place.type
        if name == "cuda":
            index = torch.cuda.current_device() if place.index is None else place.index
            name = f"{'hip' if torch.version.hip else 'cuda'}:{index}"
        return cls(name, rank, world_size, all_gather, **options)

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        # Closing waits for every rank, and the others may not have met the exception.
        if kind is None:
            self.synchronize()
            self.close()

    def info(self) -> CommunicatorInfo:
        return CommunicatorInfo(**self._core.describe())

    def path_for(self, size: int) -> str:
        """The path that "auto" is for a call whose largest array has so many bytes."""
        return PATHS[self._core.path_for(_natural("size", size, 63))]

    def synchronize(self, stream: Any = None) -> None:
        """Waits for a stream, by default the latest call's, and raises any call's failure."""
        self._core.synchronize(stream)

    def close(self) -> None:
        """Frees the heap. All ranks call it at once, when their work is done."""
        self._core.close()

    def all_reduce(self, x: Any, y: Any = None, *, stream: Any = None, path: str = "auto") -> Any:
        """The sum of every rank's `x`. `y` may be `x`."""
        how, y = _how(stream, path, y), _output(y, "x", x)
        self._core.all_reduce(how, x, y)
        return y

    def all_reduce_rmsnorm(self, x: Any, weight: Any = None, **keywords: Any) -> Any:
        """`kiln.rmsnorm` of the sum of every rank's `x`. It takes those keywords, and `path`."""
        return self._normalise(x, weight, **keywords)

    def reduce_scatter(
        self, x: Any, y: Any = None, *, stream: Any = None, path: str = "auto"
    ) -> Any:
        """This rank's slice, along the first axis, of the sum of every rank's `x`."""
        how, y = _how(stream, path, y), _output(y, "x", x, parts=self.world_size)
        self._core.reduce_scatter(how, x, y)
        return y

    def all_gather(self, x: Any, y: Any = None, *, stream: Any = None, path: str = "auto") -> Any:
        """Every rank's `x`, joined along the first axis."""
        how, y = _how(stream, path, y), _output(y, "x", x, self.world_size)
        self._core.all_gather(how, x, y)
        return y

    def all_to_all(
        self,
        send: Any,
        send_counts: Any,
        receive: Any = None,
        receive_counts: Any = None,
        *,
        stream: Any = None,
        path: str = "auto",
    ) -> tuple[Any, Any]:
        """The first `send_counts[r]` rows of `send[r]` go to rank r, into `receive[self.rank]`."""
        how = _how(stream, path, receive, receive_counts)
        receive = _output(receive, "send", send)
        receive_counts = _output(receive_counts, "send_counts", send_counts)
        self._core.all_to_all(how, send, send_counts, receive, receive_counts)
        return receive, receive_counts

    def send(self, x: Any, to: int, *, stream: Any = None, path: str = "auto") -> None:
        """It may wait for its receiver, so ranks in a ring use `send_receive`."""
        if x is None:
            raise ArgumentError("'x' is None; give the array to send")
        self._core.send_receive(_how(stream, path), _natural("to", to), 0, x, None)

    def receive(self, y: Any, source: int, *, stream: Any = None, path: str = "auto") -> Any:
        if y is None:
            raise ArgumentError("'y' is None; give the array to fill")
        self._core.send_receive(_how(stream, path), 0, _natural("source", source), None, y)
        return y

    def send_receive(
        self, x: Any, to: int, source: int, y: Any = None, *, stream: Any = None, path: str = "auto"
    ) -> Any:
        """Sends `x` to one rank, and receives `y` from another, or from the same."""
        how, y = _how(stream, path, y), _output(y, "x", x)
        self._core.send_receive(how, _natural("to", to), _natural("source", source), x, y)
        return y

    def dispatch(
        self,
        x: Any,
        ids: Any,
        weights: Any,
        experts: int,
        all_x: Any = None,
        all_ids: Any = None,
        all_weights: Any = None,
        *,
        stream: Any = None,
        path: str = "auto",
    ) -> tuple[Any, Any, Any]:
        """All ranks' ids and weights, and the rows of `x` that chose one of this rank's experts."""
        how = _how(stream, path, all_x, all_ids, all_weights)
        gathered = (
            _output(all_x, "x", x, self.world_size),
            _output(all_ids, "ids", ids, self.world_size),
            _output(all_weights, "weights", weights, self.world_size),
        )
        self._core.dispatch(how, _natural("experts", experts), x, ids, weights, *gathered)
        return gathered

    def combine(
        self,
        outputs: Any,
        all_ids: Any,
        experts: int,
        y: Any = None,
        *,
        stream: Any = None,
        path: str = "auto",
    ) -> Any:
        """For each of this rank's tokens, the sum of its rows from the ranks that it chose."""
        how, y = _how(stream, path, y), _output(y, "outputs", outputs, parts=self.world_size)
        self._core.combine(how, _natural("experts", experts), outputs, all_ids, y)
        return y

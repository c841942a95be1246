"""Communicators, and their collectives on arrays."""

from __future__ import annotations

import contextlib
import ctypes
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeVar

from tutti._buffers import TYPES, Buffer, buffer_of
from tutti._library import Settings, UniqueId, c_integer, check, library, variables
from tutti.builder import Algorithm
from tutti.schedule import COLLECTIVES, Schedule

Op = Literal["sum", "prod", "max", "min", "avg"]
Custom = Schedule | Algorithm | None
Result = TypeVar("Result")

_OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
_BACKENDS = {"cpu": "host", "cuda": "cuda"}
_PARTS_OF_COMPLEX = {"complex64": "float32", "complex128": "float64"}


class _Group(threading.local):
    """The buffers of the calls that this thread's group has yet to issue."""

    held: list[Buffer | None] | None = None


_group = _Group()


@contextlib.contextmanager
def group() -> Iterator[None]:
    """The calls within are issued together at its end. Sends and receives that depend on each other need that."""
    outer, _group.held = _group.held, _group.held if _group.held is not None else []
    check(library().ncclGroupStart())
    try:
        yield
    except BaseException:
        # A call without a communicator fails, and that makes the end of the group discard the others.
        library().ncclSend(None, 0, 0, 0, None, None)
        library().ncclGroupEnd()
        raise
    else:
        check(library().ncclGroupEnd())
    finally:
        _group.held = outer


def unique_id(settings: Settings | None = None) -> bytes:
    """Starts the meeting point of one communicator. This process must live until all its ranks have joined."""
    made = UniqueId()
    with variables(settings or {}):
        check(library().ncclGetUniqueId(ctypes.byref(made)))
    return bytes(made)


def _elements(buffer: Buffer, count: int, op: Op | None) -> tuple[int, int]:
    """The count and the ncclDataType_t. What is only moved may have any type."""
    if buffer.type_name in TYPES:
        return count, TYPES[buffer.type_name]
    if op is None:
        return count * buffer.element_bytes, TYPES["uint8"]
    if buffer.type_name in _PARTS_OF_COMPLEX and op in ("sum", "avg"):
        return 2 * count, TYPES[_PARTS_OF_COMPLEX[buffer.type_name]]
    raise TypeError(f"There is no {op} of {buffer.type_name}. The types are {', '.join(TYPES)}")


class Communicator:
    """One rank of a job. All its ranks pass the same `id`, from unique_id(), and wait here for each other.

    `device` says where its arrays are. "cuda" is the current GPU. `settings` are NCCL_ and TUTTI_ variables.

    A collective takes the input and then the output. On a GPU it only puts a kernel on `stream`, so keep the arrays until
    that has run. With `using`, a schedule of your own runs.
    """

    def __init__(
        self,
        id: bytes,
        rank: int,
        size: int,
        *,
        device: Literal["cpu", "cuda"] = "cpu",
        settings: Settings | None = None,
    ) -> None:
        if device not in _BACKENDS:
            raise ValueError(f"device is {device!r}, and must be 'cpu' or 'cuda'")
        if len(id) != ctypes.sizeof(UniqueId):
            raise ValueError(f"id has {len(id)} bytes, so it did not come from unique_id()")
        arguments = c_integer("size", size), UniqueId.from_buffer_copy(id), c_integer("rank", rank)
        self._open(
            {**(settings or {}), "TUTTI_BACKEND": _BACKENDS[device]},
            lambda made: library().ncclCommInitRank(made, *arguments),
        )

    def _open(self, settings: Settings, make: Callable[[object], int]) -> None:
        self._handle = ctypes.c_void_p()
        self._settings = settings
        self._children: dict[str, Communicator] = {}
        self._splits: weakref.WeakSet[Communicator] = weakref.WeakSet()
        with variables(settings):
            check(make(ctypes.byref(self._handle)))
        # Destroy lets what has been sent arrive. At exit another thread may be in a call, and the library tidies up itself.
        self._destroy = weakref.finalize(self, library().ncclCommDestroy, self._handle)
        self._destroy.atexit = False  # type: ignore[misc]
        self.rank, self.size = self._ask("ncclCommUserRank"), self._ask("ncclCommCount")
        self._gpu = self._ask("ncclCommCuDevice") if settings["TUTTI_BACKEND"] == "cuda" else None

    def _ask(self, function: str) -> int:
        answer = ctypes.c_int()
        check(getattr(library(), function)(self._handle, ctypes.byref(answer)))
        return answer.value

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def close(self) -> None:
        """Waits for the calls so far, and frees the communicator."""
        for child in self._children.values():
            child.close()
        check(self._destroy() or 0)

    def abort(self) -> None:
        """Ends its calls, from any thread, and frees it."""
        for child in list(self._children.values()):
            child.abort()
        if self._destroy.detach():
            check(library().ncclCommAbort(self._handle))

    def raise_if_failed(self) -> None:
        """On a GPU, a peer's failure is found only after the call has returned."""
        check(self._ask("ncclCommGetAsyncError"), self._handle)

    def split(self, color: int, key: int = 0, settings: Settings | None = None) -> Communicator:
        """All ranks call it. Those of one color get a communicator, in the order of their keys."""
        if color < 0:
            raise ValueError(f"color is {color}, and must be 0 or more")
        child = Communicator.__new__(Communicator)
        place = c_integer("color", color), c_integer("key", key)
        child._open(
            {**self._settings, **(settings or {})},
            lambda made: library().ncclCommSplit(self._handle, *place, made, None),
        )
        self._splits.add(child)
        return child

    def _abort_with_splits(self) -> None:
        self.abort()
        for child in list(self._splits):
            child._abort_with_splits()

    def all_reduce(
        self, send: object, recv: object = None, *, op: Op = "sum", stream: int = 0, using: Custom = None
    ) -> None:
        """Without `recv`, it works in place."""
        self._collective("all_reduce", send, send if recv is None else recv, stream, using, op)

    def reduce(
        self, send: object, recv: object = None, *, root: int = 0, op: Op = "sum", stream: int = 0, using: Custom = None
    ) -> None:
        """Without `recv`, the root works in place."""
        self._collective("reduce", send, send if recv is None else recv, stream, using, op, root)

    def broadcast(
        self, send: object, recv: object = None, *, root: int = 0, stream: int = 0, using: Custom = None
    ) -> None:
        """Without `recv`, the root's `send` is copied to that of the others."""
        self._collective("broadcast", send, send if recv is None else recv, stream, using, root=root)

    def all_gather(self, send: object, recv: object, *, stream: int = 0, using: Custom = None) -> None:
        self._collective("all_gather", send, recv, stream, using)

    def reduce_scatter(
        self, send: object, recv: object, *, op: Op = "sum", stream: int = 0, using: Custom = None
    ) -> None:
        self._collective("reduce_scatter", send, recv, stream, using, op)

    def all_to_all(self, send: object, recv: object, *, stream: int = 0, using: Custom = None) -> None:
        self._collective("all_to_all", send, recv, stream, using)

    def gather(
        self, send: object, recv: object = None, *, root: int = 0, stream: int = 0, using: Custom = None
    ) -> None:
        """Only the root needs `recv`."""
        self._collective("gather", send, recv, stream, using, root=root)

    def scatter(self, send: object, recv: object, *, root: int = 0, stream: int = 0, using: Custom = None) -> None:
        """Only the root needs `send`. The others may pass None."""
        self._collective("scatter", send, recv, stream, using, root=root)

    def send(self, array: object, peer: int, *, stream: int = 0) -> None:
        self._transfer(library().ncclSend, self._buffer(array, "array", stream, False), peer, stream)

    def recv(self, array: object, peer: int, *, stream: int = 0) -> None:
        self._transfer(library().ncclRecv, self._buffer(array, "array", stream, True), peer, stream)

    def _buffer(self, array: object, name: str, stream: int, is_output: bool) -> Buffer:
        if not self._destroy.alive:
            raise ValueError("The communicator has been closed or aborted")
        buffer = buffer_of(array, name, stream)
        if buffer.gpu != self._gpu:
            there, here = ("in host memory" if gpu is None else f"on GPU {gpu}" for gpu in (buffer.gpu, self._gpu))
            raise ValueError(f"{name} is {there}, and this communicator's arrays are {here}")
        if is_output and buffer.is_read_only:
            raise ValueError(f"The output, {name}, is read-only")
        if _group.held is not None:
            _group.held.append(buffer)
        return buffer

    def _transfer(self, function: Callable[..., int], buffer: Buffer, peer: int, stream: int) -> None:
        elements = _elements(buffer, buffer.elements, None)
        check(function(buffer.address, *elements, c_integer("peer", peer), self._handle, stream), self._handle)

    def _block_of(self, name: str, source: Buffer | None, target: Buffer | None) -> tuple[Buffer, int]:
        """One of the buffers, and the elements of a block. It raises unless the two fit the collective."""
        about = COLLECTIVES[name]
        inputs, outputs = (self.size if has_blocks else 1 for has_blocks in (about.splits_input, about.joins_output))
        known, blocks = (source, inputs) if source else (target, outputs)
        assert known is not None
        count, rest = divmod(known.elements, blocks)
        if rest != 0:
            raise ValueError(f"send has {known.elements} elements, which {self.size} ranks cannot share equally")
        if source is None or target is None:
            return known, count
        if target.type_name != source.type_name:
            raise TypeError(f"send holds {source.type_name}, and recv {target.type_name}")
        if target.elements != count * outputs:
            raise ValueError(
                f"recv has {target.elements} elements, and {name} of {source.elements} needs {count * outputs}"
            )
        if source.address < target.address + target.size and target.address < source.address + source.size:
            offset = self.rank * count * source.element_bytes * (about.splits_input - about.joins_output)
            if target.address - source.address != offset or (about.splits_input and about.joins_output):
                raise ValueError(f"send and recv overlap, and not in the way that {name} works in place")
        return known, count

    def _collective(
        self,
        name: str,
        send: object,
        recv: object,
        stream: int,
        using: Custom,
        op: Op | None = None,
        root: int | None = None,
    ) -> None:
        about = COLLECTIVES[name]
        is_root = root == self.rank
        # A root that broadcasts in place writes nothing.
        writes = not (is_root and about.reads_only_root and send is recv)
        target = (
            self._buffer(recv, "recv" if recv is not send else "send", stream, writes)
            if is_root or not about.writes_only_root
            else None
        )
        source = target if send is recv else None
        if source is None and (is_root or not about.reads_only_root):
            source = self._buffer(send, "send", stream, False)
        known, count = self._block_of(name, source, target)
        if op is not None and op not in _OPS:
            raise ValueError(f"op is {op!r}, and must be one of {', '.join(_OPS)}")
        options = ([] if op is None else [_OPS[op]]) + ([] if root is None else [c_integer("root", root)])
        elements = _elements(known, count, op)
        handle = self._handle if using is None else self._running(using, name, root or 0)._handle
        addresses = source and source.address, target and target.address
        check(getattr(library(), "nccl" + about.name)(*addresses, *elements, *options, handle, stream), handle)

    def _running(self, custom: Schedule | Algorithm, name: str, root: int) -> Communicator:
        """A communicator's algorithms are fixed when it is made, so each schedule gets a child of its own."""
        schedule = custom if isinstance(custom, Schedule) else custom(self.size, root=root)
        if (schedule.collective, schedule.ranks, schedule.root) != (name, self.size, root):
            raise ValueError(
                f"{schedule.name} is {schedule.collective} on {schedule.ranks} ranks with root {schedule.root}, "
                f"and this call is {name} on {self.size} with root {root}"
            )
        if schedule.text not in self._children:
            if _group.held is not None:
                raise ValueError("The first call with a schedule makes a communicator, so it cannot be in a group")
            schedule.verify()
            with tempfile.TemporaryDirectory() as folder:
                schedule.save(path := Path(folder, "schedule.json"))
                self._children[schedule.text] = self.split(0, self.rank, {"TUTTI_SCHEDULE_FILE": str(path)})
        return self._children[schedule.text]


def run(size: int, function: Callable[[Communicator], Result], settings: Settings | None = None) -> list[Result]:
    """Calls `function` on a thread for each of `size` CPU ranks, and returns the results by rank.

    If one raises, the others are aborted, and that first exception is raised here.
    """
    if not 1 <= size <= 1024:
        raise ValueError(f"size is {size}, and must be from 1 to 1024")
    id = unique_id(settings)
    joined: list[Communicator] = []
    failures: list[BaseException] = []

    def abort_all(failure: BaseException) -> None:
        failures.append(failure)
        for comm in list(joined):
            comm._abort_with_splits()

    def run_rank(rank: int) -> Result:
        try:
            joined.append(comm := Communicator(id, rank, size, settings=settings))
            return function(comm)
        except BaseException as failure:
            abort_all(failure)
            raise

    with ThreadPoolExecutor(size) as threads:
        try:
            results = [future.result() for future in [threads.submit(run_rank, rank) for rank in range(size)]]
        except BaseException as failure:
            abort_all(failure)
    if failures:
        abort_all(failures[0])
        raise failures[0]
    for comm in joined:
        comm.close()
    return results

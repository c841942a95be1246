"""Algorithms in Python. The author follows each chunk: where it is read, sent, added and stored."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable

from tutti import _lowering
from tutti._library import c_integer
from tutti.schedule import COLLECTIVES, Line, Schedule, ScheduleError

# Those of a schedule file.
_MOST_RANKS = 256
_MOST_CHUNKS = 1024


def _authors_line() -> Line:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    assert frame is not None
    return Line(frame.f_code.co_filename, frame.f_lineno)


def _below(limit: int, number: int, name: str) -> int:
    if not 0 <= operator.index(number) < limit:
        raise ScheduleError(f"There is no {name} {number}: they run from 0 to {limit - 1}.", _authors_line())
    return operator.index(number)


class Value:
    """A chunk of data on one rank: some input, or a sum of inputs."""

    def __init__(
        self, builder: Builder, rank: int, chunk: int, inputs: tuple[int, ...], operands: tuple[Value, ...] = ()
    ) -> None:
        self.rank = rank
        self.chunk = chunk
        self.inputs = inputs  # The ranks whose inputs are in it.
        self.operands = operands  # None for an input, one on another rank for a message, and two for a sum.
        self.line = _authors_line()
        self.copies: dict[int, Value] = {}  # Those that are sent from here, by their rank.
        self.store_line: Line | None = None
        self._builder = builder
        builder.values.append(self)

    def __repr__(self) -> str:
        return f"<chunk {self.chunk} of ranks {sorted(self.inputs)}, on rank {self.rank}>"

    def send(self, rank: int) -> Value:
        """The same data on `rank`. If it is there already, nothing moves."""
        rank = _below(self._builder.ranks, rank, "rank")
        if rank != self.rank and rank not in self.copies:
            self.copies[rank] = Value(self._builder, rank, self.chunk, self.inputs, (self,))
        return self.copies.get(rank, self)

    def store(self) -> Value:
        """Writes it to its place in its rank's output, and returns it."""
        if self._builder.about.writes_only_root and self.rank != self._builder.root:
            raise ScheduleError(f"Rank {self.rank} has no output, since it is not the root.", _authors_line())
        self.store_line = _authors_line()
        return self

    def __add__(self, other: Value) -> Value:
        """Reduces, with whichever operator the call has."""
        if not isinstance(other, Value):
            return NotImplemented
        fault = None
        if not self._builder.about.reduces:
            fault = f"{self._builder.about.name} does not add."
        elif self.rank != other.rank:
            fault = f"These are on ranks {self.rank} and {other.rank}. Send one to the other first."
        elif self.chunk != other.chunk:
            fault = f"These are chunks {self.chunk} and {other.chunk}, which do not belong in one sum."
        elif twice := set(self.inputs) & set(other.inputs):
            fault = f"This adds the input of rank {min(twice)} to chunk {self.chunk} a second time."
        if fault:
            raise ScheduleError(fault, _authors_line())
        return Value(self._builder, self.rank, self.chunk, self.inputs + other.inputs, (self, other))

    def __radd__(self, zero: int) -> Value:
        """For sum(), which starts from 0."""
        return self if zero == 0 else NotImplemented


class Builder:
    """What an algorithm's function is given. `nodes` lists the ranks of each node."""

    def __init__(self, collective: str, ranks: int, nodes: int, root: int) -> None:
        self.about = COLLECTIVES[collective]
        self.ranks = ranks
        self.root = root
        self.nodes = [[rank for rank in range(ranks) if rank * nodes // ranks == node] for node in range(nodes)]
        self.values: list[Value] = []
        self._inputs: dict[tuple[int, int], Value] = {}

    def input(self, rank: int, chunk: int = 0) -> Value:
        """A chunk of a rank's input.

        AllReduce, Reduce and Broadcast are cut into as many chunks as you name. Where the input has a block for each
        rank, chunk r is the block for rank r. The input of AllGather and Gather is one chunk.
        """
        rank = _below(self.ranks, rank, "rank")
        chunks = self.ranks if self.about.splits_input else 1 if self.about.joins_output else _MOST_CHUNKS
        chunk = _below(chunks, chunk, "chunk")
        if self.about.reads_only_root and rank != self.root:
            raise ScheduleError(f"Rank {rank} has no input, since it is not the root.", _authors_line())
        if (rank, chunk) not in self._inputs:
            self._inputs[rank, chunk] = Value(self, rank, chunk, (rank,))
        return self._inputs[rank, chunk]

    def sum(self, values: Iterable[Value], on: int) -> Value:
        """Sends the values to the rank `on`, and adds them there in their order."""
        arrived = [value.send(on) for value in values]
        if not arrived:
            raise ScheduleError("There is nothing in this sum.", _authors_line())
        return functools.reduce(operator.add, arrived)


class Algorithm:
    """An algorithm for any number of ranks. Call it to get the Schedule for one job."""

    def __init__(self, collective: str, function: Callable[[Builder], object]) -> None:
        if collective not in COLLECTIVES:
            raise ValueError(f"{collective!r} is not a collective. Choose among {', '.join(COLLECTIVES)}")
        self.collective = collective
        self._function = function
        self._schedules: dict[tuple[int, int, int], Schedule] = {}

    def __call__(self, ranks: int, *, nodes: int = 1, root: int = 0) -> Schedule:
        ranks, nodes, root = c_integer("ranks", ranks), c_integer("nodes", nodes), c_integer("root", root)
        if not 1 <= nodes <= ranks <= _MOST_RANKS:
            raise ValueError(
                f"There cannot be {ranks} ranks on {nodes} nodes. A schedule has from 1 to {_MOST_RANKS} ranks"
            )
        if not 0 <= root < (ranks if COLLECTIVES[self.collective].has_root else 1):
            raise ValueError(f"{self.collective} on {ranks} ranks has no root {root}")
        if (ranks, nodes, root) not in self._schedules:
            self._function(builder := Builder(self.collective, ranks, nodes, root))
            code = self._function.__code__
            self._schedules[ranks, nodes, root] = _lowering.lower(
                builder, code.co_name, Line(code.co_filename, code.co_firstlineno)
            )
        return self._schedules[ranks, nodes, root]


def algorithm(collective: str) -> Callable[[Callable[[Builder], object]], Algorithm]:
    """Makes an Algorithm of a function that takes a Builder. `collective` is the name of a Communicator's method."""
    return functools.partial(Algorithm, collective)

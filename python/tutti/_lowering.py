"""Turns the values of a builder into a schedule: it fuses them into steps, orders those, and gives them lanes and scratch.

The order is found by running the steps on FIFOs of two messages, which is what the executors promise. Where a FIFO is full,
or has the wrong message at its head, a step is added that takes the head into scratch. So the result cannot deadlock.
"""

from __future__ import annotations

import itertools
import json
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tutti.schedule import Line, Origins, Schedule, find_fault

if TYPE_CHECKING:
    from tutti.builder import Builder, Value

_MESSAGES_IN_FIFO = 2
_MOST_OPERANDS = 16


@dataclass(eq=False)
class Step:
    value: Value
    # An input, a message that arrives, or an earlier step whose result waits in scratch.
    sources: list[Value | Step]
    messages: list[Value]
    stores: bool = False
    completes: bool = False
    hops: int = 0
    after: list[Step] = field(default_factory=list)  # Those that read what it overwrites in place.
    is_done: bool = False

    @property
    def rank(self) -> int:
        return self.value.rank

    def arrivals(self) -> list[Value]:
        return [source for source in self.sources if not isinstance(source, Step) and source.operands]

    def kept_sources(self) -> list[Step]:
        return [source for source in self.sources if isinstance(source, Step)]

    def reads_input(self) -> bool:
        return len(self.sources) > len(self.arrivals()) + len(self.kept_sources())


def _fifo_of(message: Value) -> tuple[int, int]:
    return message.operands[0].rank, message.rank


def _fuse(builder: Builder, most: int) -> list[Step]:
    """A value that only one sum uses is worked out within that sum's step. A step has `most` sources, and as many destinations."""
    live: set[Value] = set()
    for value in reversed(builder.values):
        if value.store_line or value in live:
            live.update((value, *value.operands))
    uses = Counter(operand for value in live for operand in value.operands)
    steps: dict[Value, Step] = {}
    copies = []

    def sources_of(operand: Value, earlier: list[Value | Step]) -> list[Value | Step]:
        if not operand.operands:
            return [operand]
        step = steps[operand]
        senders = {_fifo_of(each) for each in Step(operand, earlier, []).arrivals()}
        # Only the left of a sum may be a sum, or the order of the additions would change.
        fits = (
            len(step.sources) < most if not earlier else len(operand.operands) == 1 and _fifo_of(operand) not in senders
        )
        if uses[operand] > 1 or step.stores or not fits:
            return [step]
        return steps.pop(operand).sources

    for value in filter(live.__contains__, builder.values):
        sources: list[Value | Step] = [value] if len(value.operands) < 2 else []
        for operand in value.operands if not sources else ():
            sources += sources_of(operand, sources)
        messages = [copy for copy in value.copies.values() if copy in live]
        completes = builder.about.reduces and len(value.inputs) == builder.ranks and len(value.operands) != 1
        step = Step(value, sources, messages[: most - 2], value.store_line is not None, completes)
        if value.operands or step.messages or step.stores:
            steps[value] = step
        copies += [Step(value, [step if value.operands else value], [message]) for message in messages[most - 2 :]]
    return [*steps.values(), *copies]


def _overwritten_input(builder: Builder, step: Step) -> int | None:
    """The chunk of its rank's input that the step's store takes the place of, if the call is in place."""
    about = builder.about
    if not step.stores or (about.splits_input and about.joins_output):
        return None
    if about.joins_output:
        return 0 if step.value.inputs == (step.rank,) else None
    return step.rank if about.splits_input else step.value.chunk


class _Ordering:
    def __init__(self, builder: Builder, steps: list[Step]) -> None:
        self.order: list[Step] = []
        self.fifos: dict[tuple[int, int], deque[Value]] = defaultdict(deque)
        self.receivers = {message: step for step in steps for message in step.arrivals()}
        self.senders = {message: step for step in steps for message in step.messages}
        readers = defaultdict(list)
        for step in filter(Step.reads_input, steps):
            readers[step.rank, step.value.chunk].append(step)
        places = {value: place for place, value in enumerate(builder.values)}
        for step in sorted(steps, key=lambda each: places[each.value]):
            hops = [self.senders[message].hops + 1 for message in step.arrivals()]
            step.hops = max([0, *hops, *(kept.hops for kept in step.kept_sources())])
            if (chunk := _overwritten_input(builder, step)) is not None:
                step.after = [reader for reader in readers[step.rank, chunk] if reader is not step]
        waiting = sorted(steps, key=lambda each: each.hops)
        while waiting:
            if not [step for step in waiting if self.try_step(step)]:
                self.unblock(waiting)
            waiting = [step for step in waiting if not step.is_done]

    def has_data(self, step: Step) -> bool:
        earlier = [*step.kept_sources(), *step.after, *(self.senders[message] for message in step.arrivals())]
        return all(each.is_done for each in earlier)

    def blocked_fifo(self, step: Step) -> deque[Value] | None:
        behind = (self.fifos[_fifo_of(each)] for each in step.arrivals() if self.fifos[_fifo_of(each)][0] is not each)
        full = (
            self.fifos[_fifo_of(each)] for each in step.messages if len(self.fifos[_fifo_of(each)]) == _MESSAGES_IN_FIFO
        )
        return next(itertools.chain(behind, full), None)

    def try_step(self, step: Step) -> bool:
        if not self.has_data(step) or self.blocked_fifo(step) is not None:
            return False
        for message in step.arrivals():
            self.fifos[_fifo_of(message)].popleft()
        for message in step.messages:
            self.fifos[_fifo_of(message)].append(message)
        step.is_done = True
        self.order.append(step)
        return True

    def unblock(self, waiting: list[Step]) -> None:
        for step in filter(self.has_data, waiting):
            head = (self.blocked_fifo(step) or deque())[0]
            keeping = Step(head, [head], [])
            sources = self.receivers[head].sources
            sources[sources.index(head)] = keeping
            self.try_step(keeping)
            return
        # It needs an input after overwriting it. The verifier will say so.
        next(step for step in waiting if step.after).after = []


def _lanes_of(steps: list[Step], count: int) -> list[list[Step]]:
    """Steps that share no FIFO and no memory may run side by side. In a tree, those are the way up and the way down."""
    leaders: dict[object, object] = {}

    def leader(item: object) -> object:
        while leaders.setdefault(item, item) != item:
            item = leaders[item]
        return item

    for step in steps:
        # The data itself orders a store after the only read of that input.
        rivals = step.after if len(step.after) + step.reads_input() > 1 else []
        output = [(step.value.chunk, step.value.inputs[0], "output")] if step.stores else []
        for shared in (*map(_fifo_of, step.arrivals() + step.messages), *step.kept_sources(), *rivals, *output):
            leaders[leader(step)] = leader(shared)
    numbers: dict[object, int] = {}
    lanes: list[list[Step]] = [[] for _ in range(count)]
    for step in steps:
        lanes[numbers.setdefault(leader(step), len(numbers) % count)].append(step)
    return lanes


def _scratch_of(lanes: list[list[Step]]) -> dict[Step, int]:
    """A chunk of scratch serves again, within its lane, once its last reader has run."""
    chunks: dict[Step, int] = {}
    fresh = itertools.count()
    for lane in lanes:
        last_readers = {kept: step for step in lane for kept in step.kept_sources()}
        free: list[int] = []
        for step in lane:
            if step in last_readers:
                chunks[step] = free.pop() if free else next(fresh)
            free += [chunks[kept] for kept in step.kept_sources() if last_readers[kept] is step]
    return chunks


def _output_chunk(builder: Builder, value: Value) -> int:
    return value.inputs[0] if builder.about.joins_output else 0 if builder.about.splits_input else value.chunk


def _describe(builder: Builder, step: Step, scratch: dict[Step, int]) -> dict[str, object]:
    def source_of(source: Value | Step) -> object:
        if isinstance(source, Step):
            return {"scratch": scratch[source]}
        return source.operands[0].rank if source.operands else "input"

    # A block of the output is numbered by where it came from.
    is_by_origin = builder.about.joins_output and (step.stores or not builder.about.splits_input)
    chunk = step.value.inputs[0] if is_by_origin else step.value.chunk
    sources = [source_of(source) for source in step.sources]
    if builder.about.splits_input and chunk != step.value.chunk and step.reads_input():
        sources = [{"input": step.value.chunk}]
    kept = [{"scratch": scratch[step]}] if step in scratch else []
    destinations = ["output"] * step.stores + [message.rank for message in step.messages] + kept
    return {"chunk": chunk, "from": sources, "to": destinations, **({"complete": True} if step.completes else {})}


def _lower(builder: Builder, name: str, function: Line, steps: list[Step]) -> Schedule:
    about = builder.about
    by_rank: list[list[Step]] = [[] for _ in range(builder.ranks)]
    for step in _Ordering(builder, steps).order:
        by_rank[step.rank].append(step)
    # Two hops leave nothing to overlap, and one lane may get the all-pairs kernels.
    lanes = [_lanes_of(each, 2 if any(step.hops > 2 for step in steps) else 1) for each in by_rank]
    if not any(lane for each in lanes for lane in each[1:]):
        lanes = [each[:1] for each in lanes]
    scratch = {step: chunk for each in lanes for step, chunk in _scratch_of(each).items()}
    has_blocks = about.splits_input or about.joins_output
    document = {
        "format": "tutti-schedule",
        "version": 2,
        "name": name,
        "collective": about.name,
        **({"root": builder.root} if about.has_root else {}),
        "chunks": builder.ranks if has_blocks else 1 + max((value.chunk for value in builder.values), default=0),
        "scratch": 1 + max(scratch.values(), default=-1),
        "ranks": [
            {"rank": rank, "lanes": [[_describe(builder, step, scratch) for step in lane] for lane in each]}
            for rank, each in enumerate(lanes)
        ],
    }
    step_lines = {
        (rank, number, index): step.value.line
        for rank, each in enumerate(lanes)
        for number, lane in enumerate(each)
        for index, step in enumerate(lane)
    }
    stores = {
        (value.rank, _output_chunk(builder, value)): value.store_line for value in builder.values if value.store_line
    }
    return Schedule(
        json.dumps(document, separators=(",", ":")), len(builder.nodes), Origins(function, step_lines, stores)
    )


def lower(builder: Builder, name: str, function: Line) -> Schedule:
    """Steps are as wide as can be, and are split only if the schedule has no kernel that takes them so."""
    steps = _fuse(builder, builder.ranks + 2)
    is_wide = any(len(step.sources) + len(step.messages) + 2 > _MOST_OPERANDS for step in steps)
    schedule = _lower(builder, name, function, steps)
    if is_wide and find_fault(schedule.text):
        return _lower(builder, name, function, _fuse(builder, _MOST_OPERANDS // 2))
    return schedule

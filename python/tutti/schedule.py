"""A schedule for one collective and one number of ranks. The library proves, draws and simulates it."""

from __future__ import annotations

import ctypes
import html
import json
import linecache
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tutti._library import Error, Settings, c_integer, check, library, variables


class Collective(NamedTuple):
    name: str  # In a schedule file, and after "nccl" that of its function.
    reduces: bool = False
    splits_input: bool = False  # The input has a block for each rank.
    joins_output: bool = False
    reads_only_root: bool = False
    writes_only_root: bool = False

    @property
    def has_root(self) -> bool:
        return self.reads_only_root or self.writes_only_root


COLLECTIVES = {
    "all_reduce": Collective("AllReduce", reduces=True),
    "reduce": Collective("Reduce", reduces=True, writes_only_root=True),
    "broadcast": Collective("Broadcast", reads_only_root=True),
    "all_gather": Collective("AllGather", joins_output=True),
    "reduce_scatter": Collective("ReduceScatter", reduces=True, splits_input=True),
    "all_to_all": Collective("AlltoAll", splits_input=True, joins_output=True),
    "gather": Collective("Gather", joins_output=True, writes_only_root=True),
    "scatter": Collective("Scatter", splits_input=True, reads_only_root=True),
}


class Line(NamedTuple):
    filename: str
    lineno: int


class Origins(NamedTuple):
    """Where in the author's code a schedule's parts come from."""

    function: Line
    steps: Mapping[tuple[int, int, int], Line]  # By rank, lane and step.
    stores: Mapping[tuple[int, int], Line]  # By rank and chunk of the output.

    def blame(self, fault: str) -> Line:
        if step := re.search(r"[Rr]ank (\d+) lane (\d+) step (\d+)", fault):
            return self.steps[int(step[1]), int(step[2]), int(step[3])]
        store = re.search(r"[Oo]utput chunk (\d+) of rank (\d+)", fault)
        return self.stores.get((int(store[2]), int(store[1])), self.function) if store else self.function


class ScheduleError(Error):
    """An algorithm that is wrong, or cannot run. `line` is the place in its author's code, if it has one."""

    def __init__(self, fault: str, line: Line | None = None) -> None:
        if line is not None:
            fault = f"{line.filename}:{line.lineno}: {fault}\n    {linecache.getline(*line).strip()}".rstrip()
        super().__init__(fault)
        self.line = line


class Picture(NamedTuple):
    """A schedule as a table, a drawing and a page that plays it. A terminal shows the first, and a notebook the others."""

    text: str
    svg: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        player = f'<iframe srcdoc="{html.escape(self.html)}" width="100%" height="560" style="border: 0"></iframe>'
        return f"{self.svg}<details><summary>Play it</summary>{player}</details>"


def find_fault(text: str) -> str:
    fault = ctypes.c_char_p()
    check(library().tuttiScheduleVerify(text.encode(), ctypes.byref(fault)))
    return (fault.value or b"").decode()


class Schedule:
    """Calling an Algorithm gives one of these. `text` is JSON as save() and `tutti show --json` write it."""

    def __init__(self, text: str, nodes: int = 1, origins: Origins | None = None) -> None:
        try:
            document = json.loads(text.removeprefix("\ufeff"))
            self.name: str = document["name"]
            self.ranks = len(document["ranks"])
            self.root: int = document.get("root", 0)
            names = {about.name.lower(): name for name, about in COLLECTIVES.items()}
            self.collective = names[str(document["collective"]).lower()]
        except (ValueError, KeyError, TypeError):
            find_fault(text)  # The library's error names the cause.
            raise
        self.text = text
        self.nodes = nodes
        self._origins = origins

    def __repr__(self) -> str:
        return f"<Schedule {self.name}: {self.collective} on {self.ranks} ranks>"

    def verify(self) -> Schedule:
        """Raises ScheduleError unless it is right and can run."""
        if fault := find_fault(self.text):
            raise ScheduleError(fault, self._origins and self._origins.blame(fault))
        return self

    def show(self, size: int = 1 << 20) -> Picture:
        """`size` is that of a rank's larger buffer, in bytes. A wrong schedule is shown as far as it goes."""

        def view(number: int) -> str:
            text = ctypes.c_char_p()
            check(library().tuttiScheduleShow(self.text.encode(), number, self.nodes, size, ctypes.byref(text)))
            return (text.value or b"").decode()

        return Picture(view(0), view(1), view(2))

    def simulate(
        self,
        machine: str = "dgx-h100",
        sizes: Iterable[int] = (1 << 10, 1 << 20, 1 << 30),
        settings: Settings | None = None,
    ) -> dict[int, float]:
        """The modelled microseconds for each size in bytes, on the schedule's nodes or as many more as hold its ranks."""
        self.verify()
        sizes = sorted(set(sizes))
        if sizes and not 0 < sizes[0] <= sizes[-1] < 1 << 60:
            raise ValueError("Each size must be from 1 byte to 2**60")
        times = (ctypes.c_double * len(sizes))()
        nodes = c_integer("nodes", self.nodes if self.nodes > 1 else 0)
        with variables(settings or {}):
            array = (ctypes.c_size_t * len(sizes))(*sizes)
            check(
                library().tuttiScheduleSimulate(self.text.encode(), machine.encode(), nodes, array, len(sizes), times)
            )
        return dict(zip(sizes, times, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for TUTTI_SCHEDULE_FILE."""
        Path(path).write_text(self.text + "\n", encoding="utf-8")

"""Chooses the lines of the plots, which `tutti report` draws with one panel for each number of ranks."""

import contextlib
import csv
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .jobs import ALGORITHMS, EVERY_COLLECTIVE, OTHER_COLLECTIVES, PROTOCOLS
from .raw import BadFile, Folder, NoFigure

# What gives the samples of each line of a plot, for a number of ranks. A line's name is passed as its settings.
Samples = list[dict[str, Any]]
Lines = dict[str, Callable[[int], Samples]]

# The lines of a panel must be of one case, whatever they measured.
CASE = {"version": 1, "collective": "", "type": "", "op": "", "root": -1, "graph": 0, "in_place": 0, "unaligned": ""}
COLUMNS = [*CASE, "ranks", "library", "settings", "bytes", "time_us", "bus_gb_s", "wrong", "algorithm", "protocol"]


def plot(tutti: Path, file: Path, title: str, quantity: str, lines: Lines, rank_counts: list[int]) -> bool:
    """Returns whether there was anything to draw."""
    rows: Samples = []
    for ranks, name in ((ranks, name) for ranks in rank_counts for name in lines):
        with contextlib.suppress(NoFigure):
            rows += [sample | CASE | {"ranks": ranks, "settings": name} for sample in lines[name](ranks)]
    if not rows:
        return False
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as table:
        writer = csv.DictWriter(table, COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
        table.flush()
        command = [str(tutti), "report", table.name, "--svg", str(file), "--plot", quantity, "--title", title]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BadFile(f"cannot draw {file}: {result.stderr.strip()}")
    return True


def draw(folder: Folder, tutti: Path) -> list[str]:
    """Writes each plot for which there are results, and returns their file names."""

    def samples(job: str, libraries: tuple[str, ...], ranks: int, **wanted: object) -> Samples:
        return [each for library in libraries for each in folder.run(job, ranks).samples(library, **wanted)]

    def pair(job: str, **wanted: object) -> Callable[[int], Samples]:
        return lambda ranks: samples(job, ("Tutti", "NCCL"), ranks, **wanted)

    def on_host(ranks: int) -> Samples:
        """MPI stands in NCCL's place, as the baseline."""
        curves = zip(("NCCL", "Tutti"), folder.host(ranks), strict=True)
        return [
            {"library": library, "bytes": size, "time_us": time, "bus_gb_s": 0}
            for library, curve in curves
            for size, time in curve.items()
        ]

    times: Lines = {"": pair("main", graph=True)}
    rates: Lines = {"": partial(samples, "main", ("Tutti", "NCCL", "Copies"), graph=True)}
    paths = {
        "In graphs": pair("main", graph=True),
        "Without graphs": pair("main", graph=False),
        "Without zero copy": pair("staged"),
        "With symmetric windows": pair("windows"),
    }
    equal = {f"{a}, {p}": pair(f"equal-{a}-{p}") for a in ALGORITHMS for p in PROTOCOLS}
    others = {name: pair("collectives", collective=each) for each, name in OTHER_COLLECTIVES.items()}
    staged = {name: pair("blocks-4", collective=each) for each, name in EVERY_COLLECTIVE.items()}
    host: Lines = {"Float AllReduce": on_host}
    plots = {
        "staged-ratio.svg": ("Staged, with 4 thread blocks: NCCL's time over Tutti's", "ratio", staged),
        "all-reduce-time.svg": ("Float AllReduce in CUDA graphs: time in µs", "time", times),
        "all-reduce-bandwidth.svg": ("Float AllReduce in CUDA graphs: bus bandwidth in GB/s", "bandwidth", rates),
        "all-reduce-ratio.svg": ("Float AllReduce: NCCL's time over Tutti's", "ratio", paths),
        "equal-ratio.svg": ("Equal algorithm and protocol: NCCL's time over Tutti's", "ratio", equal),
        "collectives-ratio.svg": ("Other collectives: NCCL's time over Tutti's", "ratio", others),
        "host-ratio.svg": ("On the host: MPI's time over Tutti's", "ratio", host),
    }
    return [name for name, what in plots.items() if plot(tutti, folder.path / name, *what, folder.rank_counts)]

"""Reads a folder of raw results, in which JOB.RANKS.json and JOB.RANKS.log are what one process left."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Microseconds, by size in bytes.
Curve = dict[int, float]

CASE_KEYS = ("collective", "type", "graph", "unaligned")


class BadFile(Exception):
    pass


class NoFigure(Exception):
    """The results cannot answer the question. The message says why, in a few words."""


def ratios(slower: Curve, faster: Curve) -> Curve:
    result = {size: slower[size] / faster[size] for size in faster if size in slower}
    if not result:
        raise NoFigure("not run")
    return result


def size_text(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


@dataclass
class Run:
    """A file of `tutti compare --json`."""

    document: dict[str, Any]

    def samples(self, library: str, **wanted: object) -> list[dict[str, Any]]:
        wanted = {"library": library, "collective": "all_reduce", "type": "float", "unaligned": ""} | wanted
        found = [each for each in self.document["samples"] if all(each[key] == wanted[key] for key in wanted)]
        if not found:
            raise NoFigure("not run")
        if any(each["wrong"] for each in found):
            raise NoFigure(f"**wrong results** from {library}")
        # A run that failed still counts for the sweeps that came before its last.
        last = self.document["samples"][-1]
        if not self.document["finished"] and all(last[key] == found[-1][key] for key in CASE_KEYS):
            raise NoFigure(f"ended after {size_text(found[-1]['bytes'])}")
        return found

    def curve(self, library: str, **wanted: object) -> Curve:
        return {each["bytes"]: each["time_us"] for each in self.samples(library, **wanted)}

    def speedup(self, **wanted: object) -> Curve:
        return ratios(self.curve("NCCL", **wanted), self.curve("Tutti", **wanted))


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        names = (re.fullmatch(r".+\.(\d+)\.(json|log)", file.name) for file in path.iterdir())
        found = {int(name[1]) for name in names if name}
        self.is_empty = not found
        self.rank_counts = sorted(found - {1})  # One rank has a job of its own.

    def document(self, job: str, ranks: int, form: str) -> dict[str, Any]:
        file = self.path / f"{job}.{ranks}.json"
        if not file.exists():
            raise NoFigure("failed" if file.with_suffix(".log").exists() else "not run")
        try:
            document = json.loads(file.read_bytes())
        except ValueError as error:
            raise BadFile(f"{file} is not JSON: {error}") from error
        if not isinstance(document, dict) or (document.get("format"), document.get("version")) != (form, 1):
            raise BadFile(f"{file} is not version 1 of the format {form}")
        return document

    def run(self, job: str, ranks: int) -> Run:
        return Run(self.document(job, ranks, "tutti-compare"))

    def pcie_limit(self) -> float:
        """GB/s in each direction at once."""
        file = self.path / "pcie-limit.1.log"
        found = re.search(r"([\d.]+) GB/s each way", file.read_text(errors="replace")) if file.exists() else None
        if not found:
            raise NoFigure("the link's limit was not measured")
        return float(found[1])

    def host(self, ranks: int, job: str = "host") -> tuple[Curve, Curve]:
        """The times of the faster MPI and of Tutti, from the table of versus_mpi.sh."""
        file = self.path / f"{job}.{ranks}.log"
        if not file.exists():
            raise NoFigure("not run")
        text = file.read_text(errors="replace")
        if "# Geometric mean" not in text:
            raise NoFigure("failed")
        rows = re.findall(r"^ *(\d+) +([\d.]+) +([\d.]+) +[\d.]+$", text, re.MULTILINE)
        rows.sort(key=lambda row: (int(row[0]), -float(row[1])))  # Of a size's rows, the last one counts.
        return {int(row[0]): float(row[1]) for row in rows}, {int(row[0]): float(row[2]) for row in rows}

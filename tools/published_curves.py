#!/usr/bin/env python3
"""Prints the simulator's error on published measurements of NCCL. Each is a CSV file of bytes,time_us."""

import argparse
import csv
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

# The flags that describe each curve's machine.
FITTED = {
    "h100-nvswitch-1x2-allreduce": "all_reduce --machine dgx-h100 --ranks 2",
    "h100-nvswitch-1x8-allreduce": "all_reduce --machine dgx-h100",
    "h100-nvswitch-1x8-alltoall": "alltoall --machine dgx-h100",
    "a100-nvswitch-1x8-allreduce": "all_reduce --machine dgx-a100",
    "h100-dgx-2x1-allreduce": "all_reduce --machine dgx-h100 --nodes 2 --ranks 2",
    "h100-400g-10x8-allreduce": "all_reduce --machine dgx-h100 --nodes 10",
}
HELD_OUT = {
    "h100-nvswitch-1x8-allgather": "all_gather --machine dgx-h100",
    "h100-dgxc-1x8-allreduce": "all_reduce --machine dgx-h100",
    "a100-nvswitch-1x8-allgather": "all_gather --machine dgx-a100",
    "a100-mesh-1x4-allreduce": "all_reduce --machine perlmutter",
    "h100-400g-10x8-alltoall": "alltoall --machine dgx-h100 --nodes 10",
    "a100-sophia-2x8-allreduce": "all_reduce --machine dgx-a100 --nodes 2",
}


def errors_of(tutti: Path, curve: Path, flags: str) -> list[float]:
    """Predicted over measured, less 1, at each size."""
    with curve.open(encoding="utf-8-sig") as file:
        measured = {int(row["bytes"]): float(row["time_us"]) for row in csv.DictReader(file)}
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "predicted.json")
        sweep = f"{flags} --as nccl -d int8 -b {min(measured)} -e {max(measured)} -f 2"
        subprocess.run([tutti, "simulate", *sweep.split(), "--json", saved], stdout=subprocess.DEVNULL, check=True)
        predicted = {
            each["bytes"]: each["time_us"] for each in json.loads(saved.read_text())["samples"] if not each["settings"]
        }
    # A size that the ranks cannot share is rounded down a little.
    return [predicted[min(predicted, key=lambda near: abs(near - size))] / time - 1 for size, time in measured.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tutti", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/tutti")
    options = parser.parse_args()
    print("| Curve | Use | Mean error | Worst size |\n|---|---|---|---|")
    for use, curves in (("fitted", FITTED), ("held out", HELD_OUT)):
        means = []
        for name, flags in curves.items():
            errors = errors_of(options.tutti, options.folder / f"{name}.csv", flags)
            means.append(statistics.mean(map(abs, errors)))
            print(f"| `{name}` | {use} | {means[-1]:.1%} | {max(errors, key=abs):+.0%} |")
        print(f"| **Average** | {use} | **{statistics.mean(means):.1%}** | |")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Prints the simulator's error on published measurements of NCCL. Each is a CSV file of bytes,time_us."""

import argparse
import csv
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

# The flags that describe each curve's machine, and the variables that its run had.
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
FURTHER = {
    "a100-nvswitch-1x2-allreduce": "all_reduce --machine dgx-a100 --ranks 2",
    "a100-mesh-1x4-broadcast": "broadcast --machine perlmutter",
    "h100-nvswitch-1x6-allreduce-ring": "all_reduce --machine dgx-h100 --ranks 6 NCCL_ALGO=Ring",
    "h100-nvswitch-1x6-allreduce-nvls": "all_reduce --machine dgx-h100 --ranks 6 NCCL_ALGO=NVLS",
    "h100-nvswitch-1x4-allreduce-tree": "all_reduce --machine dgx-h100 --ranks 4 NCCL_ALGO=Tree",
    "h100-400g-10x1-allreduce": "all_reduce --machine dgx-h100 --nodes 10 --ranks 10",
    "h100-awsp5-2x8-allreduce": "all_reduce --machine aws-p5 --nodes 2 NCCL_BUFFSIZE=8388608",
    "gh200-alps-1x4-allreduce": "all_reduce --machine alps",
    "gh200-alps-8x4-allreduce": "all_reduce --machine alps --nodes 8",
    "rtx4090-pcie-1x8-allreduce-ring-simple": "all_reduce --machine pcie-8x4090 NCCL_ALGO=Ring NCCL_PROTO=Simple",
}


def errors_of(tutti: Path, curve: Path, flags: str) -> list[float]:
    """Predicted over measured, less 1, at each size."""
    with curve.open(encoding="utf-8-sig") as file:
        measured = {int(row["bytes"]): float(row["time_us"]) for row in csv.DictReader(file)}
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "predicted.json")
        words = f"{flags} --as nccl -d int8 -b {min(measured)} -e {max(measured)} -f 2".split()
        subprocess.run(
            [tutti, "simulate", *(word for word in words if "=" not in word), "--json", saved],
            env=os.environ | dict(word.split("=") for word in words if "=" in word),
            stdout=subprocess.DEVNULL,
            check=True,
        )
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
    for use, curves in (("fitted", FITTED), ("held out", HELD_OUT), ("further", FURTHER)):
        means = []
        for name, flags in curves.items():
            errors = errors_of(options.tutti, options.folder / f"{name}.csv", flags)
            means.append(statistics.mean(map(abs, errors)))
            print(f"| `{name}` | {use} | {means[-1]:.1%} | {max(errors, key=abs):+.0%} |")
        print(f"| **Average** | {use} | **{statistics.mean(means):.1%}** | |")


if __name__ == "__main__":
    main()

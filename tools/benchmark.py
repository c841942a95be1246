#!/usr/bin/env python3
"""Measures Tutti against NCCL and MPI, and writes the tables and plots of docs/performance.md."""

import argparse
import sys
from pathlib import Path

from benchmarking import jobs, modelled, plots, tables
from benchmarking.raw import BadFile, Folder


def rank_counts(text: str) -> list[int]:
    counts = [int(word) for word in text.split(",")]
    if min(counts) < 2:
        raise argparse.ArgumentTypeError("a job needs 2 ranks or more")
    return counts


def case_names(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if not jobs.select([name]):
            raise argparse.ArgumentTypeError(f"'{name}' is not a case. Choose from: {', '.join(jobs.CASES)}")
    return names


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="measure, then report", epilog="Flags after -- go to every `tutti` command.")
    run.add_argument("folder", type=Path, help="where the results go; those of other cases stay")
    run.add_argument("--lib", type=Path, help="the NCCL to compare with, in place of the system's")
    run.add_argument("--ranks", type=rank_counts, default=[2, 4, 8], help="default: 2,4,8")
    run.add_argument("--cases", type=case_names, default=jobs.CASES, help=f"default: {','.join(jobs.CASES)}")
    run.add_argument(
        "--model", action="append", default=[], metavar="FILE[:NODES]", help="also predict Send/Recv on this topology"
    )
    run.add_argument("--timeout", type=float, default=300, metavar="S", help="for one process; default: 300")
    run.add_argument("--deadline", type=float, default=float("inf"), metavar="S", help="for all of them")
    report = commands.add_parser("report", help="write tables.md and the plots again from a folder of results")
    report.add_argument("folder", type=Path)
    for command in (run, report):
        command.add_argument("--build", type=Path, default=Path(__file__).resolve().parent.parent / "build")
    return parser


def report(path: Path, tutti: Path) -> None:
    folder = Folder(path)
    if folder.is_empty:
        raise BadFile(f"{path} holds no results")
    text = tables.write(folder, plots.draw(folder, tutti))
    (path / "tables.md").write_text(text, encoding="utf-8")
    print(text)


def main(words: list[str]) -> int:
    end = words.index("--") if "--" in words else len(words)
    options = make_parser().parse_args(words[:end])
    succeeded = True
    try:
        if options.command == "run":
            modelled.predict(options.build / "bin" / "tutti", options.model, options.folder)
            bench = jobs.Bench(options.build / "bin", options.lib, options.folder, words[end + 1 :])
            succeeded = bench.run(jobs.select(options.cases), options.ranks, options.timeout, options.deadline)
        report(options.folder, options.build / "bin" / "tutti")
    except (BadFile, OSError) as error:
        print(f"benchmark.py: {error}", file=sys.stderr)
        return 1
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

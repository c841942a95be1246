"""Starts the package's program that has the name by which this was called, such as `tutti` or `all_reduce_perf`."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / Path(sys.argv[0]).name
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, sys.argv)

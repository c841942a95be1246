"""Runs the tools of the build in TUTTI_BUILD_DIR, and reads their tables."""

import functools
import os
import subprocess
import unittest
from pathlib import Path
from typing import NamedTuple

BUILD = Path(os.environ["TUTTI_BUILD_DIR"]).resolve()
TUTTI = BUILD / "lib" / "libnccl.so.2"
FAULTY = BUILD / "lib" / "libfaulty_nccl.so"


class Row(NamedTuple):
    """A row of a *_perf table, with the fields that come twice as (out of place, in place)."""

    size: int
    elements: int
    type: str
    op: str
    root: int
    time: tuple[float, float]
    algbw: tuple[float, float]
    busbw: tuple[float, float]
    wrong: tuple[str, str]


def environment(**variables):
    return {**os.environ, "NCCL_SOCKET_IFNAME": "lo", "FAULTY_NCCL_REAL": str(TUTTI), **variables}


def run(command, *arguments, **variables):
    """Runs a tool. `command` is split at spaces, `arguments` are not, and `variables` join the environment."""
    tool, *flags = command.split()
    words = [BUILD / "bin" / tool, *flags, *arguments]
    return subprocess.run(words, env=environment(**variables), capture_output=True, text=True, timeout=120, check=False)


def table_lines(output):
    return [line for line in output.splitlines() if line.strip()[:1].isdigit()]


def rows(output):
    result = []
    for line in table_lines(output):
        size, count, data_type, op, root, *rest = line.split()
        time, algbw, busbw, wrong = zip(rest[:4], rest[4:], strict=True)
        numbers = [tuple(map(float, pair)) for pair in (time, algbw, busbw)]
        result.append(Row(int(size), int(count), data_type, op, int(root), *numbers, wrong))
    return result


@functools.cache
def on_gpu():
    result = run("all_reduce_perf -b 4 -e 4 -n 1")
    if result.returncode != 0:
        raise RuntimeError(f"all_reduce_perf does not run: {result.stderr}")
    return "on the host back end" not in result.stdout


class ToolTest(unittest.TestCase):
    def need_gpu(self):
        if not on_gpu():
            self.skipTest("needs a GPU")

    def succeeds(self, command, *arguments, **variables):
        """Returns the standard output."""
        result = run(command, *arguments, **variables)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def fails(self, code, cause, command, *arguments, **variables):
        """Expects the exit code, and `cause` on standard error. Returns the standard output."""
        result = run(command, *arguments, **variables)
        self.assertEqual(result.returncode, code, result.stdout + result.stderr)
        self.assertIn(cause, result.stderr)
        return result.stdout

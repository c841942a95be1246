"""Schedules for the tests: built in, from the example, or written out by hand."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ToolTest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "halving_doubling_4.json"
TWO_LEVELS = ROOT / "examples" / "hierarchical_2x3.json"
USAGE, WRONG, UNSUPPORTED = 6, 7, 5


def step(chunk, sources, destinations, complete=False):
    return {"chunk": chunk, "from": sources, "to": destinations, "complete": complete}


def schedule(collective, chunks, *ranks, **more):
    """Each of `ranks` is a list of lanes."""
    head = {"format": "tutti-schedule", "version": 1, "name": "By hand", "collective": collective, "chunks": chunks}
    return {**head, "ranks": [{"rank": rank, "lanes": lanes} for rank, lanes in enumerate(ranks)], **more}


def steps_of(document, rank, lane=0):
    return document["ranks"][rank]["lanes"][lane]


def generate(script, *numbers):
    return json.loads(subprocess.check_output([sys.executable, ROOT / "examples" / script, *map(str, numbers)]))


def halving_doubling(ranks):
    return generate("halving_doubling.py", ranks)


class StudyTest(ToolTest):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def built_in(self, flags):
        return json.loads(self.succeeds(f"tutti show {flags} --json"))

    def save(self, document, name="schedule.json"):
        path = self.folder / name
        path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        return path

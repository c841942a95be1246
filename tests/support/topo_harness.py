"""Runs `tutti topo` on samples and on files that a test writes."""

import json
import tempfile
from pathlib import Path

from harness import ToolTest

SAMPLES = Path(__file__).resolve().parents[1] / "topo" / "samples"
USAGE = 6


class TopoTest(ToolTest):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, content, name="file.xml"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def report(self, file, *flags, **variables):
        """The JSON for a file, or with None for this machine. Every channel must visit every GPU once."""
        source = ["--file", file] if file else []
        report = json.loads(self.succeeds("tutti topo --json", *source, *flags, **variables))
        del report["source"]
        for order in report["rings"] + report["trees"]:
            self.assertEqual(sorted(order), list(range(len(report["gpus"]))))
        return report


def column(items, field):
    return [item[field] for item in items]


def between_gpus(matrix):
    """The set of values off the diagonal."""
    return {value for row, values in enumerate(matrix) for index, value in enumerate(values) if index != row}

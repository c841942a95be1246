"""The tutorials work as they are written. A block that is marked, such as `sh needs-nccl`, is left out."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, environment

DOCS = Path(__file__).resolve().parents[2] / "docs"
OPEN_MPI = shutil.which("mpirun.openmpi")


def script_of(page):
    """Its shell blocks in order. Its Python blocks are one program, which runs where the last of them stands."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
    python = [text for language, text in blocks if language == "python"]
    run_python = shlex.join([sys.executable, "-c", "\n".join(python)]) + "\n"
    return "".join(text if language == "sh" else run_python * (text == python[-1]) for language, text in blocks)


class Tutorials(unittest.TestCase):
    def follow(self, page, files):
        """Returns what it printed, and checks that it left those files."""
        with tempfile.TemporaryDirectory() as folder:
            if OPEN_MPI:
                Path(folder, "mpirun").symlink_to(OPEN_MPI)
            variables = environment(
                PATH=os.pathsep.join([folder, str(BUILD / "bin"), os.environ["PATH"]]),
                TUTTI_BACKEND="host",
                OMPI_ALLOW_RUN_AS_ROOT="1",
                OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
                OMPI_MCA_oob_tcp_if_include="lo",
            )
            command = ["bash", "-euxo", "pipefail", "-c", script_of(page)]
            result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=300)
            self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
            self.assertEqual(set(os.listdir(folder)) - {"mpirun"}, set(files.split()))
            return result.stdout

    @unittest.skipIf(importlib.util.find_spec("numpy") is None, "needs NumPy")
    def test_learning(self):
        output = self.follow("learn.md", "ring.html curves.html ring.json stars.json")
        self.assertIn("A custom schedule runs", output)

    def test_racing(self):
        self.follow("race.md", "protocols.html tuning.json before.json after.json report.html")

    @unittest.skipIf(OPEN_MPI is None, "needs Open MPI")
    def test_accepting_a_cluster(self):
        self.assertIn("falls short", self.follow("cluster.md", "expected.csv run.log run.html"))

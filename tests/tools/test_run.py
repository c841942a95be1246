"""`tutti run`, and the parts of `tutti` that belong to no subcommand."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, FAULTY, TUTTI, ToolTest, environment


class Run(ToolTest):
    def setUp(self):
        if b"san_init" in TUTTI.read_bytes():
            self.skipTest("a sanitized library cannot be preloaded into a plain program")

    def test_a_program_finds_tutti_by_symbol_and_by_name(self):
        script = "import ctypes; ctypes.CDLL(None).tuttiGetVersion; ctypes.CDLL('libnccl.so.2').tuttiGetVersion"
        self.succeeds("tutti run --", sys.executable, "-c", script)

    def test_existing_lists_are_kept_behind_ours(self):
        output = self.succeeds(
            "tutti run -- printenv LD_PRELOAD LD_LIBRARY_PATH", LD_PRELOAD="libm.so.6", LD_LIBRARY_PATH=""
        )
        self.assertEqual(output.splitlines(), [f"{TUTTI}:libm.so.6", str(TUTTI.parent)])

    def test_arguments_and_exit_status_pass_through(self):
        words = ["--help", "--", "two words", "[a,b]", ""]
        self.assertEqual(self.succeeds("tutti run printf %s\\n", *words).splitlines(), words)
        self.fails(42, "", "tutti run -- sh -c", "exit 42")

    def test_a_missing_command_is_explained(self):
        self.fails(6, "needs a command", "tutti run")
        self.fails(6, "needs a command", "tutti run --")
        self.fails(127, "no-such-command", "tutti run -- ./no-such-command")
        self.fails(126, "/dev/null", "tutti run -- /dev/null")

    def test_a_preloaded_library_is_not_mixed_with_another(self):
        self.fails(6, "is preloaded", "tutti run --", BUILD / "bin" / "all_reduce_perf", "--lib", FAULTY)

    def test_a_library_that_cannot_be_preloaded_is_refused(self):
        with tempfile.TemporaryDirectory(prefix="with space") as folder:
            for name in ("bin", "lib"):
                Path(folder, name).mkdir()
            command = [shutil.copy(BUILD / "bin" / "tutti", Path(folder, "bin")), "run", "--", "true"]
            for cause in ("cannot read", "cannot express"):
                result = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False)
                self.assertEqual(result.returncode, 6)
                self.assertIn(cause, result.stderr)
                Path(folder, "lib", TUTTI.name).touch()


class Command(ToolTest):
    def test_help_and_version(self):
        self.assertRegex(self.succeeds("tutti --help"), r"(?s)compare.*run")
        self.assertIn("--repeats", self.succeeds("tutti compare --help"))
        version = self.succeeds("tutti --version")
        self.assertRegex(version, r"^Tutti \d+\.\d+\.\d+\nInterface: NCCL 2\.32\.3\nBack ends: host.*\n")
        self.assertIn(f"Library:   {TUTTI}\n", version)

    def test_an_unknown_or_missing_subcommand_is_refused(self):
        self.fails(6, "frobnicate", "tutti frobnicate")
        self.fails(6, "subcommand", "tutti")

"""`tutti compare --vary`, and what Ctrl-C and a terminal do to every long sweep."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import FAULTY, environment, table_lines
from test_launchers import LaunchTest, words

VARY = "tutti compare -b 1K -e 4K -n 2 --repeats 1 --share-gpus"


class Vary(LaunchTest):
    def setUp(self):
        super().setUp()
        self.file = Path(self.enterContext(tempfile.TemporaryDirectory())) / "out.json"

    def saved(self):
        return json.loads(self.file.read_text())

    def test_each_library_runs_each_value_and_its_fastest_is_marked(self):
        command = f"{VARY} --vary NCCL_PROTO=LL,LL128,Simple all_reduce --json {self.file} --lib {FAULTY}"
        output = self.succeeds(command, FAULTY_NCCL="picky")
        saved = self.saved()
        self.assertTrue(saved["finished"])
        self.assertEqual(
            [(each["library"], each["settings"]) for each in saved["refusals"]], [("NCCL", "NCCL_PROTO=LL128")]
        )
        self.assertIn("NCCL NCCL_PROTO=LL128: ncclCommInitRank failed", output)
        self.assertIn("[3] NCCL NCCL_PROTO=LL128\n#   [4] Tutti NCCL_PROTO=LL\n", output)
        self.assertEqual(len(table_lines(output)), 2)
        for size, *cells in map(str.split, table_lines(output)):
            samples = [each for each in saved["samples"] if each["bytes"] == int(size)]
            self.assertEqual([each["protocol"] for each in samples], ["", "", "LL", "LL128", "Simple"])
            times = [each["time_us"] for each in samples]
            marked = [f"{each:.2f}" + "*" * (each in (min(times[:2]), min(times[2:]))) for each in times]
            ratios = [f"{times[0] / times[2]:.2f}", f"{times[1] / times[4]:.2f}"]
            self.assertEqual(cells, [*marked[:2], "n/a", *marked[2:], *ratios])

    def test_tutti_runs_alone_under_every_combination_with_plain_numbers(self):
        flags = rf"-e 1K --vary NCCL_BUFFSIZE=1M, --vary NCCL_ALGO=Tree,Ring\,PAT,Zigzag --json {self.file}"
        output = self.succeeds(f"{VARY} {flags}", TUTTI_BACKEND="host", LD_LIBRARY_PATH="")
        self.assertIn("Tutti runs alone", output)
        self.assertIn('unknown word "Zigzag"', output)
        expected = [(f"NCCL_BUFFSIZE={b} NCCL_ALGO={a}", a[:4]) for b in (1048576, "") for a in ("Tree", "Ring,PAT")]
        self.assertEqual([(each["settings"], each["algorithm"]) for each in self.saved()["samples"]], expected)

    def test_failures_decide_the_exit_code(self):
        command = f"{VARY} --vary NCCL_PROTO=LL,Simple --lib {FAULTY}"
        self.assertIn("WRONG", self.fails(7, "", command, FAULTY_NCCL="short"))
        self.assertIn("ended by signal 9", self.succeeds(command, FAULTY_NCCL="die"))
        self.fails(3, "ncclAllReduce", f"{command} --only nccl", FAULTY_NCCL="error")
        self.fails(5, "Install NCCL", f"{command} --lib /dev/null/libnccl.so.2")
        self.fails(255, "holds an element", f"{command} -b 1 -e 2")
        for cause, flags in {
            "NAME=value": "NCCL_PROTO",
            "no secret": "TUTTI_TOKEN=a,b",
            "only NCCL_": "PATH=a,b",
            "twice": "NCCL_ALGO=Ring --vary NCCL_ALGO=Tree",
        }.items():
            self.fails(6, cause, f"{VARY} --vary {flags}")

    def test_a_collective_that_fails_costs_no_other_its_rows(self):
        command = f"{VARY} all_reduce all_gather --only nccl --vary NCCL_PROTO=LL,Simple --lib {FAULTY}"
        output = self.succeeds(command, FAULTY_NCCL="error")
        self.assertIn("NCCL_PROTO=LL: in all_reduce, ncclAllReduce failed", output)
        self.assertRegex(output, r"(?s)# all_gather.* 4096 +[\d.*]+ +[\d.*]+ *\n")

    def test_launched_processes_go_through_the_values_together(self):
        command = f"{VARY} -g 1 --only tutti --vary NCCL_PROTO=LL,Bad,Simple"
        leader, other = self.by_hand(command, command)
        self.assertEqual((leader.returncode, other.returncode, other.stdout), (0, 0, ""), leader.stderr + other.stderr)
        self.assertRegex(leader.stdout, r"4096 +[\d.*]+ +[\d.*]+ +n/a")

    def interrupt(self, command, key):
        """Presses Ctrl-C once the file has two rows under `key`. Returns the output and what the terminal showed."""
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        os.set_blocking(screen, False)
        self.file.unlink(missing_ok=True)
        output = self.enterContext(tempfile.TemporaryFile("w+"))
        process = subprocess.Popen(
            words(command),
            env=environment(),
            stdout=output,
            stderr=terminal,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.addCleanup(process.kill)
        self.addCleanup(os.close, terminal)
        shown = b""
        for _ in range(6000):
            with contextlib.suppress(OSError):
                shown += os.read(screen, 1 << 16)
            with contextlib.suppress(OSError, ValueError):
                if shown and len(self.saved()[key]) >= 2:
                    break
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        self.assertEqual(process.wait(60), -signal.SIGINT)
        output.seek(0)
        return output.read(), shown.decode()

    def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_rows_so_far(self):
        endless = "-g 2 -b 1K -e 512K -i 4 -f 1 -n 200 --share-gpus"
        for command, key, progress in [
            (f"all_reduce_perf {endless} -J {self.file}", "results", "[1/130817] 1024 B"),
            (f"tutti compare {endless} --only tutti --json {self.file}", "samples", "[1/130817] 1 KiB"),
            (f"tutti compare {endless} --only tutti --json {self.file} --vary NCCL_ALGO=Ring,Tree", "samples", "[1/2]"),
        ]:
            output, shown = self.interrupt(command, key)
            self.assertIn(progress, shown)
            self.assertEqual(table_lines(output)[0].split()[0], "1024")
            report = self.succeeds("tutti report", self.file)
            self.assertIn("cut short", report)
            self.assertEqual([line.split()[0] for line in table_lines(report)[:2]], ["1024", "1028"])

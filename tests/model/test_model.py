"""Checks every interleaving of the models with spin, and that each of them fails without any one of its precautions."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
WRONG_DATA = r"assertion violated.*[dD]ata\["
HANG = "invalid end state"


def check(model, *macros):
    """The verifier's report."""
    with tempfile.TemporaryDirectory() as folder:
        for command in (
            ["spin", *(f"-D{macro}" for macro in macros), "-a", HERE / model],
            ["cc", "-w", "-DSAFETY", "-DMEMLIM=1024", "-o", "pan", "pan.c"],
            ["./pan", "-n", "-w22", "-m100000"],
        ):
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=500, check=False)
            if result.returncode != 0:
                raise RuntimeError(f"{command} failed: {result.stdout}{result.stderr}")
        return result.stdout


@unittest.skipUnless(shutil.which("spin"), "needs spin")
class ModelTest(unittest.TestCase):
    def holds(self, model, *macros):
        report = check(model, *macros)
        self.assertIn("errors: 0", report)
        self.assertNotRegex(report, "not completed|depth too small|out of memory")
        print(model, *macros, re.search(r"\d+ states", report)[0])

    def catches(self, model, *macros, **faults):
        for fault, symptom in faults.items():
            with self.subTest(fault):
                self.assertRegex(check(model, *macros, f"BROKEN_{fault}"), f"pan:1: ({symptom})")

    def test_simple_delivers_each_message_whole(self):
        self.holds("fifo.pml")
        self.catches("fifo.pml", NO_FENCE=WRONG_DATA, CREDIT=WRONG_DATA, EARLY_HEAD=WRONG_DATA)

    def test_ll_delivers_each_message_whole_although_its_flags_wrap(self):
        self.holds("fifo.pml", "LL")
        self.catches("fifo.pml", "LL", NO_STAMP=WRONG_DATA, TORN_LINE=WRONG_DATA)
        self.catches("fifo.pml", "LL", NO_STAMP_FENCE=f"{WRONG_DATA}|{HANG}")

    def test_an_abort_ends_the_kernels_and_passes_on_nothing_wrong(self):
        self.holds("abort.pml")
        self.catches("abort.pml", DEAF_DISPATCHER=HANG, DEAF_MOVER=HANG)
        self.catches("abort.pml", POSTS_ABANDONED=WRONG_DATA, LATER_KERNEL_RUNS=WRONG_DATA)

    def test_a_rank_that_pulls_never_succeeds_with_what_a_peer_has_withdrawn(self):
        self.holds("zero_copy.pml")
        self.catches("zero_copy.pml", NO_CHECK=WRONG_DATA, NO_PROGRESS=WRONG_DATA, NO_RELEASE=WRONG_DATA)

    def test_a_rank_that_pushes_never_writes_to_a_peer_that_has_returned(self):
        fault = f"{WRONG_DATA}|assertion violated.*hasReturned"
        self.holds("zero_copy.pml", "PUSH")
        self.catches("zero_copy.pml", "PUSH", TIMER=fault, DEAF_CLAIM=fault)
        self.holds("zero_copy.pml", "HOST_PUSH")
        self.catches("zero_copy.pml", "HOST_PUSH", TIMER=fault, LATE_CLAIM=fault)

    def test_the_model_stamps_slots_by_the_rule_in_the_code(self):
        code = (HERE.parents[1] / "src" / "transport" / "link.h").read_text()
        rule = re.search(r"bool llStampsWholeSlot\(.*\s+return (.*);", code)[1]
        self.assertIn(f"#define llStampsWholeSlot ({rule})", (HERE / "fifo.pml").read_text())

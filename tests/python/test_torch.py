"""The "tutti" backend of torch.distributed, with a real PyTorch."""

import importlib.util
import subprocess
import sys
import tempfile
import unittest
from contextlib import ExitStack
from pathlib import Path

from harness import BUILD, environment

HERE = Path(__file__).resolve().parent
QUICK_PART = """all_reduce_sum all_reduce_coalesced_max all_gather_coalesced_full_group all_gather_object_subgroup
    broadcast gather_full_group scatter_checks reduce_full_group_min sparse_all_reduce_sum send_recv_with_tag
    batch_isend_irecv_gloo barrier_full_group DistributedDataParallelCPU DistributedDataParallel_requires_grad""".split()


@unittest.skipIf(importlib.util.find_spec("torch") is None, "needs PyTorch")
class Torch(unittest.TestCase):
    def succeeds(self, *command):
        result = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=300, check=False)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout + result.stderr

    def test_a_job_of_three_ranks_goes_through_every_part(self):
        with ExitStack() as stack:
            store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "store")
            ranks = []
            for rank in range(3):
                command = [sys.executable, HERE / "torch_job.py", str(rank), store]
                process = subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True)
                ranks.append(stack.enter_context(process))
                stack.callback(process.kill)
            last_parts = [process.communicate(timeout=180)[0].split()[-1:] for process in ranks]
        self.assertEqual(last_parts, [["a_dead_rank"], ["a_dead_rank"], ["training"]])
        self.assertEqual([process.returncode for process in ranks], [0, 0, -9])

    def test_a_part_of_pytorchs_own_suite_passes(self):
        if importlib.util.find_spec("expecttest") is None:
            self.skipTest("its suite needs the package expecttest")
        output = self.succeeds(
            sys.executable, HERE / "torch_suite.py", "tutti", *(f"Suite.test_{name}" for name in QUICK_PART)
        )
        self.assertRegex(output[-200:], rf"Ran {len(QUICK_PART)} tests.*\n\nOK\n")

    def test_the_example_fits_its_line(self):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        example = HERE.parents[1] / "examples" / "pytorch_ddp.py"
        output = self.succeeds(BUILD / "bin" / "tutti", "run", "--", *torchrun, "--nproc-per-node", "2", example)
        self.assertEqual(output.count("y = 3.000x + 1.000"), 2, output)

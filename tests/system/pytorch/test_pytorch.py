"""Unmodified PyTorch, started by `tutti run`, trains and communicates on Tutti.

TUTTI_BUILD_DIR names the build folder; the default is the repository's `build`.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("TUTTI_BUILD_DIR", HERE.parents[2] / "build"))
RANKS = 2
TIMEOUT_SECONDS = 120


def require_torch_and_gpu() -> None:
    try:
        torch = importlib.import_module("torch")
    except ModuleNotFoundError:
        raise unittest.SkipTest("needs PyTorch") from None
    if not torch.cuda.is_available():
        raise unittest.SkipTest("needs a GPU")


def run_workers(folder: Path) -> list[int]:
    """Returns the exit codes. Once one worker fails or time is up, kills the rest."""
    with ExitStack() as stack:
        workers = []
        for rank in range(RANKS):
            command = [str(BUILD / "bin" / "tutti"), "run", "--", sys.executable]
            command += [str(HERE / "worker.py"), str(rank), str(RANKS), str(folder)]
            if "TUTTI_TEST_NAMESPACES" in os.environ:
                command = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--fork", "--kill-child", *command]
            environment = os.environ | {
                "NCCL_DEBUG": "INFO",
                "NCCL_DEBUG_SUBSYS": "INIT,REG",
                "NCCL_DEBUG_FILE": str(folder / f"{rank}.log"),
                "NCCL_SOCKET_IFNAME": "lo",
            }
            worker = stack.enter_context(subprocess.Popen(command, env=environment))
            stack.callback(worker.kill)
            workers.append(worker)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            codes = [worker.poll() for worker in workers]
            if None not in codes or any(codes):
                break
            time.sleep(0.1)
    return [worker.returncode for worker in workers]


def read(path: Path) -> str:
    return path.read_text() if path.exists() else ""


class PyTorchTest(unittest.TestCase):
    codes: ClassVar[list[int]]
    logs: ClassVar[list[str]]
    results: ClassVar[list[dict[str, Any]]]

    @classmethod
    def setUpClass(cls) -> None:
        require_torch_and_gpu()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            cls.codes = run_workers(folder)
            cls.logs = [read(folder / f"{rank}.log") for rank in range(RANKS)]
            texts = [read(folder / f"{rank}.json") for rank in range(RANKS)]
            cls.results = [json.loads(text or "{}") for text in texts]

    def of_each_rank(self, part: str) -> list[Any]:
        if any(part not in result for result in self.results):
            self.fail(f"the workers did not get through {part}")
        return [result[part] for result in self.results]

    def assert_trains_like_one_process(self, part: str) -> None:
        expected = self.of_each_rank("single")[0]
        self.assertLess(expected[-1], expected[0])
        for loss, *shares in zip(expected, *self.of_each_rank(part), strict=True):
            self.assertAlmostEqual(sum(shares) / RANKS, loss, delta=1e-5)

    def test_workers_exit_cleanly(self) -> None:
        ends = "\n".join(log[-1500:] for log in self.logs)
        self.assertEqual(self.codes, [0] * RANKS, f"the logs end:\n{ends}")

    def test_log_shows_that_tutti_served_every_rank(self) -> None:
        for log in self.logs:
            self.assertIn("Tutti", log)
            self.assertIn("Init COMPLETE", log)
            self.assertIn("via P2P/IPC", log)

    @unittest.skipIf("TUTTI_TEST_MEMCHECK" in os.environ, "memcheck reports PyTorch's own trial of fabric memory")
    def test_a_registered_tensor_in_an_expandable_segment_has_zero_copy(self) -> None:
        self.assertEqual(self.of_each_rank("expandable_segment"), [[3, 3]] * RANKS)
        for log in self.logs:
            self.assertIn("Every rank can address the 62914560 bytes", log)
            self.assertIn("offers its peers the buffers of AllReduce", log)

    def test_ddp_reaches_the_loss_of_one_process(self) -> None:
        self.assert_trains_like_one_process("ddp")

    def test_fsdp_reaches_the_loss_of_one_process(self) -> None:
        self.assert_trains_like_one_process("fsdp")

    def test_new_groups_reduce_over_their_members(self) -> None:
        self.assertEqual(self.of_each_rank("new_group"), [[3], [3, 2]])

    def test_no_rank_leaves_a_barrier_before_all_have_come(self) -> None:
        self.assertEqual(self.of_each_rank("barrier"), [[0, 1], [0, 1]])

    def test_all_to_all_single_moves_equal_and_unequal_blocks(self) -> None:
        expected = [[[0, 10], [0, 10]], [[1, 11], [1, 1, 11, 11]]]
        self.assertEqual(self.of_each_rank("all_to_all_single"), expected)

    def test_batch_isend_irecv_swaps_tensors(self) -> None:
        expected = [[10, 11, 12], [0, 1, 2]]
        self.assertEqual(self.of_each_rank("batch_isend_irecv"), expected)


if __name__ == "__main__":
    unittest.main()

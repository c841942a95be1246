"""Collectives on CuPy's and PyTorch's GPU arrays, with a process for each rank, against NumPy's own results."""

import importlib
import importlib.util
import multiprocessing
import unittest
from concurrent.futures import ProcessPoolExecutor

import tutti
from harness import ToolTest
from test_arrays import POISON, expected_outputs, np

RANKS = 2


@tutti.algorithm("all_reduce")
def through_the_last_rank(s):
    total = s.input(0, 0).send(1) + s.input(1, 0)
    total.store().send(0).store()


def check_each_collective(comm, to_gpu, stream):
    inputs = np.random.default_rng(1).integers(30, size=(RANKS, RANKS * 701)).astype("float32")
    cases = [(name, {}) for name in tutti.schedule.COLLECTIVES] + [("all_reduce", {"using": through_the_last_rank})]
    for name, options in cases:
        expected = expected_outputs(name, inputs, 0)[comm.rank]
        source = to_gpu(inputs[comm.rank] - 1) + 1  # The call must wait for this kernel.
        output = None if expected is None else to_gpu(np.full(expected.shape, POISON, "float32"))
        getattr(comm, name)(source, output, stream=stream.ptr, **options)
        stream.synchronize()
        np.testing.assert_equal(None if output is None else np.array(output.tolist()), expected, name)


def run_rank(id, rank):
    cupy, torch = (importlib.import_module(name) for name in ("cupy", "torch"))
    cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
    with tutti.Communicator(id, rank, RANKS, device="cuda", settings={"TUTTI_TIMEOUT": 60}) as comm:
        for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
            check_each_collective(comm, cupy.asarray, stream)
            check_each_collective(comm, lambda array: torch.from_numpy(array).cuda(), stream)
        for array, cause in ((np.ones(4), "is in host memory"), (cupy.ones(8)[::2], "not contiguous")):
            with unittest.TestCase().assertRaisesRegex(ValueError, cause):
                comm.all_reduce(array)
    return rank


class CudaArrays(ToolTest):
    def test_each_collective_gives_what_numpy_does_and_bad_buffers_are_refused(self):
        self.need_gpu()
        if not all(importlib.util.find_spec(name) for name in ("cupy", "torch")):
            self.skipTest("needs CuPy and PyTorch")
        with ProcessPoolExecutor(RANKS, multiprocessing.get_context("spawn")) as processes:
            ranks = processes.map(run_rank, [tutti.unique_id()] * RANKS, range(RANKS))
            self.assertEqual(list(ranks), list(range(RANKS)))

"""PyTorch's own distributed_test, with four ranks. Usage: torch_suite.py gloo|tutti [unittest's arguments]

The suite picks its tests by the backend's name. So that Tutti gets all that Gloo gets, it is registered under Gloo's.
As for any backend that is not PyTorch's own, the profiler is not expected to have events of that name.
"""

import multiprocessing
import os
import sys
import tempfile
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE="4", NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import torch.distributed as dist  # noqa: E402
from torch.testing._internal.distributed import distributed_test  # noqa: E402
from torch.testing._internal.distributed.distributed_test import DistributedTest, TestDistBackend  # noqa: E402
from tutti.torch_backend import ProcessGroupTutti  # noqa: E402


class Suite(TestDistBackend, DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # A forked rank need not import PyTorch again.
        self._start_processes(multiprocessing.get_context("fork").Process)


if __name__ == "__main__":
    if sys.argv.pop(1) == "tutti":
        dist.Backend.register_backend("gloo", ProcessGroupTutti, devices=["cpu"])
        distributed_test.PROFILING_SUPPORTED_BACKENDS.remove("gloo")
        distributed_test.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.remove("gloo")
    with tempfile.TemporaryDirectory() as os.environ["TEMP_DIR"]:
        unittest.main(defaultTest="Suite")

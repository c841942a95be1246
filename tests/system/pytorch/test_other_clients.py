"""Unmodified CuPy and JAX, started by `tutti run`, reduce on Tutti. Each rank is a process that runs this file."""

import importlib.util
import os
import socket
import subprocess
import sys
import unittest
from contextlib import ExitStack

from harness import BUILD, ToolTest, environment

RANKS = 2
COUNT = 100_000


def with_cupy(rank, port):
    import cupy
    import cupyx.distributed

    cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
    group = cupyx.distributed.init_process_group(RANKS, rank, host="127.0.0.1", port=port)
    total = cupy.full(COUNT, -1, cupy.int32)
    group.all_reduce(cupy.arange(COUNT, dtype=cupy.int32) * (rank + 1), total)
    result = total.get()
    group.barrier()
    group.stop()
    return result


def with_jax(rank, port):
    import jax

    jax.distributed.initialize(f"127.0.0.1:{port}", RANKS, rank, local_device_ids=[0])
    own = jax.numpy.arange(COUNT, dtype="int32")[None] * (rank + 1)
    return jax.pmap(lambda values: jax.lax.psum(values, "ranks"), axis_name="ranks")(own).addressable_data(0).ravel()


class Clients(ToolTest):
    def check(self, client):
        self.need_gpu()
        if importlib.util.find_spec(client) is None:
            self.skipTest(f"needs {client}")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        variables = environment(NCCL_DEBUG="INFO", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        with ExitStack() as stack:
            ranks = []
            for rank in range(RANKS):
                command = [BUILD / "bin/tutti", "run", "--", sys.executable, __file__, client, str(rank), str(port)]
                ranks.append(stack.enter_context(subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)))
                stack.callback(ranks[-1].kill)
            for process in ranks:
                log = process.communicate(timeout=120)[0].decode()
                self.assertEqual(process.returncode, 0, log)
                self.assertRegex(log, "Tutti(.|\n)*Init COMPLETE")

    def test_cupy(self):
        self.check("cupy")

    @unittest.skipIf("TUTTI_TEST_MEMCHECK" in os.environ, "under memcheck JAX calls its own NCCL")
    def test_jax(self):
        self.check("jax")


if __name__ == "__main__":
    sums = {"cupy": with_cupy, "jax": with_jax}[sys.argv[1]](int(sys.argv[2]), int(sys.argv[3]))
    sys.exit(sums.tolist() != [3 * index for index in range(COUNT)])

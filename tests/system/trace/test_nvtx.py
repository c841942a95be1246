"""API calls as NVTX ranges, seen by a stand-in for Nsight Systems."""

import unittest

from harness import BUILD, run

PROFILER = BUILD / "lib" / "libfake_profiler.so"


@unittest.skipUnless(PROFILER.exists(), "needs a build with CUDA")
class NvtxTest(unittest.TestCase):
    def test_each_call_is_one_range_with_its_name(self):
        result = run("all_reduce_perf -g 2 -b 4 -e 4 -n 1", NVTX_INJECTION64_PATH=str(PROFILER), TUTTI_BACKEND="host")
        self.assertEqual(result.returncode, 0, result.stderr)
        lines = result.stderr.splitlines()
        for name in ("ncclCommInitRank", "ncclGroupStart", "ncclAllReduce", "ncclGroupEnd", "ncclCommDestroy"):
            self.assertIn(f"push Tutti {name}", lines)
        self.assertEqual(lines[1::2], ["pop"] * len(lines[::2]))

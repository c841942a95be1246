"""The *_perf programs on bad input and on a library that is wrong, fails, hangs or dies."""

import json
import tempfile
from pathlib import Path

from harness import FAULTY, ToolTest, rows, run

SMALL = "-b 4K -e 4K -n 1 --share-gpus"


class BadInput(ToolTest):
    def test_bad_flags_exit_6_with_the_cause(self):
        for flags, cause in {
            "--frobnicate": "--frobnicate",
            "-n -1": "--iters",
            "-g two": "--ngpus",
            "-d quad": "bfloat16",
            "-o xor": "mulsum",
            "-g 2 -r 2": "from 0 to 1",
            "-g 64 -t 64": "4096 ranks",
            "-G 1 -z 1": "only one",
            "-J out.csv": ".json",
            "-b 4 -e 4 -J /dev/null/out.json": "cannot create",
            "--lib /dev/null/libnccl.so.2": "cannot load",
        }.items():
            with self.subTest(flags):
                self.fails(6, cause, f"reduce_perf {flags}")

    def test_bad_sizes_exit_255_with_the_cause(self):
        for flags, cause in {
            "-b 12Q": "'12Q' is not a size",
            "-b -5": "not a size",
            "-e nan": "not a size",
            "-e 1Kilo": "not a size",
            "-e 99999999999999999999G": "more than any memory",
            "-b 2M -e 1M": "above the last",
            "-b 1 -e 2 -i 0": "never reach",
            "-e 1000000G": "too large for memory",
            "-e 1000000G --procs 2 --share-gpus": "too large for memory",
        }.items():
            with self.subTest(flags):
                self.fails(255, cause, f"all_reduce_perf {flags}")

    def test_a_malformed_variable_is_named(self):
        self.fails(6, "NCCL_TESTS_MIN_BW=fast", "all_reduce_perf", NCCL_TESTS_MIN_BW="fast")

    def test_the_host_has_no_graphs(self):
        self.fails(5, "host back end", "all_reduce_perf -G 2", TUTTI_BACKEND="host")

    def test_a_gpu_that_is_not_there_exits_5(self):
        self.need_gpu()
        self.fails(5, "NCCL_TESTS_DEVICE=99", "all_reduce_perf", NCCL_TESTS_DEVICE="99")

    def test_a_bandwidth_below_the_minimum_exits_7(self):
        output = self.fails(7, "", f"all_reduce_perf -g 2 {SMALL}", NCCL_TESTS_MIN_BW="1000000000")
        self.assertRegex(output, r"# Avg bus bandwidth    : \S+ FAILED")


class FaultyLibrary(ToolTest):
    def with_fault(self, fault, code, cause, flags, *arguments):
        return self.fails(code, cause, f"all_reduce_perf {SMALL} {flags} --lib", FAULTY, *arguments, FAULTY_NCCL=fault)

    def test_passes_without_a_fault(self):
        self.assertIn(f"NCCL 2.30.0 at {FAULTY}", self.with_fault("none", 0, "", "-g 2"))

    def test_one_unwritten_element_is_counted_on_every_rank(self):
        output = self.with_fault("short", 7, "", "--procs 2 -g 2")
        self.assertEqual(rows(output)[0].wrong, ("4", "4"))
        self.assertIn("# Out of bounds values : 8 FAILED", output)

    def test_a_graph_is_checked_as_well_as_a_direct_call(self):
        self.need_gpu()
        self.assertEqual(rows(self.with_fault("short", 7, "", "-g 2 -G 1"))[0].wrong, ("4", "4"))

    def test_a_missing_or_doubled_contribution_shows_in_every_type(self):
        for fault in ("missing", "doubled"):
            for row in rows(self.with_fault(fault, 7, "", "-g 5 -d all")):
                with self.subTest(fault=fault, type=row.type):
                    self.assertGreater(min(map(int, row.wrong)), 5 * row.elements // 2)

    def test_a_misplaced_contribution_shows_in_every_type_and_operator(self):
        for op in ("sum", "prod", "max", "min", "avg"):
            for row in rows(self.with_fault("shifted", 7, "", f"-g 3 -d all -o {op}")):
                with self.subTest(op=op, type=row.type):
                    self.assertGreater(int(row.wrong[0]), 3 * row.elements // 4)

    def test_an_error_exits_3_and_the_json_file_says_unfinished(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "out.json"
            self.with_fault("error", 3, "ncclAllReduce failed", "-t 2", "-J", path)
            self.assertEqual(json.loads(path.read_text())["errors"], ["The run did not finish."])

    def test_a_hang_exits_4_after_the_timeout(self):
        self.with_fault("hang", 4, "did not finish within 2 s", "-t 2 -T 2")

    def test_a_process_that_dies_ends_the_others(self):
        # Either the parent sees the death first, or rank 0 reports it as an error of the library.
        result = run(f"all_reduce_perf {SMALL} --procs 2 --lib", FAULTY, FAULTY_NCCL="die")
        self.assertIn(result.returncode, (1, 3), result.stderr)

    def test_a_function_that_the_library_lacks_exits_5(self):
        self.fails(5, "needs ncclGather", f"gather_perf {SMALL} --lib", FAULTY)

"""The *_perf programs on a library that works: their flags, table and JSON file."""

import json
import re
import tempfile
from pathlib import Path

from harness import TUTTI, ToolTest, rows, table_lines

SAMPLE = Path(__file__).with_name("sample_report.json")

# For 3 ranks: whether a buffer has a block for each rank, and bus bandwidth over algorithm bandwidth.
COLLECTIVES = {
    "all_reduce": (False, 4 / 3),
    "all_gather": (True, 2 / 3),
    "reduce_scatter": (True, 2 / 3),
    "broadcast": (False, 1),
    "reduce": (False, 1),
    "alltoall": (True, 2 / 3),
    "sendrecv": (False, 1),
    "gather": (True, 2 / 3),
    "scatter": (True, 2 / 3),
}


def shape(value):
    """A JSON value's keys and types, without its contents."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shape(item) for item in value[:1]]
    return type(value).__name__


class PerfTest(ToolTest):
    def sweep(self, command, *arguments, **variables):
        output = self.succeeds(command, *arguments, "--share-gpus", **variables)
        self.assertIn("# Out of bounds values : 0 OK\n", output)
        return output


class Split(PerfTest):
    def test_each_group_runs_and_checks_a_collective_of_its_own(self):
        for name, value, groups in [
            ("NCCL_TESTS_SPLIT_MASK", "0x1", [0, 1, 0, 1]),
            ("NCCL_TESTS_SPLIT", "mod 2", [0, 1, 0, 1]),
            ("NCCL_TESTS_SPLIT", "/2", [0, 0, 1, 1]),
            ("NCCL_TESTS_SPLIT", "OR 0b10", [2, 3, 2, 3]),
        ]:
            output = self.sweep("all_reduce_perf --procs 4 -b 1K -e 1K -n 1", **{name: value})
            self.assertEqual([int(each) for each in re.findall(r"Rank +\d+ Group +(\d+)", output)], groups)

    def test_a_group_has_all_ranks_of_its_processes_and_is_reported_as_one(self):
        with tempfile.TemporaryDirectory() as folder:
            for program in ("all_gather_perf", "reduce_perf -r -1"):
                saved = Path(folder, f"{program[:3]}.json")
                output = self.sweep(f"{program} --procs 2 -g 3 -b 3K -e 3K -n 1 -J", saved, NCCL_TESTS_SPLIT="MOD 2")
                self.assertIn("in each of 2 groups, 3 ranks", self.succeeds("tutti report", saved))
            self.assertEqual([line.split()[4] for line in table_lines(output)], ["0", "1", "2"])

    def test_bad_values_are_refused(self):
        for value, cause in (
            ("XOR 1", "must be AND"),
            ("MOD 0", "must be AND"),
            ("MOD", "must be"),
            ("%2", "different"),
        ):
            self.fails(6, cause, "all_reduce_perf --procs 3 -b 1K -e 1K", NCCL_TESTS_SPLIT=value)


class Table(PerfTest):
    def test_header_and_footer_come_in_the_order_of_nccl_tests(self):
        output = self.sweep("all_reduce_perf -g 2 -b 8 -e 1K -f 2")
        lines = [
            r"# nccl-tests version 2\.19\.6 nccl-headers=23203 nccl-library=23203",
            r"# Collective test starting: all_reduce_perf",
            (
                r"# nThread 1 nGpus 2 minBytes 8 maxBytes 1024 step: 2\(factor\) warmup iters: 1 iters: 20 "
                r"agg iters: 1 validation: 1 graph: 0 unalign: 0"
            ),
            rf"# .* Tutti [\d.]+ at {re.escape(str(TUTTI.resolve()))}",
            r"# 2 ranks (on the host back end.*|share 1 GPU.*|on 2 GPUs)",
            r"# Using devices",
            r"#  Rank  0 Group  0 Pid +\d+ on +\S+ device  0 \[\w{4}:\w\w:\w\w\] .+",
            r"#  Rank  1 .*",
            r"# +out-of-place +in-place *",
            r"# +size +count +type +redop +root( +time +algbw +busbw +#wrong){2}",
            r"# +\(B\) +\(elements\)( +\(us\) +\(GB/s\) +\(GB/s\)){2} *",
            r"# Out of bounds values : 0 OK",
            r"# Avg bus bandwidth    : [\d.e-]+",
            r"# Collective test concluded: all_reduce_perf",
        ]
        self.assertRegex(output, r"\A" + r"\n(?:.*\n)*?".join(lines) + r"\n\Z")

    def test_columns_have_the_widths_of_nccl_tests(self):
        (line,) = table_lines(self.sweep("all_reduce_perf -g 2 -b 1K -e 1K"))
        ends = [field.end() for field in re.finditer(r"\S+", line)]
        self.assertEqual(ends, [12, 26, 36, 44, 52, 61, 69, 77, 85, 94, 102, 110, 118])

    def test_each_collective_has_its_count_root_and_bus_factor(self):
        for name, (has_blocks, factor) in COLLECTIVES.items():
            with self.subTest(name):
                tiny, large = rows(self.sweep(f"{name}_perf -g 3 -b 8 -e 800000 -f 100000 -n 2 -r 1"))
                self.assertEqual((tiny.size, tiny.elements), (0, 0) if has_blocks else (8, 2))
                self.assertEqual((large.size, large.elements), (799968, 66664) if has_blocks else (800000, 200000))
                self.assertEqual(large.op, "sum" if "reduce" in name else "none")
                self.assertEqual(large.root, 1 if name in ("broadcast", "reduce", "gather", "scatter") else -1)
                self.assertEqual(large.wrong, ("0", "N/A" if name in ("alltoall", "sendrecv") else "0"))
                algbw = large.size / large.time[0] / 1000
                self.assertAlmostEqual(large.algbw[0], algbw, delta=0.01 + algbw / 100)
                self.assertAlmostEqual(large.busbw[0], large.algbw[0] * factor, delta=0.02)

    def test_the_header_names_the_sizes_that_run_a_custom_schedule(self):
        custom = {"TUTTI_SCHEDULE_FILE": str(Path(__file__).resolve().parents[2] / "examples/halving_doubling_4.json")}
        flags = "-g 4 -n 1 -b 1K -f 4"
        for last, sizes in {"16K": "1 KiB to 16 KiB", "1K": "1 KiB"}.items():
            header, _ = self.sweep(f"all_reduce_perf {flags} -e {last}", **custom).split("out-of-place")
            self.assertIn(f"\n# A custom schedule runs at {sizes}\n", header)
        self.assertNotIn("custom schedule", self.sweep(f"all_gather_perf {flags} -e 1K", **custom))
        self.assertNotIn("custom schedule", self.sweep(f"all_reduce_perf {flags} -e 1K"))


class Flags(PerfTest):
    def sizes(self, flags):
        return [row.size for row in rows(self.sweep(f"all_reduce_perf -d int8 -n 1 {flags}"))]

    def test_sizes_step_by_bytes_or_by_a_factor(self):
        self.assertEqual(self.sizes("-b 1k -e 3.5K -i 1KiB"), [1024, 2048, 3072])
        self.assertEqual(self.sizes("--minbytes 0 --maxbytes=9 --stepfactor 3"), [0, 1, 3, 9])
        self.assertEqual(self.sizes("-b 1M -e 1M -N 2"), [1 << 20, 1 << 20])

    def test_every_type_and_operator_is_exact(self):
        # With 5 ranks 1/N is inexact, and the 8-bit floats cannot take a term from every rank.
        for ranks in (1, 2, 5, 8):
            with self.subTest(ranks=ranks):
                table = rows(self.sweep(f"all_reduce_perf -g {ranks} -d all -o all -b 4008 -e 4008 -n 1 -w 0"))
                self.assertEqual(len({(row.type, row.op) for row in table}), 12 * 6)

    def test_each_rank_takes_its_turn_as_root(self):
        self.assertEqual([row.root for row in rows(self.sweep("reduce_perf -g 3 -r -1 -b 1K -e 1K"))], [0, 1, 2])

    def test_no_check_is_shown_as_such(self):
        self.assertEqual(rows(self.sweep("all_reduce_perf -c 0 -b 1K -e 1K"))[0].wrong, ("N/A", "N/A"))

    def test_processes_threads_and_ranks_multiply(self):
        output = self.sweep("all_gather_perf --procs 2 -t 2 -g 2 -b 1K -e 1K -n 1")
        pids = re.findall(r"Rank +\d+ Group  0 Pid +(\d+)", output)
        self.assertEqual([pids.index(pid) for pid in pids], [0, 0, 0, 0, 4, 4, 4, 4])

    def test_ways_of_issuing_give_right_results(self):
        for flags in ("-m 3 -z 1 -a 0", "-m 3 -z 2 -a 2", "-m 3 -z 3 -a 3", "-m 5 -c 2", "-u 1 -R 1 -T 100", "-R 2"):
            with self.subTest(flags):
                self.sweep(f"reduce_scatter_perf -t 2 -g 2 -b 1K -e 64K -f 8 -n 2 {flags}")

    def test_the_other_flags_of_nccl_tests_are_taken(self):
        for flags, shown in (
            ("-n 0 -p 1 -y 1 -x 1 -D 0 -V 4", "iters: 0"),
            ("-C 1", "cputime"),
            ("-S 1", r"0  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\n"),
            ("-M 1", "MiB taken by init"),
        ):
            self.assertRegex(self.sweep(f"all_reduce_perf -g 2 -b 1K -e 1K {flags}"), shown)
        self.fails(5, "device-side API", "all_reduce_perf -D 1")

    def test_each_iteration_can_be_timed(self):
        (line,) = table_lines(self.sweep("all_reduce_perf -g 2 -b 1K -e 1K -n 9 -I 1 -K 2"))
        least, most, p99 = map(float, line.split()[9:12])
        self.assertTrue(0 < least <= p99 == most, line)
        self.fails(6, "above -K", "all_reduce_perf -n 2 -I 1 -K 2")

    def test_hypercube_and_alltoallv_are_checked(self):
        for command in ("hypercube_perf -g 4", "hypercube_perf --procs 2", "alltoallv_perf -g 3"):
            table = rows(self.sweep(f"{command} -b 1K -e 1M -f 32 -n 2"))
            self.assertEqual([row.wrong[0] for row in table], ["0"] * 3)
        self.fails(5, "power of two", "hypercube_perf -g 3")

    def test_graphs_give_right_results(self):
        self.need_gpu()
        for command in ("all_reduce_perf -g 2 -o mulsum", "alltoall_perf -t 2 -g 2 -m 2"):
            with self.subTest(command):
                self.assertIn("graph: 3", self.sweep(f"{command} -G 3 -b 8 -e 8M -f 16 -n 3"))

    def test_help_names_the_flags(self):
        self.assertIn("--warmup_iters", self.succeeds("gather_perf --help"))


class JsonFile(PerfTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name) / "out.json"

    def write(self, **variables):
        return self.sweep("sendrecv_perf -g 2 -b 1K -e 2K -f 2 -J", self.path, **variables)

    def test_has_the_format_of_the_sample(self):
        output = self.write()
        report, sample = json.loads(self.path.read_text()), json.loads(SAMPLE.read_text())
        self.assertEqual(report["version"], sample["version"])
        self.assertEqual(shape(report), shape(sample))
        for result, row in zip(report["results"], rows(output), strict=True):
            self.assertEqual(result["size"], row.size)
            self.assertAlmostEqual(result["out_of_place"]["time"], row.time[0], delta=0.5)

    def test_records_settings_and_no_secrets(self):
        self.write(NCCL_IB_PKEY="0", HF_TOKEN="hunter2", PLAIN="hunter2", NCCL_API_KEY="hunter2", CUDA_token="hunter2")
        self.assertNotIn("hunter2", self.path.read_text())
        self.assertIn("NCCL_IB_PKEY=0", json.loads(self.path.read_text())["env"])

    def test_keeps_an_existing_file(self):
        self.path.write_text("precious")
        self.write()
        self.assertEqual(self.path.read_text(), "precious")
        self.assertEqual(json.loads(self.path.with_suffix(".json.0").read_text())["errors"], [])

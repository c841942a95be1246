"""`tutti compare`, with a wrapper round Tutti standing in for NCCL."""

import csv
import json
import re
import statistics
import tempfile
from pathlib import Path

from harness import FAULTY, TUTTI, ToolTest, run, table_lines

COMPARE = "tutti compare -b 1K -e 64K -n 3 --repeats 3 --share-gpus"


class Compare(ToolTest):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def saved(self, flags, **variables):
        """Returns the standard output and the JSON file."""
        path = self.folder / "out.json"
        output = self.succeeds(f"{COMPARE} {flags}", "--lib", FAULTY, "--json", path, **variables)
        return output, json.loads(path.read_text())

    def test_table_has_both_libraries_and_ends_with_the_geometric_mean(self):
        output = self.succeeds(f"{COMPARE} -g 3 --lib", FAULTY)
        self.assertRegex(output, rf"# Tutti [\d.]+ at {re.escape(str(TUTTI.resolve()))}\n")
        self.assertIn(f"# NCCL 2.30.0 at {FAULTY}\n", output)
        table = [line.split() for line in table_lines(output)]
        self.assertEqual([int(row[0]) for row in table], [1024, 4096, 16384, 65536])

        ratios = []
        for _, ours, theirs, _, _, ratio, spread, algorithm, protocol, *wrong in table:
            ratios.append(float(theirs) / float(ours))
            self.assertAlmostEqual(float(ratio), ratios[-1], delta=0.01 + ratios[-1] / 100)
            least, greatest = map(float, spread.split("-"))
            self.assertTrue(least <= float(ratio) <= greatest, output)
            self.assertRegex(f"{algorithm} {protocol}", r"^[A-Z]\w+ (LL|LL128|Simple)$")
            self.assertEqual(wrong, ["0", "0"])
        mean = float(re.fullmatch(r"# Geometric mean : (\S+)", output.splitlines()[-1])[1])
        self.assertAlmostEqual(mean, statistics.geometric_mean(ratios), delta=0.01 + mean / 100)

    def test_works_across_processes_and_threads(self):
        output = self.succeeds(f"{COMPARE} all_reduce --procs 2 -t 2 -g 1 -e 2K -i 1K -d half -o max --lib", FAULTY)
        self.assertIn("# all_reduce, half, max\n", output)
        self.assertEqual(len(table_lines(output)), 2)

    def test_pretended_nodes_talk_over_sockets_in_both_libraries(self):
        settings = {"NCCL_DEBUG": "INFO", "NCCL_ALGO": "Ring", "FAULTY_NCCL": "once"}
        for library in ("tutti", "nccl"):
            output, saved = self.saved(f"-g 6 --pretend-nodes 3 --only {library}", **settings)
            links = re.findall(r"(\d)\[\w+\] -> (\d)\[\w+\] .*via (\w+)", output)
            self.assertEqual({(a, b) for a, b, way in links if way == "NET"}, {("1", "2"), ("3", "4"), ("5", "0")})
            self.assertEqual({(a, b) for a, b, way in links if way != "NET"}, {("0", "1"), ("2", "3"), ("4", "5")})
            self.assertIn("6 ranks of 3 pretended nodes", saved["placement"])
        _, saved = self.saved("-g 4 --pretend-nodes 2", FAULTY_NCCL="once")
        self.assertEqual([each["wrong"] for each in saved["samples"]], [0] * 8)
        self.fails(6, "5 ranks cannot be divided evenly among 2 nodes", f"{COMPARE} -g 5 --pretend-nodes 2")
        self.fails(6, "--pretend-nodes is for one process", f"{COMPARE} --procs 2 --pretend-nodes 2")

    def test_a_mixed_group_has_its_sizes_and_every_call_is_checked(self):
        output, saved = self.saved("-b 64K -m 9 --mixed --only tutti", NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="TUNING")
        sizes = [65536, 16384, 4096, 1024, 256, 64, 16, 65536, 16384]
        self.assertEqual([int(each) for each in re.findall(r"AllReduce: (\d+) Bytes", output)[:18]], sizes * 2)
        (sample,) = saved["samples"]
        self.assertAlmostEqual(sample["bus_gb_s"] * sample["time_us"] * 1e3, statistics.mean(sizes), delta=1)
        self.succeeds(f"{COMPARE} all_gather reduce_scatter alltoall -g 3 -m 9 --mixed --only tutti")
        # One element of each call is wrong, on each of two ranks.
        output = self.fails(7, "", f"{COMPARE} -b 64K -m 9 --mixed --lib", FAULTY, FAULTY_NCCL="short")
        self.assertIn("# Wrong elements : Tutti 0, NCCL 18 FAILED", output)
        self.fails(6, "--mixed needs groups", f"{COMPARE} --mixed")

    def test_a_sweep_of_absurd_length_and_a_split_are_refused(self):
        self.fails(255, "the sweep has 1073741824 sizes", "tutti compare --only tutti -b 1 -e 1G -i 1")
        self.fails(6, "NCCL_TESTS_SPLIT", f"{COMPARE} --only tutti --procs 2", NCCL_TESTS_SPLIT="MOD 2")

    def test_wrong_data_is_blamed_on_the_library_that_made_it(self):
        output = self.fails(7, "", f"{COMPARE} --lib", FAULTY, FAULTY_NCCL="short")
        self.assertIn("# Wrong elements : Tutti 0, NCCL 8 FAILED", output)

    def test_files_hold_what_the_table_shows_in_the_form_of_the_samples(self):
        output, saved = self.saved(f"all_reduce all_gather -d float,half --copies --csv {self.folder}/out.csv")
        sample = json.loads(Path(__file__).with_name("sample_compare.json").read_text())
        for part in (lambda d: d, lambda d: d["samples"][0], lambda d: d["libraries"][0]):
            self.assertEqual([key for key in part(saved) if key != "blocks"], list(part(sample)))
        self.assertEqual((saved["version"], saved["finished"]), (sample["version"], True))
        cases = [(c, t) for c in ("all_reduce", "all_gather") for t in ("float", "half") for _ in range(4 * 3)]
        self.assertEqual([(each["collective"], each["type"]) for each in saved["samples"]], cases)

        printed = [float(line.split()[column]) for line in table_lines(output) for column in (1, 2, -1)]
        table = (self.folder / "out.csv").read_text().splitlines()
        self.assertEqual(table[0], Path(__file__).with_name("sample_compare.csv").read_text().splitlines()[0])
        for each, time, row in zip(saved["samples"], printed, csv.DictReader(table), strict=True):
            self.assertEqual(each["time_us"], statistics.median(each["repeats_us"]))
            self.assertAlmostEqual(each["time_us"], time, delta=0.06)
            self.assertAlmostEqual(each["time_us"], float(row["time_us"]), delta=0.001)
            self.assertEqual((row["library"], int(row["bytes"])), (each["library"], each["bytes"]))
            self.assertEqual(each["wrong"], None if each["library"] == "Copies" else 0)

    def test_only_settings_are_recorded_and_never_a_token(self):
        _, saved = self.saved("-e 1K", NCCL_PROTO="Simple", TUTTI_TOKEN="hush", TUTTI_JOB_TOKEN="hush", OTHER="hush")
        self.assertIn("NCCL_PROTO=Simple", saved["env"])
        self.assertNotIn("hush", json.dumps(saved))

    def test_a_budget_shortens_the_loop_of_both_libraries_alike(self):
        _, saved = self.saved("-n 1000000000 --budget 2")
        loops = [each["operations"] for each in saved["samples"]]
        self.assertEqual(loops[0::2], loops[1::2])
        self.assertTrue(all(1 <= each < 1000000 for each in loops), loops)
        _, saved = self.saved("--budget 1e9")
        self.assertEqual({each["operations"] for each in saved["samples"]}, {3})

    def test_an_unaligned_pointer_and_count_are_set_against_the_aligned_size(self):
        output, saved = self.saved("--unaligned 64K -R 2")
        ours = [each for each in saved["samples"] if each["library"] == "Tutti"][-3:]
        found = [(each["unaligned"], each["bytes"], each["wrong"]) for each in ours]
        self.assertEqual(found, [("", 65536, 0), ("pointer", 65536, 0), ("count", 65532, 0)])
        for share, each in zip(re.findall(r"aligned speed : Tutti (\d+)%", output), ours[1:], strict=True):
            self.assertAlmostEqual(int(share), 100 * ours[0]["time_us"] / each["time_us"], delta=0.51)

    def test_init_time_is_given_only_of_a_library_that_runs_alone(self):
        for name in ("Tutti", "NCCL"):
            output, saved = self.saved(f"-e 1K --only {name.lower()}")
            (library,) = saved["libraries"]
            self.assertEqual([library["name"]], [each["library"] for each in saved["samples"]])
            self.assertEqual(library["name"], name)
            self.assertIn(f"# Init time      : {library['init_seconds'] * 1e3:.1f} ms", output)
        self.assertEqual([each["init_seconds"] for each in self.saved("-e 1K")[1]["libraries"]], [None, None])

    def test_a_failure_keeps_the_rows_so_far_or_else_the_old_file(self):
        path = self.folder / "out.json"
        path.write_text("old")
        self.fails(3, "ncclAllReduce", COMPARE, "--lib", FAULTY, "--json", path, FAULTY_NCCL="error")
        self.assertEqual(path.read_text(), "old")
        self.fails(3, "", f"{COMPARE} all_gather all_reduce --lib", FAULTY, "--json", path, FAULTY_NCCL="error")
        saved = json.loads(path.read_text())
        self.assertEqual((saved["finished"], len(saved["samples"])), (False, 8))

    def test_graphs_and_direct_calls_share_a_process_and_memory_is_measured(self):
        self.need_gpu()
        _, saved = self.saved("-G 3 --also-direct --copies --budget 1 --only tutti -b 64K")
        self.assertEqual([each["graph"] for each in saved["samples"]], [True, True, False, False])
        self.assertGreater(saved["libraries"][0]["gpu_bytes_per_rank"], 0)

    def test_refuses_tutti_as_its_own_peer(self):
        self.fails(5, "compared with itself", f"{COMPARE} --lib", TUTTI)
        self.fails(5, "compared with itself", COMPARE, LD_LIBRARY_PATH=str(TUTTI.parent))

    def test_says_what_to_install_when_there_is_no_nccl(self):
        self.fails(5, "Install NCCL 2.30", f"{COMPARE} --lib /dev/null/libnccl.so.2")

    def test_the_nccl_of_the_system_cannot_run_on_the_host(self):
        result = run(f"{COMPARE} -g 1", TUTTI_BACKEND="host", LD_LIBRARY_PATH="")
        self.assertEqual(result.returncode, 5, result.stderr)
        self.assertRegex(result.stderr, "found no NCCL|cannot run on the host back end")

    def test_bad_input_is_refused(self):
        self.fails(6, "reduce_scatter", "tutti compare all_shuffle")
        self.fails(6, "--repeats", "tutti compare --repeats 0")
        self.fails(6, "--budget", "tutti compare --budget 0")
        self.fails(6, "--only", "tutti compare --only mpi")
        self.fails(6, "not a size of the sweep", "tutti compare --unaligned 2K")
        self.fails(6, "is not a data type", "tutti compare -d float,flat")
        self.fails(6, "-r 2", "tutti compare all_reduce broadcast -r 2")
        self.fails(6, "No such file", "tutti compare --json", self.folder / "absent" / "out.json")
        self.fails(6, "not a regular file", "tutti compare --csv", self.folder)
        self.fails(6, "two formats", "tutti compare --csv", self.folder / "a", "--json", self.folder / "a")
        self.fails(255, "holds an element", f"{COMPARE} -b 1 -e 2 --lib", FAULTY)

    def test_a_shared_gpu_gets_its_settings_unless_the_user_has_set_them(self):
        self.need_gpu()
        output = self.succeeds(f"{COMPARE} -g 4 -G 2 --lib", FAULTY, NCCL_MAX_CTAS="4")
        if "share" not in output:
            self.skipTest("needs fewer than 4 GPUs")
        self.assertRegex(output, "NCCL_MULTI_RANK_GPU_ENABLE=1 .* NCCL_MAX_CTAS=4\n")
        self.fails(5, "refuses two ranks on one GPU", f"{COMPARE} -g 4 --lib", FAULTY, FAULTY_NCCL="old")

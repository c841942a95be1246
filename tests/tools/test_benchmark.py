"""tools/benchmark.py: its runs, on a stand-in for NCCL, and its tables, on invented results."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from harness import BUILD, FAULTY, environment

SCRIPT = Path(__file__).parents[2] / "tools" / "benchmark.py"
SAMPLE = json.loads(Path(__file__).with_name("sample_compare.json").read_text())
SIZES = [1 << 10, 1 << 20, 1 << 30]
UNTUNED = "The untuned choice: time over the best forced one's"


def sweep(times, **case):
    """`times` has the microseconds of each library at SIZES."""
    return [
        SAMPLE["samples"][0]
        | case
        | {"library": library, "bytes": size, "time_us": each[i], "bus_gb_s": size / each[i]}
        for i, size in enumerate(SIZES)
        for library, each in times.items()
    ]


class Benchmark(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def script(self, command, *words, **variables):
        words = [sys.executable, "-B", SCRIPT, command, self.folder, "--build", BUILD, *words]
        return subprocess.run(words, env=environment(**variables), capture_output=True, text=True, timeout=300)

    def measure(self, flags, **variables):
        small = "-- -G 0 -e 4K --repeats 1 --share-gpus".split()
        return self.script("run", "--lib", FAULTY, *flags.split(), *small, **variables)

    def invent(self, name, samples, **rest):
        (self.folder / f"{name}.json").write_text(json.dumps(SAMPLE | {"samples": samples} | rest))

    def cells(self, case):
        (line,) = (
            each for each in (self.folder / "tables.md").read_text().splitlines() if each.startswith(f"| {case} |")
        )
        return [cell.strip() for cell in line.split("|")[3:-1]]

    def test_cases_run_under_their_settings_and_one_that_fails_loses_no_other(self):
        result = self.measure(
            "--ranks 2 --cases main,windows,equal-Ring-LL128,equal-Tree-LL,footprint,tune", FAULTY_NCCL="picky"
        )
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertEqual(self.cells("Both held to Ring, LL128"), ["failed"])
        self.assertEqual(self.cells("AllGather"), ["not run"])
        for case in ("AllReduce, bfloat16, without graphs", "AllReduce, float, with symmetric windows", "Init time"):
            self.assertRegex(self.cells(case)[0], r"^\d.*(met|missed\*\*)$")
        self.assertRegex(self.cells(UNTUNED)[0], r"^[\d.]+ at \d KiB")
        forced = json.loads((self.folder / "equal-Tree-LL.2.json").read_text())["samples"][0]
        self.assertEqual((forced["algorithm"], forced["protocol"]), ("Tree", "LL"))

    def test_the_cases_of_real_jobs_run_only_on_their_numbers_of_ranks(self):
        result = self.measure("--ranks 2,4 --cases blocks-4,groups-32-mixed,held-Tree-LL,alone,nodes")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        ran = ["alone.1", "blocks-4.2", "groups-32-mixed.4", "held-Tree-LL.2", "nodes-2x1.2"]
        self.assertEqual(sorted(file.stem for file in self.folder.glob("*.json")), ran)
        for case, expected in {
            "One rank, without graphs": [True, False, False],
            "Send/Recv, 4 blocks": [False, True, False],
            "Both held to Tree, LL, 8 blocks": [False, True, False],
            "AllGather on 2 pretended nodes of 1, without graphs": [False, True, False],
            "Groups of 32 mixed AllGather calls, without graphs": [False, False, True],
        }.items():
            self.assertEqual(["least" in cell for cell in self.cells(case)], expected, case)
        settings = json.loads((self.folder / "blocks-4.2.json").read_text())["env"]
        self.assertLessEqual({"NCCL_MAX_CTAS=4", "NCCL_P2P_DIRECT_DISABLE=1", "NCCL_GRAPH_REGISTER=0"}, set(settings))

    def test_a_real_job_is_judged_by_the_worse_of_its_types(self):
        for ranks in (2, 8):
            samples = sweep({"Tutti": [1, 1, 1], "NCCL": [1.2, 4, 5]}, type="float")
            self.invent(f"blocks-8.{ranks}", samples + sweep({"Tutti": [1, 1, 1], "NCCL": [1.9] * 3}, type="bfloat16"))
        self.assertEqual(self.script("report").returncode, 0)
        self.assertEqual(
            self.cells("AllReduce, 8 blocks"), ["", "1.90 (least 1.20), met", "1.90 (least 1.20), **missed**"]
        )

    def test_pcie_is_judged_against_the_links_limit_and_a_send_by_its_blocks(self):
        (self.folder / "pcie-limit.1.log").write_text("$ pcie_limit\n40.00 GB/s each way\n")
        for ranks, rate in ((2, 19), (4, 8)):
            sample = SAMPLE["samples"][0] | {"library": "Tutti", "bytes": 64 << 20, "bus_gb_s": rate, "channels": 4}
            self.invent(f"pcie.{ranks}", [sample, sample | {"settings": "A"}])
        ours = sweep({"Tutti": [1, 1, 10]}, collective="sendrecv", blocks=4)
        self.invent("blocks-4.2", ours + sweep({"NCCL": [1, 1, 18]}, collective="sendrecv", blocks=2))
        self.assertEqual(self.script("report").returncode, 0)
        self.assertEqual(
            self.cells("Over PCIe, 64 MiB")[1:],
            ["95% of 40.0 GB/s, on 4 blocks, met", "80% of 40.0 GB/s, on 4 blocks, **missed**"],
        )
        per_block = self.cells("Send/Recv of 256 MiB, up to 4 blocks, for each block used")
        self.assertEqual(per_block[1], "0.90 (4 against 2), **missed**")

    def test_a_topology_file_is_modelled_and_said_to_be(self):
        file = Path(__file__).parents[1] / "topo" / "samples" / "nccl-dump.xml"
        result = self.measure(f"--cases alone --model {file}:2")
        self.assertRegex(
            result.stdout, r"modelled, not measured\n\n.*\n.*\n\| nccl-dump.xml \| 2 \| 8 \| \d+ \| \d+ \|"
        )
        self.assertIn("absent.xml", self.measure("--cases alone --model absent.xml").stderr)

    def test_a_hang_is_ended_and_an_earlier_result_does_not_pass_for_it(self):
        self.invent("staged.2", sweep({"Tutti": [1, 1, 1], "NCCL": [2, 2, 2]}))
        result = self.measure("--ranks 2 --cases staged --timeout 1", FAULTY_NCCL="hang")
        self.assertIn("stopped after 1 s", result.stdout)
        self.assertEqual(self.cells("AllReduce, float, without zero copy"), ["failed"])
        self.assertTrue((self.folder / "staged.2.json.previous").exists())

    def test_each_target_is_judged_by_its_own_rule(self):
        times = {"Tutti": [1, 10, 100], "NCCL": [8, 10, 100], "Copies": [1, 1, 82]}
        for ranks in (2, 4):
            self.invent(f"main.{ranks}", sweep(times | {"NCCL": [9, 10, 100]}, graph=True) + sweep(times, graph=False))
        self.invent("equal-Ring-LL.2", sweep(times | {"NCCL": [8, 10, 80]}))
        self.invent("equal-Ring-LL.4", sweep(times), finished=False)
        self.invent("staged.2", sweep(times, wrong=1))
        self.invent("deterministic.4", sweep({"Tutti": [1, 10, 800]}, graph=True))
        forced = sweep({"Tutti": [1, 30, 99]}, settings="A") + sweep({"Tutti": [2, 8, 200]}, settings="B")
        self.invent("tune.2", sweep({"Tutti": [1, 10, 100]}) + forced)
        for name, mebibytes in (("tutti", 30), ("nccl", 100)):
            library = {"init_seconds": mebibytes / 1e3, "gpu_bytes_per_rank": mebibytes << 20}
            self.invent(f"footprint-{name}.2", [], libraries=[library])
        self.assertEqual(self.script("report").returncode, 0)

        for case, expected in {
            "AllReduce, float, in CUDA graphs": ["2.08 (least 1.00), met", "2.08 (least 1.00), **missed**"],
            "Both held to Ring, LL": ["1.86 (least 0.80), **missed**", "ended after 1 GiB"],
            "AllReduce, float, without zero copy": ["**wrong results** from NCCL", "not run"],
            "AllReduce of 1 GiB": ["82.0%, met", "82.0%, **missed**"],
            "GPU memory a rank after AllReduce": ["30 against 100 MiB, **missed**", "not run"],
            UNTUNED: ["1.25 at 1 MiB, **missed**", "not run"],
            "Init time": ["30 against 100 ms, met", "not run"],
            "`TUTTI_DETERMINISTIC=1`, float: time over the default's": ["not run", "2.00 (most 8.00)"],
        }.items():
            self.assertEqual(self.cells(case), expected)
        self.assertIn("| 1 KiB | 1.00 | 9.00 | **9.00** |", (self.folder / "tables.md").read_text())
        lines = ElementTree.parse(self.folder / "all-reduce-bandwidth.svg").findall(".//{*}polyline")
        self.assertEqual([len(line.get("points").split()) for line in lines], [3] * 6)

    def test_bad_input_is_refused(self):
        self.assertIn("holds no results", self.script("report").stderr)
        self.assertIn("'fastest' is not a case", self.script("run", "--cases", "fastest").stderr)
        self.invent("main.2", [], version=2)
        self.assertIn("main.2.json is not version 1", self.script("report").stderr)

"""`tutti simulate`, the built-in machines, PXN's routes and `tutti report --expect`."""

import csv
import itertools
import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, ToolTest

ROOT = Path(__file__).resolve().parents[2]
CURVES = ROOT.parent / "shared" / "curves"
USAGE = 6
MACHINES = ["dgx-a100", "dgx-h100", "dgx-b200", "aws-p5", "perlmutter", "alps", "pcie-8x4090"]
# As a cloud's vendor writes it: two GPUs and two NICs, known only by their classes.
HINT = '<system version="1"><cpu numaid="0">{}</cpu></system>'.format(
    "".join(
        f'<pci busid="0000:{index}0:00.0" class="0x060400" link_speed="32 GT/s">'
        f'<pci busid="0000:{index}1:00.0" class="0x030200" link_speed="32 GT/s"/>'
        f'<pci busid="0000:{index}2:00.0" class="0x020700" link_speed="32 GT/s"/></pci>'
        for index in (1, 2)
    )
)


class SimulateTest(ToolTest):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def samples(self, flags, *arguments, **variables):
        self.succeeds(f"tutti simulate {flags}", *arguments, "--json", self.folder / "out.json", **variables)
        return json.loads((self.folder / "out.json").read_text())["samples"]

    def one(self, flags, size="1G", **variables):
        return self.samples(f"{flags} -b {size} -e {size}", **variables)[0]

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name


class Model(SimulateTest):
    def test_a_large_ring_runs_at_the_speed_of_its_slowest_wire(self):
        for flags, speed, bottleneck in (
            ("--machine perlmutter", 3 * 4 * 20 * 0.95, "NVLink"),
            ("--machine dgx-h100 --nodes 3 --nic-speed 100", 8 * 12.5, "NIC"),
            ("--machine dgx-h100 --nodes 4 --fabric fat-tree --leaf-nodes 2 --oversubscription 8", 100, "uplink"),
        ):
            # With two channels on each wire, one uses it while the other is between slices.
            channels = "24" if "perlmutter" in flags else ""
            sample = self.one(f"all_gather {flags}", NCCL_ALGO="Ring", NCCL_PROTO="Simple", NCCL_MIN_CTAS=channels)
            self.assertTrue(0.9 < sample["bus_gb_s"] / speed < 1.01, (flags, sample["bus_gb_s"]))
            self.assertEqual(sample["bottleneck"], bottleneck)

    def test_flows_that_share_a_nic_share_its_speed(self):
        sample = self.one("alltoall --machine pcie-8x4090 --nodes 2 --nic-speed 10")
        self.assertAlmostEqual(sample["time_us"], 8 * 2**30 / 2 / 1250, delta=0.03 * sample["time_us"])

    def test_folding_and_extrapolation_keep_within_2_percent_of_the_full_run(self):
        for flags in (
            "all_reduce --machine perlmutter --nodes 4 -b 4K -e 256M -f 256",
            "all_gather --machine perlmutter --nodes 3 -b 3K -e 192M -f 256 --fabric rails",
            "alltoall --machine alps --nodes 4 -b 1M -e 1M --fabric fat-tree --leaf-nodes 2 --oversubscription 2",
            "all_reduce --machine dgx-a100 --nodes 3 -b 8K -e 32M -f 64 --fabric fat-tree --leaf-nodes 1 --oversubscription 2",
            "all_reduce --machine perlmutter --nodes 5 -b 1G -e 1G --as nccl",
        ):
            for quick, full in zip(self.samples(flags), self.samples(f"{flags} --exact"), strict=True):
                self.assertAlmostEqual(quick["time_us"] / full["time_us"], 1, delta=0.02, msg=(flags, quick))

    def test_a_slow_link_and_a_late_rank_hold_everyone_up(self):
        flags = "all_reduce --machine perlmutter --nodes 2"
        usual = self.one(flags, "256M", NCCL_ALGO="Ring")["time_us"]
        slow = self.one(f"{flags} --slow-link nic:5=0.25", "256M", NCCL_ALGO="Ring")
        self.assertAlmostEqual(slow["time_us"] / usual, 4, delta=0.4)
        late = self.one(f"{flags} --delay-rank 3=1000", "1K")["time_us"]
        self.assertTrue(1000 < late <= 1000 + self.one(flags, "1K")["time_us"])

    def test_a_small_all_gather_on_1024_gpus_is_modelled_at_a_tenth_of_a_rings_time(self):
        times = {
            each["settings"]: each["time_us"]
            for each in self.samples("all_gather --machine dgx-h100 --nodes 128 -b 8K -e 8K")
        }
        self.assertLess(10 * times[""], times["NCCL_ALGO=Ring"])

    def test_each_nic_carries_both_halves_of_the_double_tree_with_two_channels(self):
        sample = self.one(
            "all_reduce --machine dgx-h100 --nodes 8 --nic-speed 100", NCCL_ALGO="Tree", NCCL_MAX_CTAS="16"
        )
        self.assertGreater(sample["bus_gb_s"], 0.8 * 8 * 12.5)

    def test_every_machine_and_collective_can_be_played(self):
        collectives = itertools.cycle(["reduce_scatter", "broadcast", "reduce", "sendrecv", "gather", "scatter"])
        for machine, collective, library in zip(MACHINES * 2, collectives, ["tutti"] * 7 + ["nccl"] * 7, strict=False):
            self.assertGreater(
                self.one(f"{collective} --machine {machine} --nodes 2 --as {library}", "1M")["time_us"], 5
            )

    def test_several_lanes_that_hand_nothing_over_have_a_finite_cost(self):
        def lanes(rank):
            peers = [peer for peer in range(4) if peer != rank]
            sending = [{"chunk": rank, "from": ["input"], "to": ["output", *peers]}]
            return [sending, *([{"chunk": peer, "from": [peer], "to": ["output"]}] for peer in peers)]

        ranks = [{"rank": rank, "lanes": lanes(rank)} for rank in range(4)]
        head = {"format": "tutti-schedule", "version": 2, "name": "Lanes", "collective": "AllGather", "chunks": 4}
        file = self.write("lanes.json", json.dumps(head | {"ranks": ranks}))
        command = "tutti explain all_gather --machine alps --nodes 2 --ranks 4 --size 1M --json"
        chosen = json.loads(self.succeeds(command, TUTTI_SCHEDULE_FILE=str(file)))["chosen"]
        self.assertEqual(chosen["algorithm"], "Custom")
        self.assertTrue(0 < chosen["time_us"] < 1000, chosen)

    def test_a_schedule_file_takes_as_long_as_the_built_in_algorithm(self):
        text = self.succeeds("tutti show all_reduce --algo recursivedoubling --machine alps --nodes 2 --json")
        flags = "all_reduce --machine alps --nodes 2"
        custom = self.one(flags, "1M", TUTTI_SCHEDULE_FILE=str(self.write("mine.json", text)))
        self.assertRegex(custom["algorithm"], "^Custom")
        self.assertEqual(custom["time_us"], self.one(flags, "1M", NCCL_ALGO="RecursiveDoubling")["time_us"])

    @unittest.skipUnless(CURVES.is_dir(), f"needs the third-party files in {CURVES}")
    def test_the_documented_errors_on_published_curves_are_current(self):
        command = [sys.executable, ROOT / "tools/published_curves.py", CURVES, "--tutti", BUILD / "bin/tutti"]
        table = subprocess.check_output(command, text=True)
        self.assertIn(table, (ROOT / "docs/simulation.md").read_text())
        errors = [float(each) for each in re.findall(r"(?:fitted|held out) \| ([\d.]+)% ", table)]
        self.assertTrue(len(errors) == 12 and sum(errors) / 12 <= 10 and max(errors) <= 20, table)


class Files(SimulateTest):
    def test_each_says_that_it_is_modelled_and_can_be_reported_on(self):
        paths = {kind: self.folder / f"curves.{kind}" for kind in ("csv", "json", "html")}
        flags = [word for kind, path in paths.items() for word in (f"--{kind}", path)]
        output = self.succeeds("tutti simulate --machine dgx-h100 --as nccl -b 1K -e 1G -f 1024", *flags)
        self.assertRegex(output, r"1073741824 .* NVLS ")
        self.assertEqual(
            {row["library"] for row in csv.DictReader(paths["csv"].read_text().splitlines())}, {"NCCL (modelled)"}
        )
        self.assertTrue(json.loads(paths["json"].read_text())["modelled"])
        for text in (
            paths["html"].read_text(),
            *(self.succeeds("tutti report", paths[kind]) for kind in ("csv", "json")),
        ):
            self.assertIn("were not measured", text)

    def test_vary_gives_a_curve_for_each_value(self):
        samples = self.samples("--machine alps -b 1G -e 1G --vary NCCL_PROTO=LL,Simple")
        self.assertEqual([each["protocol"] for each in samples], ["LL", "Simple"])

    def test_a_trace_has_an_arrow_for_each_message(self):
        trace = self.folder / "trace.json"
        self.succeeds("tutti simulate --machine perlmutter -b 1K -e 1K --trace", trace, NCCL_ALGO="Ring")
        events = json.loads(trace.read_text())
        starts, ends = ({each["id"]: each for each in events if each["ph"] == phase} for phase in "sf")
        self.assertEqual((len(starts), starts.keys()), (4 * 6, ends.keys()))
        self.assertTrue(
            all(ends[id]["ts"] > start["ts"] and ends[id]["pid"] != start["pid"] for id, start in starts.items())
        )


class Input(SimulateTest):
    def test_is_refused_with_the_cause(self):
        for flags, cause in {
            "": "dgx-a100, dgx-h100",
            "--machine dgx-z1": ", ".join(MACHINES),
            "--machine alps --nodes 2000000000": "the most that can be simulated is 16384",
            "--machine alps --ranks 1": "One rank",
            "--machine alps --slow-link nic:4=0.5": "no rank 4",
            "--machine alps --slow-link nic:1=0": "--slow-link takes",
            "--machine pcie-8x4090 --slow-link nvlink:1=0.5": "no NVLink",
            "--machine alps --delay-rank 1": "--delay-rank takes",
            "--machine alps --nic-speed nan": "not a number from",
        }.items():
            self.fails(USAGE, cause, f"tutti simulate {flags}")

    def test_a_vendors_file_has_no_times_until_it_is_completed(self):
        hint = self.write("hint.xml", HINT)
        self.fails(USAGE, "does not give its NVLinks and NIC speeds", "tutti simulate --nodes 2 --file", hint)
        self.fails(USAGE, "does not give its NIC speeds", "tutti simulate --nodes 2 --nvlinks 0 --file", hint)
        self.assertIsNone(json.loads(self.succeeds("tutti explain --json --file", hint))["chosen"]["time_us"])
        for flags, least, most in (
            ("--machine dgx-h100", 250, 380),
            ("--nvlinks 2", 41.2 / 2, 41.2),
            ("--nvlinks 0", 1, 48),
        ):
            self.assertTrue(least < self.samples(f"-b 1G -e 1G {flags} --file", hint)[0]["bus_gb_s"] < most, flags)

    def test_topo_and_show_know_the_machines(self):
        report = json.loads(self.succeeds("tutti topo --machine aws-p5 --nodes 2 --json"))
        self.assertEqual((len(report["gpus"]), len(report["nics"])), (8, 32))
        self.assertIn("on 8 ranks", self.succeeds("tutti show all_gather --algo hierarchical --machine alps --nodes 2"))


class Pxn(SimulateTest):
    def crossings(self, **variables):
        """The paths to the NIC, of the links between ranks that have different rails, and whether those cross rails."""
        command = "tutti explain alltoall --machine dgx-h100 --nodes 2 --json"
        links = json.loads(self.succeeds(command, **variables))["links"]
        apart = [each for each in links if each["to_nic"] and each["from"] % 8 != each["to"] % 8]
        return {each["path"] for each in apart}, any(each["from_nic"] != each["to_nic"] for each in apart)

    def test_follows_the_variables(self):
        self.assertEqual(self.crossings(), ({"PXN"}, False))
        for variables in ({"NCCL_PXN_DISABLE": "1"}, {"NCCL_P2P_PXN_LEVEL": "0"}, {"NCCL_P2P_PXN_LEVEL": "1"}):
            self.assertEqual(self.crossings(**variables), ({"PIX"}, True))
        self.assertEqual(self.crossings(NCCL_P2P_PXN_LEVEL="1", NCCL_CROSS_NIC="0"), ({"PXN"}, False))
        self.assertEqual(self.crossings(NCCL_PXN_DISABLE="1", NCCL_CROSS_NIC="0"), ({"PHB", "SYS"}, False))

    def test_keeps_traffic_off_the_spine(self):
        flags = "alltoall --machine dgx-h100 --nodes 2 --fabric rails --oversubscription 8"
        self.assertNotIn("uplink", self.one(flags, "256M")["load"])
        self.assertEqual(self.one(flags, "256M", NCCL_PXN_DISABLE="1")["bottleneck"], "uplink")


class Expect(SimulateTest):
    def verdict(self, flags="", **variables):
        """Of a log in nccl-tests' format whose times are those of a cluster with a fault."""
        samples = self.samples(f"--machine dgx-a100 --nodes 4 --as nccl -b 64M -e 1G -f 4 {flags}", **variables)
        lines = ["# Collective test starting: all_reduce_perf", "# Using devices"]
        lines += [
            f"#  Rank {rank} Group 0 Pid 1 on node{rank // 8} device {rank % 8} [0x07] A100" for rank in range(32)
        ]
        lines += ["# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
        for each in (each for each in samples if not each["settings"]):
            figures = f"{each['time_us'] * 1.05:.1f} {each['bytes'] / each['time_us'] / 1050:.2f} {each['bus_gb_s'] / 1.05:.2f} 0"
            lines.append(f"{each['bytes']} {each['bytes'] // 4} float sum -1 {figures} {figures}")
        log = self.write("nccl.log", "\n".join([*lines, "# Out of bounds values : 0 OK", ""]))
        return self.succeeds("tutti report --expect dgx-a100 --html", self.folder / "report.html", log)

    def test_a_sound_cluster_reaches_it(self):
        self.assertIn("32 ranks on 4 nodes: every size reaches", self.verdict())
        self.assertIn("NCCL (modelled)", (self.folder / "report.html").read_text())

    def test_a_shortfall_has_its_sizes_and_its_likely_cause(self):
        self.assertRegex(self.verdict(NCCL_NET="Socket"), r"falls short at 64M, 256M, 1G.*\n# Likely cause: TCP")
        self.assertRegex(self.verdict("--nic-speed 100"), "Likely cause: .*half the NICs")
        self.assertRegex(self.verdict(NCCL_NET_GDR_LEVEL="LOC"), "Likely cause: .*no GPUDirect")

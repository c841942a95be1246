"""Published topology files, which are kept beside the repository. Expected values are from their SOURCES.md."""

import unittest
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from topo_harness import TopoTest, between_gpus, column

FILES = Path(__file__).resolve().parents[4] / "shared" / "topologies"


@unittest.skipUnless(FILES.is_dir(), f"needs the third-party files in {FILES}")
class RealFiles(TopoTest):
    def load(self, name, *flags):
        return self.report(FILES / f"{name}.xml", *flags)

    def test_counts_of_numa_nodes_gpus_and_nics(self):
        for name, counts in {
            "azure-ndv4-topo": (4, 8, 8),
            "azure-ndv5-topo": (2, 8, 8),
            "azure-ncv4-topo": (4, 4, 1),
            "aws-p4d-24xl-topo": (2, 8, 4),
            "aws-g5-48xl-topo": (2, 0, 0),
            "aws-p5-48xl-topo": (2, 0, 0),
            "oci-h100-topo": (2, 8, 16),
            "oci-a100-b4-topo": (4, 8, 8),
            "perlmutter-a100x4-topo": (4, 4, 4),
            "rtx3090x8-topo": (2, 8, 1),
            "hwloc-nvidia-dgx2": (2, 16, 0),
            "hwloc-24em64t-2n6c2t-pci": (2, 3, 3),
        }.items():
            with self.subTest(name):
                report = self.load(name)
                self.assertEqual(tuple(len(report[key]) for key in ("numa_nodes", "gpus", "nics")), counts)

    def test_each_gpus_paths_to_the_nics(self):
        for name, paths in {
            "azure-ndv4-topo": {"PIX": 2, "SYS": 6},
            "azure-ndv5-topo": {"PIX": 1, "PHB": 3, "SYS": 4},
            "aws-p4d-24xl-topo": {"PIX": 1, "PHB": 1, "SYS": 2},
            "oci-h100-topo": {"PIX": 2, "PHB": 6, "SYS": 8},
            "oci-a100-b4-topo": {"PIX": 2, "SYS": 6},
            "perlmutter-a100x4-topo": {"PHB": 1, "SYS": 3},
        }.items():
            with self.subTest(name):
                for row in self.load(name)["nic_paths"]:
                    self.assertEqual(Counter(row), paths)

    def test_paths_between_gpus(self):
        for name, path, bandwidth in (
            ("azure-ncv4-topo", "SYS", 12),
            ("oci-h100-topo", "NVL", 18 * 20.6),
            ("perlmutter-a100x4-topo", "NVL", 80),
            ("hwloc-nvidia-dgx2", "NVL", 6 * 20),
        ):
            with self.subTest(name):
                report = self.load(name)
                self.assertEqual(between_gpus(report["gpu_paths"]), {path})
                self.assertEqual(between_gpus(report["gpu_bandwidths"]), {bandwidth})

    def test_places(self):
        numa = {gpu["bus_id"]: gpu["numa"] for gpu in self.load("azure-ndv4-topo")["gpus"]}
        self.assertEqual((numa["0003:00:00.0"], numa["0001:00:00.0"]), (0, 1))
        self.assertEqual(column(self.load("oci-a100-b4-topo")["numa_nodes"], "id"), [3, 1, 7, 5])
        self.assertEqual(column(self.load("perlmutter-a100x4-topo")["gpus"], "numa"), [3, 2, 1, 0])
        self.assertEqual(column(self.load("hwloc-24em64t-2n6c2t-pci")["gpus"], "numa"), [0, 1, 1])
        rtx = self.load("rtx3090x8-topo")
        self.assertEqual(rtx["gpu_paths"][0], ["LOC"] + ["PIX"] * 3 + ["SYS"] * 4)
        self.assertEqual(rtx["nic_paths"], [["SYS"]] * 4 + [["PIX"]] * 4)

    def test_rings_carry_at_least_what_nccls_do_and_its_graphs_load(self):
        for name, nodes in (("azure-ncv4", "1"), ("rtx3090x8", "2")):
            with self.subTest(name):
                graph = FILES / f"{name}-graph.xml"
                ring = ElementTree.parse(graph).getroot()[0]
                theirs = len(ring) * float(ring.attrib["speedintra"])
                self.assertGreaterEqual(self.load(f"{name}-topo", "--nodes", nodes)["ring_bandwidth"], theirs)
                loaded = self.load(f"{name}-topo", "--nodes", nodes, "--graph-file", graph)
                self.assertEqual(loaded["rings"], [[int(gpu.attrib["dev"]) for gpu in c.iter("gpu")] for c in ring])

    def test_published_bandwidths(self):
        self.assertAlmostEqual(self.load("perlmutter-a100x4-topo")["ring_bandwidth"], 240)
        self.assertAlmostEqual(self.load("oci-h100-topo")["ring_bandwidth"], 370, delta=37)

    def test_rings_between_nodes_use_every_nic(self):
        for name in ("azure-ndv4", "azure-ndv5", "aws-p4d-24xl", "oci-h100", "oci-a100-b4", "perlmutter-a100x4"):
            with self.subTest(name):
                report = self.load(f"{name}-topo", "--nodes", "2")
                self.assertEqual(set(column(report["ring_nics"], 0)), set(range(len(report["nics"]))))
        self.assertAlmostEqual(self.load("oci-h100-topo", "--nodes", "2")["ring_bandwidth"], 16 * 180 / 8)

"""Discovery of this machine, and of an invented one: hwloc reads a sample, and a fake library is the GPU driver."""

import shutil
import subprocess

from harness import BUILD
from topo_harness import SAMPLES, USAGE, TopoTest, between_gpus, column

NVML = "libnvidia-ml.so.1"
CUDA = "libcuda.so.1"


class ThisMachine(TopoTest):
    def test_it_has_a_numa_node_and_its_dump_reads_back(self):
        dump = self.folder / "topo.xml"
        report = self.report(None, "--write-topo", dump)
        self.assertTrue(report["numa_nodes"][0]["cpus"])
        again = self.report(dump)
        for key in ("numa_nodes", "gpus", "gpu_paths", "rings"):
            self.assertEqual(again[key], report[key])

    def test_the_gpus_are_those_of_nvidia_smi(self):
        self.need_gpu()
        if not shutil.which("nvidia-smi"):
            self.skipTest("needs nvidia-smi")
        query = ["nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, check=True).stdout.lower().split()
        found = column(self.report(None)["gpus"], "bus_id")
        self.assertTrue(found)
        self.assertLessEqual({bus_id.rjust(16, "0") for bus_id in found}, set(listed))


class InventedMachine(TopoTest):
    def variables(self, working):
        """A library that is not `working` has none of the driver's functions, and hides any real one."""
        for name in (NVML, CUDA):
            library = "libfake_gpu_driver.so" if name in working else "libfaulty_nccl.so"
            (self.folder / name).unlink(missing_ok=True)
            (self.folder / name).symlink_to(BUILD / "lib" / library)
        machine = str(SAMPLES / "hwloc-v2.xml")
        return {"HWLOC_XMLFILE": machine, "LD_LIBRARY_PATH": str(self.folder), "CUDA_VISIBLE_DEVICES": "0,1,2"}

    def discover(self, working=(NVML, CUDA), **variables):
        return self.report(None, **self.variables(working) | variables)

    def test_the_driver_gives_gpus_and_links_and_hwloc_their_places(self):
        report = self.discover()
        self.assertEqual([(gpu["numa"], gpu["sm"]) for gpu in report["gpus"]], [(0, 90), (1, 90), (0, 90)])
        self.assertEqual(report["gpus"][2]["pcie_bandwidth"], 48)
        self.assertEqual(between_gpus(report["gpu_paths"]), {"NVL"})
        self.assertAlmostEqual(report["ring_bandwidth"], 4 * 20.6)

    def test_only_visible_gpus_are_shown_and_they_keep_their_numbers(self):
        self.assertEqual(column(self.discover(CUDA_VISIBLE_DEVICES="2,1")["gpus"], "dev"), [1, 2])
        self.assertEqual(self.discover(CUDA_VISIBLE_DEVICES="")["gpus"], [])

    def test_either_library_alone_will_do_and_without_both_the_pci_tree(self):
        for working, sms in (([NVML], [90] * 3), ([CUDA], [90] * 3), ([], [70] * 2)):
            self.assertEqual(column(self.discover(working)["gpus"], "sm"), sms)

    def test_a_file_of_bus_ids_is_completed(self):
        report = self.discover([CUDA], NCCL_TOPO_FILE=str(SAMPLES / "nccl-bus-ids.xml"))
        self.assertEqual(column(report["gpus"], "numa"), [1, 1, 0])
        self.assertEqual(report["gpu_paths"][0], ["LOC", "PIX", "SYS"])
        self.assertEqual(report["numa_nodes"][0], {"id": 1, "cpus": [1]})

    def test_a_topology_file_may_be_absent_but_not_malformed(self):
        self.assertEqual(self.discover(NCCL_TOPO_FILE=str(self.folder / "absent.xml")), self.discover())
        self.fails(USAGE, "file.xml:2:", "tutti topo", NCCL_TOPO_FILE=str(self.write("<system>\n<cpu")))

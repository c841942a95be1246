"""Runs `tutti doctor` on invented machines: a tree in place of sysfs, and fakes of the GPU driver and libibverbs."""

import json
import os
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

from harness import BUILD, TUTTI, ToolTest

CHECK_FAILED = 7
VERBS = BUILD / "lib" / "verbs-double"
PORTS = ("double1", "double11")  # Those of the double.


class Tree:
    """A sysfs with nothing in it."""

    def __init__(self, root):
        self.root = root
        (root / "bus/pci/devices").mkdir(parents=True)

    def write(self, folder, **attributes):
        folder = self.root / folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in attributes.items():
            (folder / name).write_text(f"{value}\n")
        return folder

    def add_function(self, parent, bus_id, kind="0x060400", vendor="0x1000"):
        speed = "32.0 GT/s PCIe"
        link = {"current_link_speed": speed, "max_link_speed": speed, "current_link_width": 16, "max_link_width": 16}
        folder = self.write(Path(parent) / bus_id, vendor=vendor, **{"class": kind}, **link)
        (self.root / "bus/pci/devices" / bus_id).symlink_to(folder)
        self.set_acs(bus_id, 0)
        return folder

    def set_acs(self, bus_id, control):
        """The extended capabilities: error reporting at 0x100, then ACS at 0x148."""
        config = bytearray(4096)
        struct.pack_into("<I", config, 0x100, 0x148 << 20 | 1 << 16 | 0x01)
        struct.pack_into("<IHH", config, 0x148, 1 << 16 | 0x0D, 0x5F, control)
        (self.root / "bus/pci/devices" / bus_id / "config").write_bytes(config)

    def add_port(self, name, card=None):
        port = self.write(f"class/infiniband/{name}/ports/1", state="4: ACTIVE", rate="400 Gb/sec (4X NDR)")
        self.write(port / "counters", symbol_error=0, link_downed=0)
        self.write(port / "hw_counters", np_cnp_sent=0, packet_seq_err=0)
        if card:
            (port.parent.parent / "device").symlink_to(card)
        return port

    def add_server(self):
        """The GPUs of the fake driver and the cards of the double, each on its own port of one switch."""
        switch = self.add_function(self.add_function("devices/pci0000:00", "0000:00:01.0"), "0000:01:00.0")
        ports = [self.add_function(switch, f"0000:02:0{slot}.0") for slot in range(5)]
        for port, bus in zip(ports, ("12", "81", "c1"), strict=False):
            self.add_function(port, f"0000:{bus}:00.0", "0x030200", "0x10de")
        for port, bus, name in zip(ports[3:], ("d1", "d2"), PORTS, strict=True):
            self.add_port(name, self.add_function(port, f"0000:{bus}:00.0", "0x020700", "0x15b3"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class DoctorTest(ToolTest):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.tree = Tree(self.folder / "sys")
        # A library with none of the right functions hides the real one.
        for name in ("libnvidia-ml.so.1", "libcuda.so.1", "libibverbs.so.1"):
            self.install(name, BUILD / "lib" / "libfaulty_nccl.so")

    def install(self, name, library):
        (self.folder / name).unlink(missing_ok=True)
        (self.folder / name).symlink_to(library)

    def install_verbs(self):
        self.install("libibverbs.so.1", VERBS / "libibverbs.so.1")

    def start(self, flags, variables, prefix=()):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "CUDA_"))}
        usual = {
            "TUTTI_BACKEND": "host",
            "NCCL_SOCKET_IFNAME": "lo",
            "FAULTY_NCCL_REAL": str(TUTTI),
            "LD_LIBRARY_PATH": f"{self.folder}:{os.environ.get('LD_LIBRARY_PATH', BUILD / 'bin')}",
            "PATH": f"{self.folder}:{os.environ['PATH']}",
        }
        words = [*prefix, BUILD / "bin" / "tutti", "doctor", "--sysfs", self.tree.root, *flags]
        process = subprocess.Popen(
            words, env=inherited | usual | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def finish(self, processes):
        """Returns the report, which only the first prints. Each process's exit code must follow from it."""
        outputs = [process.communicate(timeout=500) for process in processes]
        self.assertTrue(outputs[0][0], outputs)
        self.assertEqual([output[0] for output in outputs[1:]], [""] * (len(outputs) - 1))
        report = json.loads(outputs[0][0])
        grades = {finding["grade"] for finding in report["findings"]}
        self.assertEqual(report["result"], next(grade for grade in ("fail", "warn", "pass") if grade in grades))
        self.assertEqual(
            {process.returncode for process in processes}, {CHECK_FAILED if "fail" in grades else 0}, outputs
        )
        for finding in report["findings"]:
            self.assertTrue(finding["remedy"] or finding["grade"] in ("pass", "skip"), finding)
        return report

    def doctor(self, *flags, **variables):
        return self.finish([self.start(["--json", *flags], variables)])

    def doctors(self, flags, each, prefixes=None, host="127.0.0.1"):
        """Starts a process for each dictionary of variables in `each`."""
        common = ["--json", "--size", "256K", "--nranks", str(len(each)), "--root-address", f"{host}:{free_port()}"]
        prefixes = prefixes or [()] * len(each)
        return self.finish(
            [self.start([*common, "--rank", str(i), *flags], own, prefixes[i]) for i, own in enumerate(each)]
        )

    def assert_finds(self, report, grade, check, pattern, nodes=None):
        """Expects exactly one such finding. The pattern is sought in its text and its remedy."""
        found = [each for each in report["findings"] if (each["grade"], each["check"]) == (grade, check)]
        self.assertEqual(len(found), 1, json.dumps(report, indent=1))
        self.assertRegex(f"{found[0]['text']} {found[0]['remedy']}", pattern)
        if nodes is not None:
            self.assertEqual(found[0]["nodes"], nodes)


def problems(report, step=None):
    """The checks that warn or fail."""
    bad = [each for each in report["findings"] if each["grade"] in ("warn", "fail")]
    return {each["check"] for each in bad if step in (None, each["step"])}

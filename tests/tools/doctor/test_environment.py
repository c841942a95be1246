"""Step 1: each fault that is planted in a healthy server must be found, and nothing else."""

import resource

from doctor_harness import CHECK_FAILED, DoctorTest, problems
from harness import BUILD

# These follow from how the tests run: over loopback, on the host back end, and under whatever limits there are.
AMBIENT = {"interface", "tutti", "limits"}
DEVICES = "bus/pci/devices/0000:"


class Server(DoctorTest):
    def setUp(self):
        super().setUp()
        self.tree.add_server()
        self.install_verbs()
        for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
            self.install(name, BUILD / "lib" / "libfake_gpu_driver.so")
        self.install_fabric_manager("570.86.15")

    def install_fabric_manager(self, version):
        program = self.folder / "nv-fabricmanager"
        program.write_text(f'#!/bin/sh\necho "Fabric Manager version is : {version}"\n')
        program.chmod(0o755)

    def examine(self, *flags, gpu="", **variables):
        return self.doctor("--steps", "1", *flags, **{"FAKE_GPU": f"wired,{gpu}"} | variables)

    def expect(self, grade, check, pattern, *flags, **variables):
        report = self.examine(*flags, **variables)
        self.assert_finds(report, grade, check, pattern)
        self.assertEqual(problems(report) - AMBIENT, {check} - AMBIENT)
        return report

    def test_a_healthy_server_passes_every_check(self):
        self.tree.write(DEVICES + "12:00.0", current_link_speed="2.5 GT/s PCIe")  # An idle GPU.
        self.tree.set_acs("0000:00:01.0", 0x1D)  # A root port.
        report = self.examine()
        self.assertEqual(problems(report) - AMBIENT, set())
        for check, pattern in {
            "driver": r"570\.86\.15, for CUDA 12\.8",
            "gpus": "3 x H100",
            "peer-access": "Every GPU",
            "nvlink": "4 NVLinks",
            "fabric-manager": r"570\.86\.15",
            "pcie": "6 links",
            "acs": "5 switch ports",
            "rdma-ports": "double1:1, double11:1 at 400 Gb/s",
            "rdma-mtu": "4096",
            "rdma-gid": "RoCE v2 over IPv4",
            "gpudirect": "DMA-BUF",
            "counters": "No error",
        }.items():
            self.assert_finds(report, "pass", check, pattern)
        self.assert_finds(report, "warn", "tutti", "GPUs are not tested")

    def test_faults_that_the_driver_reports(self):
        for fault, grade, check, pattern in (
            ("stale", "fail", "driver", "differ in version"),
            ("lost", "fail", "gpus", "GPU 1 has fallen off the bus"),
            ("ecc", "fail", "gpus", "GPU 1 has had 2 uncorrected"),
            ("hot", "warn", "gpus", "GPU 1 is slowed"),
            ("mig", "warn", "gpus", "GPU 1 is in MIG mode"),
            ("apart", "warn", "peer-access", ": 0-2[.]"),
            ("cut", "fail", "nvlink", "GPU 1 has 3 active NVLinks where others have 4. Inactive: 3[.]"),
            ("unmanaged", "fail", "fabric-manager", "GPU 0, 1, 2 did not join.*systemctl"),
            ("closed", "warn", "gpudirect", "modprobe nvidia-peermem"),
        ):
            with self.subTest(fault):
                self.expect(grade, check, pattern, gpu=fault)
        self.expect("warn", "nvlink", "4 active NVLinks and 2 inactive", FAKE_GPU="")
        self.expect("warn", "gpus", "CUDA sees none", CUDA_VISIBLE_DEVICES="")
        self.tree.write("module/nvidia_peermem")
        self.assert_finds(self.examine(gpu="closed"), "pass", "gpudirect", "nvidia-peermem")

    def test_fabric_manager_of_another_version(self):
        self.install_fabric_manager("565.57.01")
        self.expect("warn", "fabric-manager", r"is 565\.57\.01 and the driver 570\.86\.15")
        self.expect("fail", "fabric-manager", r"did not join.*565\.57\.01", gpu="unmanaged")

    def test_gpus_without_a_driver(self):
        for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
            self.install(name, BUILD / "lib" / "libfaulty_nccl.so")
        self.expect("fail", "driver", "3 NVIDIA GPUs, but no driver")

    def test_a_driver_that_hangs_or_crashes_fails_only_its_own_check(self):
        report = self.expect("fail", "gpus", "did not finish within 4 s", "-T", "4", gpu="hang")
        self.assert_finds(report, "pass", "rdma-gid", "RoCE")
        self.expect("fail", "gpus", "signal 9", gpu="crash")

    def test_degraded_pcie_links(self):
        for device, attribute, value, pattern in (
            ("81:00.0", "current_link_width", "8", "GPU 0000:81:00.0 runs at 32 GT/s x8.* 32 GT/s x16"),
            ("d2:00.0", "current_link_speed", "8.0 GT/s PCIe", "RDMA card 0000:d2:00.0 runs at 8 GT/s x16"),
            ("01:00.0", "current_link_width", "4", "switch 0000:01:00.0 runs at 32 GT/s x4"),
        ):
            healthy = (self.tree.root / (DEVICES + device) / attribute).read_text()
            self.tree.write(DEVICES + device, **{attribute: value})
            self.expect("warn", "pcie", pattern)
            self.tree.write(DEVICES + device, **{attribute: healthy})

    def test_acs_which_only_root_can_read_and_the_iommu(self):
        self.tree.set_acs("0000:02:01.0", 0x1D)
        self.tree.set_acs("0000:02:02.0", 0x01)  # Source validation alone redirects nothing.
        self.expect("warn", "acs", r"at 0000:02:01\.0\. .*setpci")
        (self.tree.root / (DEVICES + "02:00.0") / "config").write_bytes(bytes(64))
        self.tree.write(DEVICES + "12:00.0/iommu_group", type="DMA-FQ")
        self.assert_finds(self.expect("warn", "iommu", "iommu=pt"), "skip", "acs", "Only root")

    def test_a_wrong_gid_index(self):
        only = {"NCCL_IB_HCA": "=double1"}
        self.expect("fail", "rdma-gid", r"INDEX=3 is an empty entry.*\[1\] ::ffff:10", NCCL_IB_GID_INDEX="3", **only)
        self.expect("warn", "rdma-gid", "GID 0, fe80::1, which is link-local", NCCL_IB_GID_INDEX="0", **only)

    def test_faults_of_rdma_ports(self):
        self.expect("warn", "rdma-mtu", "1024 on double11:1", VERBS_DOUBLE_SMALL_MTU="1")
        self.expect("fail", "rdma-ports", "NCCL_IB_HCA=mlx5 matches no RDMA port", NCCL_IB_HCA="mlx5")
        self.tree.write("class/infiniband/double11/ports/1", rate="100 Gb/sec (1X NDR)")
        self.expect("warn", "rdma-rate", "double1:1 at 400 Gb/s; double11:1 at 100 Gb/s")

    def test_a_port_that_is_down_or_hidden(self):
        self.tree.write(self.tree.add_port("spare"), state="1: DOWN")
        self.expect("warn", "rdma-ports", "Not active: spare:1")
        self.assertEqual(problems(self.examine(NCCL_IB_HCA="double")) - AMBIENT, set())
        self.install("libibverbs.so.1", BUILD / "lib" / "libfaulty_nccl.so")
        self.expect("warn", "rdma-ports", "ibverbs-providers")

    def test_old_link_errors_warn_and_old_congestion_is_only_told(self):
        self.tree.write("class/infiniband/double1/ports/1/counters", symbol_error=12)
        self.tree.write("class/infiniband/double11/ports/1/hw_counters", np_cnp_sent=5_000_000_000)
        report = self.expect("warn", "counters", "double1:1 symbol_error 12")
        self.assert_finds(report, "pass", "counters", "double11:1 np_cnp_sent 5000000000")

    def test_a_low_limit_on_locked_memory(self):
        limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_MEMLOCK, limits)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (32768, limits[1]))
        texts = [each["text"] for each in self.examine()["findings"] if each["grade"] == "warn"]
        self.assertIn("RDMA pins its buffers, but only 32K may be locked.", texts)


class Laptop(DoctorTest):
    def examine(self, **variables):
        return self.doctor("--steps", "1", **variables)

    def test_what_is_absent_is_skipped(self):
        report = self.examine()
        for check, pattern in {"driver": "no NVIDIA GPU", "pcie": "no PCIe link", "nccl": "needs a GPU"}.items():
            self.assert_finds(report, "skip", check, pattern)
        self.assert_finds(report, "warn", "interface", "uses lo, which no other machine can reach")

    def test_suspicious_variables(self):
        self.assert_finds(self.examine(NCCL_P2P_DISABLE="1"), "warn", "variables", "turns NVLink and PCIe P2P off")
        self.assert_finds(self.examine(NCCL_IB_DISABEL="1"), "warn", "variables", "Did you mean NCCL_IB_DISABLE")
        self.assert_finds(self.examine(NCCL_P2P_DISABLE="0"), "pass", "variables", "None")
        self.assert_finds(self.examine(NCCL_SOCKET_IFNAME="=nil0"), "fail", "interface", "matches no interface.* lo ")
        self.assert_finds(self.examine(TUTTI_BACKEND="abacus"), "fail", "tutti", "not a back end")

    def test_a_value_is_only_text(self):
        value = {"NCCL_DEBUG": '\x1b[2J"\udcff'}
        self.assert_finds(self.examine(**value), "warn", "variables", '\x1b.2J"\ufffd')
        process = self.start(["--steps", "1"], {"NCCL_DEBUG": "\x1b[2J"})
        self.assertRegex(process.communicate()[0], r"warn  variables +NCCL_DEBUG= \[2J")

    def test_the_text_ends_with_the_result_and_strict_fails_at_a_warning(self):
        process = self.start(["--steps", "1", "--strict"], {})
        text = process.communicate()[0]
        self.assertEqual(process.returncode, CHECK_FAILED)
        self.assertRegex(text, r"^Step 1: the environment\n(.*\n)*  warn  interface +The bootstrap.*\n +Remedy: ")
        self.assertRegex(text, r"\nResult: warn\. 0 failures, \d warnings? \(interface.*\), \d+ passed\.\n$")

    def test_bad_flags_are_refused(self):
        for flags in ("--steps 5", "--expect 0", "--line-rate -1", "--lib absent.so", "--sysfs absent", "--rounds 0"):
            self.fails(6, flags.split()[0], f"tutti doctor {flags}")
        self.fails(255, "--size", "tutti doctor --size 3")
        self.fails(6, "together", "tutti doctor --rank 1")

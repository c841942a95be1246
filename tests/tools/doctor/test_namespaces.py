"""Faults that are planted in a cluster of three network namespaces."""

import subprocess

import namespaces
from doctor_harness import DoctorTest, problems
from harness import FAULTY


def throttle(machine, interface, rate):
    words = f"tc qdisc replace dev {interface} root tbf rate {rate} burst 16k limit 4m".split()
    return subprocess.run([*machine.enter, *words], check=False).returncode == 0


class Cluster(DoctorTest):
    def setUp(self):
        if reason := namespaces.obstacle():
            self.skipTest(f"needs namespaces: {reason}")
        super().setUp()
        self.machines = self.enterContext(namespaces.cluster("abc"))

    def run_on_all(self, *flags, **interfaces):
        each = [{"NCCL_SOCKET_IFNAME": interfaces.get(name, "eth0"), "TUTTI_TOKEN": "ours"} for name in self.machines]
        return self.doctors(flags, each, [machine.enter for machine in self.machines.values()], "10.0.0.1")

    def pace_healthy_links(self):
        """The links are rate-limited so that the limit, and not the CPU's load, sets their speed."""
        if not all(throttle(machine, "eth0", "64mbit") for machine in self.machines.values()):
            self.skipTest("needs the kernel's token bucket filter")

    def test_a_throttled_link_is_named_and_shown_to_be_the_clusters_fault(self):
        self.pace_healthy_links()
        self.machines["b"].ip("route add 10.0.0.3 via 10.1.0.3")
        self.machines["c"].ip("route add 10.0.0.2 via 10.1.0.2")
        throttle(self.machines["b"], "eth1", "4mbit")
        report = self.run_on_all("--steps", "3", "--expect", "25", "--lib", FAULTY)
        self.assert_finds(report, "fail", "link", "b and c is slow.*NCCL is affected too", ["b", "c"])
        self.assert_finds(report, "pass", "pairs", "2 of 3 pairs")
        self.assertEqual(problems(report, 3), {"link"})
        slow = next(each for each in report["measurements"] if each["nodes"] == ["b", "c"])
        self.assertLess(slow["tutti"]["bus_bandwidth"], 1.2 * 4e6 / 8e9)

    def test_a_throttled_node_is_named_and_holds_back_all_ranks(self):
        self.pace_healthy_links()
        throttle(self.machines["c"], "eth0", "4mbit")
        report = self.run_on_all("--steps", "3,4", "--expect", "25", "--line-rate", "0.064")
        self.assert_finds(report, "fail", "node", "Every pair with c is slow", ["c"])
        self.assertEqual(problems(report, 3), {"node"})
        self.assert_finds(report, "warn", "tcp-speed", r" \d% of the line rate of 0.008 GB/s")

    def test_a_node_on_a_docker_bridge_is_named_and_left_out(self):
        self.machines["b"].ip("link set dev eth1 down", "link set dev eth1 name docker0 up")
        self.machines["b"].await_links()
        report = self.run_on_all("--steps", "3", b="docker0")
        self.assert_finds(report, "fail", "interface", "uses docker0.*NCCL_SOCKET_IFNAME to one of: eth0", ["b"])
        self.assert_finds(report, "skip", "pairs", "Left out", ["b"])
        self.assert_finds(report, "pass", "pairs", "One pair", ["a", "c"])

    def test_an_interface_that_leads_nowhere_is_named(self):
        for name in "ab":
            self.machines[name].ip("link delete dev eth1")
        report = self.run_on_all("--steps", "3", "-T", "5", c="eth1")
        self.assert_finds(report, "fail", "node", r"with c .*c eth1 10\.1\.0\.3\) failed.*NCCL_SOCKET_IFNAME", ["c"])
        self.assert_finds(report, "pass", "pairs", "One pair", ["a", "b"])

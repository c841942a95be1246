"""The collective suite and mpirun between machines that are network namespaces, on the host back end."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import namespaces

BIN = Path(os.environ["TUTTI_BUILD_DIR"]).resolve() / "bin"
TWO_RAILS = Path(__file__).with_name("two_rails.xml")
TIMEOUT = 300
SKIPPED = 77


def environment(**variables):
    """Ranks are left to find their own interfaces and nodes."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NCCL_")}
    return {**inherited, "TUTTI_BACKEND": "host", "TUTTI_INIT_TIMEOUT": "30", "NCCL_DEBUG": "INFO", **variables}


class Namespaces(unittest.TestCase):
    def setUp(self):
        self.stack = contextlib.ExitStack()
        self.addCleanup(self.stack.close)
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.machines = self.stack.enter_context(namespaces.cluster("abc"))

    def start_rank(self, rank, nodes, variables):
        with open(self.folder / str(rank), "w", encoding="utf-8") as log:
            process = subprocess.Popen(
                [*self.machines[nodes[rank]].enter, BIN / "namespace_rank"],
                env=environment(RANK=str(rank), WORLD_SIZE=str(len(nodes)), **variables),
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def run_suite(self, nodes, own=None, code=0, **variables):
        """Runs a rank on each letter of `nodes`, and gives their logs. `own` has variables for single nodes."""
        variables = {"NCCL_COMM_ID": "10.0.0.1:29500", "TUTTI_TOKEN": "ours", **variables}
        ranks = [self.start_rank(i, nodes, variables | (own or {}).get(node, {})) for i, node in enumerate(nodes)]
        codes = [process.wait(TIMEOUT) for process in ranks]
        logs = [(self.folder / str(rank)).read_text() for rank in range(len(nodes))]
        self.assertEqual(codes, [code] * len(nodes), "\n".join(log[-2000:] for log in logs))
        return "".join(logs)

    def assert_carried_data(self, node, *interfaces):
        for interface in ("eth0", "eth1"):
            sent = self.machines[node].bytes_sent(interface)
            self.assertEqual(sent > 1_000_000, interface in interfaces, f"{sent} bytes left {node} by {interface}")

    def test_two_nodes_of_two_ranks_use_the_interface_that_leads_to_rank_0(self):
        log = self.run_suite("aabb")
        self.assertIn("NET/Socket : Using [0]eth0:10.0.0.2<0>\n", log)
        self.assertRegex(log, r"0\[\d+\] -> 1\[\d+\] via SHM")
        self.assertRegex(log, r"1\[\d+\] -> 2\[\d+\] \[send\] via NET/Socket/0")
        self.assert_carried_data("b", "eth0")

    def test_ranks_of_one_node_in_two_network_namespaces_use_the_network_between_those_and_say_so(self):
        log = self.run_suite("aab", NCCL_HOSTID="one")
        self.assertRegex(log, r"0\[\d+\] -> 1\[\d+\] via SHM")
        self.assertRegex(log, r"1\[\d+\] -> 2\[\d+\] \[send\] via NET/Socket/0")
        self.assertRegex(log, "WARN Rank 0 reaches rank 2 .* through the network.*another network namespace")

    def test_uneven_nodes_use_two_interfaces(self):
        log = self.run_suite("aaabc", NCCL_SOCKET_IFNAME="eth")
        self.assertIn("NET/Socket : Using [0]eth0:10.0.0.3<0> [1]eth1:10.1.0.3<0>\n", log)
        self.assert_carried_data("c", "eth0", "eth1")

    def test_nodes_may_have_different_numbers_of_interfaces(self):
        self.run_suite("ab", own={"a": {"NCCL_SOCKET_IFNAME": "eth1"}}, NCCL_SOCKET_IFNAME="eth")
        self.assert_carried_data("b", "eth1")

    def test_with_cross_nic_0_nothing_crosses_rails_that_are_not_joined(self):
        def crossings(log):
            ends = re.findall(r"Channel (\S+ : .*) \[(send|receive)\] via NET/Socket/(\d)", log)
            nics = {(link, end): nic for link, end, nic in ends}
            return [link for (link, end), nic in nics.items() if end == "send" and nics[link, "receive"] != nic]

        rails = {"NCCL_TOPO_FILE": str(TWO_RAILS), "NCCL_SOCKET_IFNAME": "eth", "GTEST_FILTER": "*Ring_Simple"}
        log = self.run_suite("aabbcc", NCCL_CROSS_NIC="0", **rails)
        self.assertRegex(log, r"0\[\d+\] -> 3\[\d+\] \[send\] via NET/Socket/1")
        self.assertEqual(crossings(log), [])
        self.assert_carried_data("b", "eth0", "eth1")
        self.assertNotEqual(crossings(self.run_suite("aabb", **rails)), [])

    @unittest.skipUnless(namespaces.has_ipv6(), "the kernel has no IPv6")
    def test_ipv6_with_several_sockets_and_threads(self):
        log = self.run_suite(
            "aabb",
            NCCL_COMM_ID="[fd00::1]:29500",
            NCCL_SOCKET_FAMILY="AF_INET6",
            NCCL_SOCKET_IFNAME="eth",
            NCCL_SOCKET_NTHREADS="2",
            NCCL_NSOCKS_PERTHREAD="2",
        )
        self.assertIn("NET/Socket : Using [0]eth0:fd00::2<0> [1]eth1:fd00:1::2<0>\n", log)
        self.assert_carried_data("b", "eth0", "eth1")

    def test_an_interface_that_the_peer_cannot_reach_is_named_with_the_remedy(self):
        own = {"a": {"NCCL_SOCKET_IFNAME": "eth0"}, "b": {"NCCL_SOCKET_IFNAME": "eth1"}}
        self.machines["a"].ip("link delete dev eth1")
        log = self.run_suite("ab", own=own, code=1, GTEST_FILTER="*Ring_Simple")
        self.assertRegex(
            log, r"rank 1 on b at 10\.1\.0\.2<\d+> from eth0:10\.0\.0\.1 .*unreachable.*NCCL_SOCKET_IFNAME"
        )

    def write_remote_shell(self):
        """A program that stands in for ssh."""
        cases = "".join(f'{name}) exec {shlex.join(each.enter)} sh -c "$*";;\n' for name, each in self.machines.items())
        agent = self.folder / "enter"
        agent.write_text(f'#!/bin/sh\nnode=$1\nshift\ncase "$node" in\n{cases}esac\nexit 1\n')
        agent.chmod(0o755)
        return agent

    @unittest.skipUnless(shutil.which("ompi_info"), "Open MPI is not installed (package openmpi-bin)")
    def test_mpirun_starts_one_job_on_two_hosts(self):
        command = "mpirun -np 2 -H a:1,b:1 all_reduce_perf -b 8M -e 128M -f 2 -g 1"
        variables = environment(
            PATH=f"{BIN}:{os.environ['PATH']}",
            TMPDIR=str(self.folder),
            MPIEXEC_TIMEOUT=str(TIMEOUT),
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            OMPI_MCA_plm_rsh_agent=str(self.write_remote_shell()),
            OMPI_MCA_hwloc_base_binding_policy="none",  # Or both hosts would take the same first core.
        )
        words = [*self.machines["a"].enter, *command.split()]
        result = subprocess.run(
            words, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        rows = [line.split() for line in result.stdout.splitlines() if line.strip()[:1].isdigit()]
        self.assertEqual([(row[0], row[8], row[12]) for row in rows], [(str(2**n), "0", "0") for n in range(23, 28)])
        self.assertRegex(result.stdout, r"Rank +1 .* on +b ")
        self.assertRegex(result.stdout, r"1\[\d+\] -> 0\[\d+\] \[send\] via NET/Socket/")
        self.assert_carried_data("b", "eth0", "eth1")


if __name__ == "__main__":
    if reason := namespaces.obstacle():
        print(f"Skipped: {reason}.")
        sys.exit(SKIPPED)
    unittest.main()

"""Machines with interfaces that lead nowhere, or that answer late, and ranks that are left to choose."""

import resource
import shutil
import subprocess
import time
import unittest

from puppets import FaultTest, Job, Puppet, call, expect_success, namespaces, need_namespaces, run, tell


class Machines(FaultTest):
    def setUp(self):
        need_namespaces(self)
        self.machines = self.keep(namespaces.cluster("abcde"))

    def ranks_on(self, nodes, **variables):
        variables = {"NCCL_SOCKET_IFNAME": "", "NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "/dev/stderr", **variables}
        return self.keep(Job(puppets=[Puppet(self.machines[node].enter, **variables) for node in nodes]))

    def exercise(self, job):
        for _ in ("the parent", "its child"):
            run(job.ranks, call(count=1_000_000))
            run(job.ranks, call("AlltoAll", 10_000))
            run(job.ranks, "split 0")


class DeadEnds(Machines):
    def test_the_first_interface_of_the_machine_that_made_the_id(self):
        self.machines["a"].plug(False)
        self.exercise(self.ranks_on("aabc").init())

    def test_the_first_interface_of_one_machine_among_many(self):
        self.machines["c"].plug(False)
        job = self.ranks_on("abcde").init()
        self.exercise(job)
        self.assertIn("eth0:10.0.0.5 is left out", job[4].log())

    def test_a_bridge_with_the_same_address_everywhere_and_a_port_with_none(self):
        for machine in self.machines.values():
            machine.ip(
                "link add name ib0 type veth peer name ib1",
                "address add 10.9.0.1/16 dev ib0",
                "link set dev ib0 up",
                "link set dev ib1 up",
            )
            machine.await_links()
        self.exercise(self.ranks_on("aabb").init())

    def test_excluding_a_bridge_does_not_choose_loopback(self):
        job = self.ranks_on("ab", NCCL_SOCKET_IFNAME="^docker0").init()
        self.exercise(job)
        self.assertIn("Using [0]eth0:10.0.0.2<0> [1]eth1:10.1.0.2<0>\n", job[1].log())

    def test_an_id_on_loopback_is_blamed_on_the_interface(self):
        job = self.ranks_on("ab", NCCL_SOCKET_IFNAME="lo")
        job.start_init([1])
        self.assertRegex(job[1].reply().text, "at 127.0.0.1.*set NCCL_SOCKET_IFNAME there")


class LateAnswers(Machines):
    def setUp(self):
        super().setUp()
        # ARP now gives up after 0.1 s, and not 3.
        for machine in self.machines.values():
            machine.ip("ntable change name arp_cache dev eth0 retrans 30")

    def while_unplugged(self, node, start):
        self.machines[node].plug(False)
        start()
        time.sleep(1.5)
        self.machines[node].plug(True)

    def test_init_outlasts_a_failed_lookup(self):
        job = self.ranks_on("ab", NCCL_SOCKET_IFNAME="eth0")
        self.while_unplugged("a", job.start_init)
        expect_success(job.ranks)

    def test_a_new_link_outlasts_a_failed_lookup(self):
        job = self.ranks_on("abcde", NCCL_SOCKET_IFNAME="eth0").init()
        for machine in self.machines.values():
            machine.ip("neighbour flush all")
        self.while_unplugged("d", lambda: tell(job.ranks, call("AlltoAll")))
        expect_success(job.ranks)


class NoAnswer(Machines):
    def test_a_shrink_times_out_although_a_connection_is_still_being_made(self):
        job = self.ranks_on("abcde", NCCL_SOCKET_IFNAME="eth0").init()
        for puppet in job.ranks:
            puppet.set(TUTTI_TIMEOUT=2)
        run(job.ranks, "split 0")
        self.machines["e"].plug(False)
        # Without rank 1, rank 4 is a child in the tree of a rank that it has never talked to.
        survivors = [job[0], job[2], job[3]]
        tell(survivors, "shrink 1")
        for puppet in survivors:
            self.assertRegex(puppet.reply().text, "rank 4 on e .*cut off")


class Limits(FaultTest):
    def test_an_alltoall_needs_far_fewer_ports_than_it_has_links(self):
        need_namespaces(self)
        self.need_host()
        machine = self.keep(namespaces.cluster("a"))["a"]
        script = "echo 40000 40099 > /proc/sys/net/ipv4/ip_local_port_range"
        subprocess.run([*machine.enter, "sh", "-c", script], check=True)
        job = self.job(nodes=12, puppets=[Puppet(machine.enter) for _ in range(12)]).init()
        run(job.ranks, call("AlltoAll"))

    def test_ranks_in_user_namespaces_of_their_own_still_meet(self):
        self.need_host()
        wrapper = ["unshare", "--user", "--map-root-user"]
        if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], check=False).returncode:
            self.skipTest("cannot make a user namespace")
        run(self.job(puppets=[Puppet(wrapper) for _ in range(2)]).init().ranks, call(count=100_000))

    def test_fifty_communicators_of_four_nodes_fit_in_1024_descriptors(self):
        self.need_host()
        job = self.job(4, nodes=4)
        for puppet in job.ranks:
            puppet.is_reusable = False
        run(job.ranks, "limit 1024")
        for communicator in range(50):
            run(job.ranks, f"use {communicator}")
            run(job.init().ranks, call())
        self.assertGreater(job[0].entries("fd"), 50)

    def test_the_soft_limit_on_descriptors_is_raised(self):
        job = self.job(puppets=[Puppet(["prlimit", "--nofile=256:1000"])]).init()
        self.assertEqual(resource.prlimit(job[0].pid, resource.RLIMIT_NOFILE), (1000, 1000))


if __name__ == "__main__":
    unittest.main()

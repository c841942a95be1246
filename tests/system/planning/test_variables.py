"""What the topology variables do to a running job. Its ranks stand in for a file's GPUs, and its results are checked."""

import os
import re
import subprocess
import time
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

from harness import environment
from planning_harness import HOST, LOGGED, TWO_PAIRS, PlanningTest, logged_links, logged_rings, slow_uplinks
from test_launchers import free_port, words
from test_search import CUBE_MESH, machine

SWEEP = "all_reduce_perf -b 1M -e 1M -n 1 -w 0"
NCCL_ERROR = 3


def graph_of(*rings):
    channels = "".join("<channel>" + "".join(f'<gpu dev="{gpu}"/>' for gpu in ring) + "</channel>" for ring in rings)
    return f'<graphs version="1"><graph id="0" pattern="4" nchannels="{len(rings)}">{channels}</graph></graphs>'


def hops(ring):
    return list(pairwise(ring + ring[:1]))


class RunningJob(PlanningTest):
    def job(self, file, ranks=4, **variables):
        """Returns the log."""
        variables = {**HOST, **LOGGED, "NCCL_ALGO": "Ring", "NCCL_TOPO_FILE": str(file), **variables}
        return self.succeeds(f"{SWEEP} -g {ranks}", **variables)

    def start_nodes(self, commands, environments):
        """Each process counts as a node of its own."""
        rendezvous = f"--nranks {len(commands)} --root-address 127.0.0.1:{free_port()}"
        processes = []
        for node, (command, variables) in enumerate(zip(commands, environments, strict=True)):
            process = subprocess.Popen(
                words(f"{command} --rank {node} {rendezvous}"),
                env=environment(NCCL_HOSTID=f"node{node}", NCCL_IB_DISABLE="1", **variables),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(self.enterContext(process))
            self.addCleanup(process.kill)
        return processes

    def two_nodes(self, files, **variables):
        """Returns the logs of both, which have four ranks each. Only the first node's is long, so no pipe fills."""
        variables = {**HOST, "NCCL_ALGO": "Ring", "NCCL_MAX_NCHANNELS": "4", **variables}
        environments = [{**variables, "NCCL_TOPO_FILE": str(file)} for file in files]
        environments[0] |= LOGGED
        processes = self.start_nodes([f"{SWEEP} -g 4"] * 2, environments)
        log = "".join(process.communicate(timeout=100)[0] for process in processes)
        self.assertEqual([process.returncode for process in processes], [0, 0], log)
        return log

    def test_the_ranks_run_the_searched_rings(self):
        file = self.write(machine(8, sm=70, direct=CUBE_MESH))
        searched = self.report(file)["rings"]
        log = self.job(file, 8)
        rings = logged_rings(log)
        self.assertEqual(rings, searched * (len(rings) // len(searched)))
        self.assertGreater(len({tuple(ring) for ring in rings}), 1)
        expected = {(*hop, channel) for channel, ring in enumerate(rings) for hop in hops(ring)}
        self.assertEqual(set(logged_links(log)), expected)
        self.assertLessEqual({tuple(sorted(link[:2])) for link in expected}, set(CUBE_MESH))

    def test_the_ranks_run_the_searched_trees(self):
        file = self.write(machine(8, sm=70, direct=CUBE_MESH))
        chains = self.report(file)["trees"]
        links = logged_links(self.job(file, 8, NCCL_ALGO="Tree"))
        for channel, chain in enumerate(chains):
            expected = {*pairwise(chain), *pairwise(reversed(chain))}
            self.assertEqual({link[:2] for link in links if link[2] == channel}, expected)

    def test_the_p2p_level_decides_each_links_transport(self):
        for level, near, far in (("", "P2P", "SHM"), ("SYS", "P2P", "P2P"), ("LOC", "SHM", "SHM"), ("3", "P2P", "SHM")):
            links = logged_links(self.job(TWO_PAIRS, NCCL_P2P_LEVEL=level))
            found = {(sender // 2 == receiver // 2, via) for (sender, receiver, _), via in links.items()}
            self.assertEqual(found, {(True, near), (False, far)}, level)

    def test_a_graph_file_replaces_the_search(self):
        given = [[0, 2, 1, 3], [3, 0, 1, 2]]
        log = self.job(TWO_PAIRS, NCCL_GRAPH_FILE=str(self.write(graph_of(*given))))
        self.assertEqual(logged_rings(log)[:4], given * 2)
        self.assertEqual({link[:2] for link in logged_links(log) if link[2] == 0}, set(hops(given[0])))

    def test_a_file_that_is_malformed_or_does_not_fit_fails_init(self):
        command = f"{SWEEP} -g 4"
        broken = self.write("<system>\n<cpu></system>", "broken.xml")
        self.fails(NCCL_ERROR, "broken.xml:2", command, NCCL_TOPO_FILE=str(broken), **HOST)
        files = {"NCCL_TOPO_FILE": str(TWO_PAIRS), "NCCL_GRAPH_FILE": str(self.write(graph_of([0, 1, 2, 7])))}
        self.fails(NCCL_ERROR, "dev 7", command, **files, **HOST)

    def test_the_dumps_hold_what_ran_and_give_the_same_job_again(self):
        topology, graph = self.folder / "topology.xml", self.folder / "graph.xml"
        file = self.write(machine(8, sm=70, direct=CUBE_MESH))
        rings = logged_rings(self.job(file, 8, NCCL_TOPO_DUMP_FILE=str(topology), NCCL_GRAPH_DUMP_FILE=str(graph)))
        self.assertEqual([gpu.get("rank") for gpu in ElementTree.parse(topology).iter("gpu")], list("01234567"))
        dumped = [[int(gpu.get("dev"), 16) for gpu in channel] for channel in ElementTree.parse(graph).getroot()[0]]
        self.assertEqual(dumped, rings[: len(dumped)])
        self.assertEqual(logged_rings(self.job(topology, 8, NCCL_GRAPH_FILE=str(graph))), rings)

    def test_the_rank_that_is_named_dumps_its_own_node_and_nodes_may_differ(self):
        topology, graph = self.folder / "topology.xml", self.folder / "graph.xml"
        self.two_nodes(
            [TWO_PAIRS, self.write(slow_uplinks())],
            NCCL_TOPO_DUMP_FILE=str(topology),
            NCCL_TOPO_DUMP_FILE_RANK="5",
            NCCL_GRAPH_DUMP_FILE=str(graph),
            NCCL_GRAPH_DUMP_FILE_RANK="6",
        )
        self.assertEqual({gpu.get("sm") for gpu in ElementTree.parse(topology).iter("gpu")}, {"90"})
        self.assertEqual(len({net.get("dev") for net in ElementTree.parse(graph).iter("net")}), 4)

    def test_a_dump_that_cannot_be_written_only_warns(self):
        path = self.folder / "missing" / "topology.xml"
        self.assertIn(f"Cannot write {path}", self.job(TWO_PAIRS, NCCL_TOPO_DUMP_FILE=str(path)))

    def test_rings_cross_nics_only_as_told_and_then_turn_round_on_every_second_node(self):
        file, graph = self.write(slow_uplinks()), self.folder / "graph.xml"
        for value, crosses in (("0", False), ("1", True)):
            rings = logged_rings(self.two_nodes([file] * 2, NCCL_CROSS_NIC=value, NCCL_GRAPH_DUMP_FILE=str(graph)))
            channels = ElementTree.parse(graph).getroot()[0]
            self.assertEqual(any(channel[0].get("dev") != channel[-1].get("dev") for channel in channels), crosses)
            self.assertTrue(rings)
            for ring in rings:
                self.assertEqual([rank - 4 for rank in ring[4:]], ring[3::-1] if crosses else ring[:4])

    def test_the_limits_on_channels_hold_in_the_job_and_in_both_tools(self):
        for variables, count in (
            ({"NCCL_MAX_NCHANNELS": "3"}, 3),
            ({"NCCL_MAX_NRINGS": "3"}, 3),
            ({"NCCL_MAX_CTAS": "2", "NCCL_MAX_NCHANNELS": "3"}, 2),
            ({"NCCL_MAX_CTAS": "0", "NCCL_MAX_NCHANNELS": "3"}, 3),
            ({"NCCL_MIN_NCHANNELS": "33"}, 33),
            ({"NCCL_MIN_CTAS": "34"}, 34),
            ({"NCCL_MIN_NCHANNELS": "5", "NCCL_MAX_NCHANNELS": "2"}, 5),
            ({"NCCL_MIN_CTAS": "5", "NCCL_MAX_CTAS": "2"}, 2),
        ):
            with self.subTest(**variables):
                file = self.write(machine(2, switched=18))
                links = logged_links(self.job(file, 2, **variables))
                self.assertEqual({link[2] for link in links}, set(range(count)))
                self.assertEqual(self.explain("", file, **variables)["channels"], count)
                self.assertEqual(len(self.report(file, **variables)["rings"]), count)

    def test_the_proxy_runs_on_the_cores_of_its_gpus_numa_node(self):
        self.need_gpu()
        file, core = self.folder / "topology.xml", min(os.sched_getaffinity(0))
        self.succeeds("tutti topo --write-topo", file)
        mask = ",".join([f"{1 << core % 32:08x}"] + ["00000000"] * (core // 32))
        tree = ElementTree.parse(file)
        for cpu in tree.iter("cpu"):
            cpu.set("affinity", mask)
        tree.write(file)
        first, _ = self.start_nodes([f"{SWEEP} -N 0 --share-gpus"] * 2, [{"NCCL_TOPO_FILE": str(file)}] * 2)
        deadline = time.monotonic() + 60
        while (found := cores_of_thread(first.pid, "tutti-proxy")) != {core} and time.monotonic() < deadline:
            self.assertIsNone(first.poll())
            time.sleep(0.05)
        self.assertEqual(found, {core})
        self.assertEqual(os.sched_getaffinity(first.pid), os.sched_getaffinity(0))


def cores_of_thread(pid, name):
    try:
        tasks = [task for task in Path(f"/proc/{pid}/task").iterdir() if re.match(name, (task / "comm").read_text())]
        return os.sched_getaffinity(int(tasks[0].name)) if tasks else None
    except OSError:  # A thread has ended meanwhile.
        return None

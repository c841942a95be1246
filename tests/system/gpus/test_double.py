"""Jobs of four GPUs on the checking double of CUDA, which double/double.h describes. No kernel runs."""

import itertools
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, environment

RANKS = range(4)
PAIRS = set(itertools.permutations(RANKS, 2))
NVLINKED = {"switch": PAIRS, "bridges": {(a, b) for a, b in PAIRS if a // 2 == b // 2}, "none": set()}
ALLOCATORS = {"cudaMalloc", "ncclMemAlloc", "pieces"}
UNSHARE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
VIOLATION = 86


def can_unshare():
    return subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode == 0


class Job:
    """`ranks` is one-thread, threads or processes. `view` is what each process is shown:
    all, one (only its own GPU), nvml-hidden (NVML shows only that, or to threads nothing), or namespaces."""

    def __init__(self, ranks, view, wiring, **variables):
        with tempfile.TemporaryDirectory() as name:
            self.folder = Path(name)
            modes = [str(rank) for rank in RANKS] if ranks == "processes" else [ranks]
            processes = [self.start(mode, view, DOUBLE_WIRING=wiring, **variables) for mode in modes]
            self.codes = self.finish(processes)
            self.output, self.log = (
                "".join(path.read_text() for path in self.folder.glob(f"{kind}-*")) for kind in ("output", "log")
            )
        lines = [line.split() for line in self.output.splitlines()]
        self.facts = lambda kind: [line[1:] for line in lines if line[:1] == [kind]]
        self.warnings = [line for line in self.log.splitlines() if " WARN " in line]

    def start(self, mode, view, **variables):
        own = mode if mode.isdigit() else None
        variables |= {
            "one": {"CUDA_VISIBLE_DEVICES": own or "2"},
            "nvml-hidden": {"DOUBLE_NVML_DEVICES": own or ""} | ({"CUDA_VISIBLE_DEVICES": own} if own else {}),
        }.get(view, {})
        inherited = environment(
            LD_LIBRARY_PATH=f"{BUILD}/lib/cuda-double:{os.environ.get('LD_LIBRARY_PATH', '')}",
            DOUBLE_FOLDER=str(self.folder),
            NCCL_DEBUG="INFO",
            NCCL_DEBUG_SUBSYS="INIT,REG",
            NCCL_DEBUG_FILE=f"{self.folder}/log-{mode}",
            TUTTI_BACKEND="cuda",
        )
        inherited.pop("CUDA_VISIBLE_DEVICES", None)
        command = [*(UNSHARE if view == "namespaces" else []), BUILD / "bin" / "double_job", mode]
        with (self.folder / f"output-{mode}").open("w") as output:
            return subprocess.Popen(command, env=inherited | variables, stdout=output, stderr=output)

    @staticmethod
    def finish(processes):
        try:
            return [process.wait(60) for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.wait()

    def pairs(self, word):
        """Those with a link whose protocol or memory is `word`."""
        return {(int(sender), int(receiver)) for sender, receiver, *rest in self.facts("link") if word in rest}

    def zero_copy(self, fact="zero-copy"):
        """The allocators whose buffers every rank could address on every other."""
        names = [name for _, name in self.facts(fact)]
        return {name for name in names if names.count(name) == len(RANKS)}


class DoubleTest(unittest.TestCase):
    def run_job(self, ranks, view, wiring, **variables):
        if view == "namespaces" and not can_unshare():
            self.skipTest("needs PID and user namespaces")
        job = Job(ranks, view, wiring, **variables)
        self.assertEqual(set(job.codes), {0}, job.output)
        return job

    def assert_p2p(self, job, pairs):
        self.assertEqual((job.pairs("gpu"), job.pairs("host")), (pairs, PAIRS - pairs), job.warnings)


class Matrix(DoubleTest):
    def check(self, ranks, view, wiring):
        job = self.run_job(ranks, view, wiring)
        in_processes = ranks == "processes"
        shares_a_gpu = view == "one" and not in_processes
        # Without NVML nothing tells of NVLink, and GPUs that are apart on PCIe use host memory.
        p2p = PAIRS if shares_a_gpu else set() if view == "nvml-hidden" and not in_processes else NVLINKED[wiring]
        self.assert_p2p(job, p2p)
        self.assertEqual(" via P2P/IPC" in job.log, in_processes and bool(p2p))
        self.assertEqual(job.warnings, [])
        if not shares_a_gpu:
            self.assertEqual(bool(job.pairs("LL128")), wiring == "switch" and view != "nvml-hidden")
        if p2p == PAIRS:
            self.assertEqual([int(part) >= 0.9 * int(total) > 0 for part, total in job.facts("released")], [True] * 4)
        unmappable = {"cudaMalloc"} if view == "namespaces" and in_processes else set()
        self.assertEqual(job.zero_copy(), ALLOCATORS - unmappable if p2p == PAIRS else set())
        if not shares_a_gpu:
            leased = {"cudaMalloc", "ncclMemAlloc"} if in_processes else {"cudaMalloc"}
            self.assertEqual(job.zero_copy("zero-copy-in-graph"), job.zero_copy() & leased)
        self.assertEqual({count for (count,) in job.facts("live-memory")}, {"0"})


for case in itertools.product(
    ("one-thread", "threads", "processes"), ("all", "one", "nvml-hidden", "namespaces"), NVLINKED
):
    setattr(Matrix, "test_" + "_".join(case).replace("-", "_"), lambda self, case=case: self.check(*case))


class FallBacks(DoubleTest):
    def test_a_pair_that_cannot_map_leaves_nvlink_with_one_warning_and_the_rings_avoid_it(self):
        for ranks, view in (("threads", "all"), ("processes", "nvml-hidden")):
            job = self.run_job(ranks, view, "switch", DOUBLE_QUIRKS="walled")
            self.assert_p2p(job, PAIRS - {(0, 1), (1, 0)})
            self.assertEqual(len(job.warnings), 3, "one for each communicator")
            self.assertRegex(job.warnings[0], "Rank 0 reaches rank 1 .* host memory.* NVLink.*the double refuses")
            rings = [line.split(" : ")[1].split() for line in job.log.splitlines() if line.count(" ") == 10]
            rings = [ring for ring in rings if sorted(ring) == ["0", "1", "2", "3"]]
            self.assertEqual({abs(ring.index("0") - ring.index("1")) for ring in rings}, {2})
            self.assertEqual((job.pairs("LL128"), job.zero_copy()), (set(), set()))

    def test_p2p_over_pcie_is_tried_and_never_has_ll128(self):
        for wiring, pairs in (("bridges", PAIRS), ("none", set())):
            for view in ("all", "one", "nvml-hidden"):
                job = self.run_job("processes", view, wiring, NCCL_P2P_LEVEL="SYS")
                self.assert_p2p(job, pairs)
                self.assertEqual((job.pairs("LL128"), job.warnings), (set(), []))

    def test_a_link_whose_far_end_is_unknown_is_not_trusted(self):
        for quirks, pairs in (("hidden-ends", set()), ("mute-ends", set()), ("hidden-ends,untyped-ends", PAIRS)):
            job = self.run_job("threads", "all", "bridges", DOUBLE_QUIRKS=quirks)
            self.assert_p2p(job, pairs)
            self.assertEqual(job.pairs("LL128"), set())

    def test_switches_that_a_virtual_machine_hides_keep_ll128(self):
        self.assertTrue(self.run_job("threads", "all", "switch", DOUBLE_QUIRKS="hidden-ends").pairs("LL128"))

    def test_gpus_without_cumem_use_legacy_ipc_and_free_nothing_early(self):
        for ranks, view in (("threads", "all"), ("processes", "one")):
            job = self.run_job(ranks, view, "switch", DOUBLE_QUIRKS="no-vmm")
            self.assert_p2p(job, PAIRS)
            self.assertEqual(job.zero_copy(), ALLOCATORS - {"pieces"})

    def test_gpus_without_cumem_fall_back_between_pid_namespaces(self):
        job = self.run_job("processes", "namespaces", "switch", DOUBLE_QUIRKS="no-vmm")
        self.assert_p2p(job, set())
        self.assertRegex(job.warnings[0], "slower than their NVLink.*Cannot map a peer's GPU memory")


class Launches(DoubleTest):
    def test_graphs_have_event_nodes_unless_mixing_is_off(self):
        for value, nodes in (("1", "2"), ("0", "0")):
            job = self.run_job("threads", "all", "switch", NCCL_GRAPH_MIXING_SUPPORT=value)
            self.assertEqual(job.facts("event-nodes"), [[nodes]] * len(RANKS))

    def test_the_default_memory_domain_can_be_asked_for(self):
        self.assert_p2p(self.run_job("one-thread", "all", "switch", NCCL_MEM_SYNC_DOMAIN="0"), PAIRS)

    def test_every_algorithm_has_only_pointers_that_its_gpu_can_address(self):
        for algorithm in ("Tree", "OneShot", "RecursiveDoubling", "HalvingDoubling", "Ring,Bruck", "Ring,PAT"):
            self.assertTrue(self.run_job("processes", "one", "switch", NCCL_ALGO=algorithm).pairs("gpu"))


class PlantedFaults(unittest.TestCase):
    def assert_caught(self, fault, ranks, pattern, wiring="switch", **variables):
        job = Job(ranks, "all", wiring, DOUBLE_FAULT=fault, **variables)
        self.assertIn(VIOLATION, job.codes, job.output)
        self.assertRegex(job.output, "CUDA double: " + pattern)

    def test_link_memory_without_access_for_the_peer(self):
        self.assert_caught("no-access-granted", "processes", r"GPU \d cannot address .*link")

    def test_a_registered_buffer_without_peer_access(self):
        self.assert_caught("no-peer-access", "threads", r"GPU \d cannot address a peer's buffer")

    def test_host_memory_that_is_not_pinned(self):
        self.assert_caught("not-pinned", "one-thread", r"GPU \d cannot address the executor's status")

    def test_a_context_on_a_gpu_that_was_not_given(self):
        self.assert_caught("device-0-restored", "processes", "a context is made on GPU 0")

    def test_work_on_another_device_than_the_communicators(self):
        self.assert_caught("device-not-selected", "one-thread", r"GPU \d cannot address what is cleared", "none")

    def test_a_launch_on_a_stream_of_another_device(self):
        self.assert_caught("stream-mixed-up", "one-thread", r"a launch is given a stream of GPU \d while GPU \d")

    def test_a_release_while_a_kernel_waits(self):
        self.assert_caught("never-busy", "processes", r"\w+ may wait for GPU \d, where a kernel is waiting")

    def test_a_free_before_the_importer_has_closed(self):
        self.assert_caught("not-closed", "processes", "exported memory is freed before an importer has closed it")

    def test_ll128_over_pcie(self):
        quirks = "hidden-ends,untyped-ends"
        self.assert_caught("nvlink-assumed", "threads", r"GPU \d sends by LL128", "bridges", DOUBLE_QUIRKS=quirks)

    def test_a_query_that_drops_edge_data(self):
        job = Job("threads", "all", "switch", DOUBLE_FAULT="edge-data-ignored")
        self.assertIn("the query would lose information", job.output)

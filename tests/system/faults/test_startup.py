"""Inits that go wrong, unauthenticated clients, resources that run out, and what is left behind."""

import contextlib
import os
import random
import re
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

from puppets import (
    BIN,
    CUDA_ERROR,
    INVALID_USAGE,
    PATIENCE,
    REMOTE_ERROR,
    SUCCESS,
    SYSTEM_ERROR,
    FaultTest,
    Job,
    Puppet,
    call,
    eventually,
    expect_success,
    names,
    on_gpu,
    run,
    tell,
)

SECRET = "correct-horse"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def descriptors(pid):
    targets = []
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(entry))
    return targets


def listening_ports(puppet):
    """Those of this puppet's own sockets, which are all on loopback."""
    own = set(descriptors(puppet.pid))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


class Init(FaultTest):
    def start_without_the_last(self, job, root_process=None):
        job.start_init(range(len(job.ranks) - 1), root_process)
        eventually(lambda: f"ranks, rank {len(job.ranks) - 1} did not join" in job.log())

    def test_a_rank_killed_during_init_is_named_even_if_it_made_the_id(self):
        for victim in (1, 0):
            with self.subTest(victim=victim), Job(4, TUTTI_STALL_WARN=2) as job:
                self.start_without_the_last(job)
                job[victim].kill()
                self.assert_fail(job.others(victim, 3), REMOTE_ERROR, f"{names(victim, job[victim])}.* died")

    def test_the_death_of_a_bootstrap_root_that_is_no_rank_is_named(self):
        job, root_process = self.job(2), self.job(1, TUTTI_STALL_WARN=1)[0]
        self.start_without_the_last(job, root_process)
        root_process.kill()
        self.assert_fail(
            [job[0]], REMOTE_ERROR, rf"bootstrap root on .*process {root_process.pid}\), which made the id, died"
        )

    def test_a_bootstrap_root_that_is_stopped_is_reported_and_can_come_back(self):
        job = self.job(2, TUTTI_STALL_WARN=1)
        unique_id = job[0].must("id")
        job[0].stop()
        job[1].tell(f"init 2 1 {unique_id}")
        eventually(lambda: f"(process {job[0].pid}), which made the id, is stopped or cut off" in job.log())
        job[0].resume()
        job[0].tell(f"init 2 0 {unique_id}")
        expect_success(job.ranks)

    def test_ranks_that_each_made_their_own_id_are_warned_and_then_fail(self):
        job = self.job(2, TUTTI_STALL_WARN=1, TUTTI_INIT_TIMEOUT=2)
        for rank in (0, 1):
            job.start_init([rank], job[rank])
        for rank in (0, 1):
            cause = f"rank {1 - rank} did not join.*its own id"
            self.assert_fail([job[rank]], SYSTEM_ERROR, f"TUTTI_INIT_TIMEOUT=2 .*{cause}")
            self.assertRegex(job[rank].log(), f"Init has waited 1 s.*{cause}")

    def clash(self, claims):
        job = self.job(len(claims))
        unique_id = job[0].must("id")
        for puppet, (size, rank) in zip(job.ranks, claims, strict=True):
            puppet.tell(f"init {size} {rank} {unique_id}")
        return job

    def test_two_processes_that_claim_one_rank_fail_all(self):
        job = self.clash([(3, 0), (3, 1), (3, 1)])
        either = f"({job[1].pid}|{job[2].pid})"
        self.assert_fail(job.ranks, INVALID_USAGE, f"claim rank 1: .*{either}.* and .*{either}")

    def test_different_rank_counts_fail_all(self):
        job = self.clash([(2, 0), (3, 1)])
        self.assert_fail(
            job.ranks, INVALID_USAGE, f"nranks: (?=.*{names(0, job[0])} gave 2).*{names(1, job[1])} gave 3"
        )

    def test_different_back_ends_fail_all(self):
        self.need_gpu()
        job = self.job(1, puppets=[Puppet(TUTTI_BACKEND="host")])
        job.start_init()
        self.assert_fail(job.ranks, INVALID_USAGE, "same back end.* rank 1 has cuda and rank 0 has host")

    def test_different_versions_fail_all(self):
        version = re.search(
            r"project\(\w+ VERSION ([\d.]+)", (Path(__file__).parents[3] / "CMakeLists.txt").read_text()
        )
        ours, other = version[1], "9" + version[1][1:]
        library = (BIN.parent / "lib" / "libnccl.so.2").read_bytes()
        copy = Path(self.keep(tempfile.TemporaryDirectory()), "libnccl.so.2")
        # Only four bytes, since the compiler may have put the text into instructions.
        copy.write_bytes(library.replace(ours[:4].encode(), other[:4].encode()))
        odd = Puppet(LD_PRELOAD=str(copy), ASAN_OPTIONS="verify_asan_link_order=0")
        job = self.job(2, puppets=[odd])
        job.start_init()
        self.assert_fail(job.ranks, INVALID_USAGE, f"version of Tutti.* ranks 1-2 have {ours} and rank 0 has {other}")


class UnauthenticatedClients(FaultTest):
    def connect_without_token(self, job):
        """Gives the number of ports, at each of which some close, some stay silent and some send junk."""
        ports = [port for puppet in job.ranks for port in listening_ports(puppet)]
        oversized = struct.pack("<QQQiIQ", 0x326974747554, 1, 1, 0, 1, 1 << 60)
        for port in ports:
            for junk in (None, b"", b"x", b"GET / HTTP/1.1\r\n\r\n", random.Random(port).randbytes(5000), oversized):
                with contextlib.suppress(ConnectionError):
                    client = self.keep(socket.create_connection(("127.0.0.1", port), PATIENCE))
                    client.close() if junk is None else client.sendall(junk)
        return len(ports)

    def test_are_dropped_during_init_during_the_making_of_links_and_between_calls(self):
        job = self.job(3, 3)
        unique_id = job.start_init([0, 1])
        eventually(lambda: self.connect_without_token(job) >= 3)
        job[2].tell(f"init 3 2 {unique_id}")
        expect_success(job.ranks)
        tell(job.others(2), call())
        eventually(lambda: len(listening_ports(job[0])) > 1)
        self.connect_without_token(job)
        job[2].tell(call())
        expect_success(job.ranks)
        self.assertGreaterEqual(self.connect_without_token(job), 3)
        run(job.ranks, "loop 1 10")
        self.assertEqual(job.log(), "")

    def test_a_rank_with_another_token_is_turned_away_and_the_job_goes_on(self):
        job = self.job(3, NCCL_COMM_ID=f"127.0.0.1:{free_port()}", TUTTI_TOKEN=SECRET)
        job[2].set(TUTTI_TOKEN="wrong")
        for puppet, rank in ((job[0], 0), (job[2], 1)):
            puppet.tell(f"init 2 {rank} {puppet.must('id')}")
        self.assert_fail([job[2]], INVALID_USAGE, "same TUTTI_TOKEN")
        job[1].tell(f"init 2 1 {job[1].must('id')}")
        expect_success(job.ranks[:2])
        run(job.ranks[:2], call())

    def test_the_launchers_job_identity_stands_in_for_a_token_and_a_token_replaces_it(self):
        for name in ("SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE"):
            with self.subTest(name), Job(2, NCCL_COMM_ID=f"127.0.0.1:{free_port()}") as job:
                for rank, puppet in enumerate(job.ranks):
                    puppet.set(**{name: 4711 + rank})
                    puppet.tell(f"init 2 {rank} {puppet.must('id')}")
                self.assert_fail([job[1]], INVALID_USAGE, "did not let rank 1 in")
                job[1].must("reset")
                job[1].set(**{name: 4711})
                job[1].tell(f"init 2 1 {job[1].must('id')}")
                expect_success(job.ranks)
                run(job.ranks, "reset")
                for rank, puppet in enumerate(job.ranks):
                    puppet.set(**{name: 4711 + rank}, TUTTI_TOKEN=SECRET)
                    puppet.tell(f"init 2 {rank} {puppet.must('id')}")
                expect_success(job.ranks)

    def test_with_no_identity_an_address_that_others_can_reach_is_refused(self):
        job = self.job(1, NCCL_COMM_ID="192.0.2.1:29500", TORCHELASTIC_RUN_ID="none")
        job[0].tell(f"init 2 0 {' 0' * 128}")
        self.assert_fail(job.ranks, INVALID_USAGE, "not a loopback address.*export TUTTI_TOKEN=")

    def test_settings_may_differ_where_the_job_is_the_same(self):
        job = self.job(2)
        job[0].set(NCCL_PROTO="LL,Simple", NCCL_ALGO="^NVLS", NCCL_IB_QPS_PER_CONNECTION=4, NCCL_BUFFSIZE="256K")
        job[1].set(NCCL_PROTO="simple,ll", NCCL_SOCKET_NTHREADS=2, TUTTI_TREE_NODES=1)
        run(job.init().ranks, "loop 1 10")

    def test_the_token_is_never_printed(self):
        conf = Path(self.keep(tempfile.TemporaryDirectory()), "nccl.conf")
        variables = {"TUTTI_TOKEN": SECRET, "NCCL_CONF_FILE": str(conf), "NCCL_DEBUG": "INFO"}
        conf.write_text(f"TUTTI_TOKEN=${SECRET}2\n")
        texts = [self.job(puppets=[Puppet(**variables)]).init().log()]
        for contents in (conf.read_text(), f"TUTTI_TOKEN {SECRET}\n"):
            conf.write_text(contents)
            for flags in ([], ["--json"]):
                result = subprocess.run([BIN / "tutti", "env", *flags], env=variables, capture_output=True, check=False)
                texts.append((result.stdout + result.stderr).decode())
        for text in texts:
            self.assertIn("TUTTI_TOKEN", text)
            self.assertNotIn(SECRET, text)


class Resources(FaultTest):
    def test_eight_ranks_need_nothing_of_a_small_dev_shm(self):
        self.need_host()
        script = 'mount -t tmpfs -o size=64m none /dev/shm && head -c 64M /dev/zero > /dev/shm/full && exec "$0"'
        if subprocess.run(["unshare", "-m", "sh", "-c", script, "true"], capture_output=True, check=False).returncode:
            self.skipTest("cannot make a mount namespace")
        job = self.job(puppets=[Puppet(["unshare", "-m", "sh", "-c", script]) for _ in range(8)]).init()
        run(job.ranks, call(count=1_000_000))
        run(job.ranks, call("AlltoAll", 100_000))

    def test_running_out_of_descriptors_names_the_limit_and_the_need_on_every_rank(self):
        self.need_host()  # A GPU's P2P links take no descriptors.
        job = self.job(3).init()
        job[0].is_reusable = False
        if job[0].is_sanitized():
            self.skipTest("a sanitizer needs descriptors of its own")
        limit = job[0].entries("fd")
        job[0].must(f"limit {limit}")
        tell(job.ranks, call("AlltoAll"))
        pattern = f"all of its {limit} descriptors: raise ulimit -n.* needs up to"
        self.assert_fail([job[0]], SYSTEM_ERROR, pattern)
        self.assert_fail(job.others(0), REMOTE_ERROR, f"{names(0, job[0])} failed.*{pattern}")

    def test_running_out_of_memory_names_the_amount(self):
        job = self.job(1)
        job[0].tell(f"allocate {1 << 50}")
        pattern = rf"{1 << 50} bytes" + (r".* \d+ of its \d+ bytes are free" if on_gpu() else "")
        self.assert_fail(job.ranks, CUDA_ERROR if on_gpu() else SYSTEM_ERROR, pattern)


class Remains(FaultTest):
    def test_a_killed_job_leaves_no_file(self):
        folder = self.keep(tempfile.TemporaryDirectory())
        job = self.job(puppets=[Puppet(TMPDIR=folder, XDG_RUNTIME_DIR=folder) for _ in range(2)]).init()
        run(job.ranks, call())
        maps = Path(f"/proc/{job[0].pid}/maps").read_text().splitlines()
        shared = [line.split(None, 5)[-1] for line in maps if line.split()[1] == "rw-s"]
        held = [each for each in shared + descriptors(job[0].pid) if each.startswith("/") and "(deleted)" not in each]
        self.assertEqual([each for each in held if os.path.isfile(each)], [])
        self.assertIn(f"-{job[0].pid}\n", Path("/proc/net/unix").read_text())
        for puppet in job.ranks:
            puppet.kill()
        self.assertEqual(os.listdir(folder), [])
        self.assertNotRegex(Path("/proc/net/unix").read_text(), f"tutti-status-.*-{job[0].pid}\n")

    def test_cycles_of_init_and_destroy_or_abort_leave_no_descriptor_thread_or_memory(self):
        job = self.job(3, 2)

        def cycle(count):
            for number in range(count):
                run(job.init().ranks, call(count=200_000))
                run(job.ranks, "abort" if number % 2 else "destroy")

        cycle(6)
        before = job[0].entries("fd"), job[0].entries("task"), job[0].kilobytes()
        cycle(24)
        eventually(lambda: job[0].entries("fd") <= before[0] and job[0].entries("task") <= before[1])
        self.assertNotIn("tutti-link", Path(f"/proc/{job[0].pid}/maps").read_text())
        if not job[0].is_sanitized():  # That would hold on to what is freed.
            self.assertLess(job[0].kilobytes() - before[2], 12 * 1024, "a cycle that leaks its links takes over 1 MiB")

    def test_a_forked_child_holds_no_link_and_does_not_hide_its_parents_death(self):
        self.need_host()
        job = self.job(3, 2).init()
        run(job.ranks, call())
        code, child = job[1].ask("fork")
        self.addCleanup(os.kill, int(child), signal.SIGKILL)
        self.assertEqual(code, INVALID_USAGE)
        self.assertEqual([each for each in descriptors(child) if "socket" in each or "tutti" in each], [])
        self.assertNotIn("tutti-link", Path(f"/proc/{child}/maps").read_text())
        run(job.ranks, call())
        self.assertEqual(job[1].ask("state").code, SUCCESS)
        job[1].kill()
        tell(job.others(1), call())
        self.assert_fail(job.others(1), REMOTE_ERROR, "[Rr]ank 1 on ")

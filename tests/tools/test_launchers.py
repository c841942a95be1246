"""The tools as the processes of a launcher's job, or started by hand. All traffic stays on loopback."""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import zlib
from pathlib import Path

from harness import BUILD, FAULTY, ToolTest, environment, rows, table_lines

SWEEP = "-b 1K -e 4K -f 4 -n 1 --share-gpus"
PERF = f"all_reduce_perf {SWEEP}"


def words(command):
    tool, *flags = shlex.split(command)
    return [str(BUILD / "bin" / tool), *flags]


def free_port(port=0):
    """Raises OSError if `port` is taken."""
    with socket.create_server(("127.0.0.1", port)) as server:
        return server.getsockname()[1]


def job_with_a_free_port(key):
    """A job's number, and the port that the tools derive from `key` with that number in it."""
    for number in range(os.getpid(), os.getpid() + 100):
        with contextlib.suppress(OSError):
            return str(number), free_port(20000 + zlib.crc32(key.format(number).encode()) % 9000)
    raise RuntimeError("no port is free")


def connect(port):
    for _ in range(600):
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), timeout=60)
        time.sleep(0.05)
    raise RuntimeError("rank 0 does not listen")


class LaunchTest(ToolTest):
    def setUp(self):
        self.port = free_port()

    def start(self, command, **variables):
        """Returns a function that waits for the process and gives its result."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen(command, env=environment(**variables), text=True, **pipes))
        self.addCleanup(process.terminate)

        def finish():
            output = process.communicate(timeout=100)
            return subprocess.CompletedProcess(command, process.returncode, *output)

        return finish

    def start_rank(self, rank, size, command=PERF, before=(), **variables):
        flags = f"--rank {rank} --nranks {size} --root-address 127.0.0.1:{self.port}"
        return self.start([*before, *words(f"{command} {flags}")], **variables)

    def by_hand(self, *commands, **variables):
        """Runs a rank for each command. Rank 0 starts last."""
        size = len(commands)
        started = [self.start_rank(rank, size, commands[rank], **variables) for rank in reversed(range(size))]
        return [finish() for finish in reversed(started)]

    def assert_one_job(self, results, processes, ranks=None):
        """Expects one correct table from the first result, and no output from the others."""
        for result in results:
            self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        output = results[0].stdout
        self.assertEqual([result.stdout for result in results[1:]], [""] * (len(results) - 1))
        pids = re.findall(r"Rank +\d+ Group  0 Pid +(\d+)", output)
        self.assertEqual((len(set(pids)), len(pids)), (processes, ranks or processes), output)
        self.assertEqual([(row.size, row.wrong) for row in rows(output)], [(1024, ("0", "0")), (4096, ("0", "0"))])

    def assert_all_fail(self, results, code, cause):
        for result in results:
            self.assertEqual(result.returncode, code, result.stdout + result.stderr)
            self.assertRegex(result.stderr, cause)
            self.assertNotIn("OK", result.stdout)


class UnderMpirun:
    """What holds for either mpirun, which `launch` runs with the given arguments."""

    def test_the_ranks_form_one_job(self):
        self.assert_one_job([self.launch("-np", "3", *words(f"{PERF} -g 1"))], 3)

    def test_a_wrapper_script_may_stand_between(self):
        self.assert_one_job([self.launch("-np", "2", "sh", "-c", '"$@"; exit $?', "sh", *words(PERF))], 2)

    def test_compare(self):
        result = self.launch("-np", "2", *words(f"tutti compare {SWEEP} -g 1 --repeats 1 --lib"), FAULTY)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual((result.stdout.count("#  Rank"), len(table_lines(result.stdout))), (2, 2))

    def test_vary_connects_again_for_each_value(self):
        result = self.launch(
            "-np", "2", *words(f"tutti compare {SWEEP} -g 1 --only tutti --vary NCCL_PROTO=LL,X,Simple")
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stdout, r"(?s)2 ranks.*4096 +[\d.*]+ +[\d.*]+ +n/a")

    def test_different_sweeps_exit_6(self):
        result = self.launch("-np", "1", *words(PERF), ":", "-np", "1", *words(f"{PERF} -n 2"))
        self.assert_all_fail([result], 6, "different sweeps")

    def test_a_rank_that_never_joins_the_exchange_is_not_waited_for(self):
        result = self.launch("-np", "1", *words(f"{PERF} -T 1"), ":", "-np", "1", "sleep", "5")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("which all 2 ranks must join", result.stderr)

    def test_rank_0_listens_on_the_interface_that_is_named(self):
        result = self.launch("-np", "2", *words(f"{PERF} -T 5"), NCCL_SOCKET_IFNAME="=absent0")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("NCCL_SOCKET_IFNAME==absent0 matches no interface", result.stderr)


class OpenMpi(UnderMpirun, LaunchTest):
    def launch(self, *arguments, **variables):
        mpirun = os.environ.get("TUTTI_TEST_MPIRUN") or shutil.which("mpirun.openmpi")
        if mpirun is None:
            self.skipTest("needs Open MPI: mpirun.openmpi, or its path in TUTTI_TEST_MPIRUN")
        settings = {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        return self.start([mpirun, "--oversubscribe", "--bind-to", "none", *arguments], **settings, **variables)()


class Mpich(UnderMpirun, LaunchTest):
    def launch(self, *arguments, **variables):
        if shutil.which("mpirun.mpich") is None:
            self.skipTest("needs MPICH's mpirun.mpich")
        on_loopback = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
        return self.start(["mpirun.mpich", *on_loopback, *arguments], **variables)()


class FromTheEnvironment(LaunchTest):
    def run_ranks(self, rank_variable, command=PERF, **variables):
        started = [self.start(words(command), **{rank_variable: str(rank)}, **variables) for rank in range(2)]
        return [finish() for finish in started]

    def slurm_step(self, hosts):
        job, self.port = job_with_a_free_port("srun {}.0")
        return {"SLURM_JOB_ID": job, "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": hosts}

    def test_srun(self):
        self.assert_one_job(self.run_ranks("SLURM_PROCID", **self.slurm_step("localhost")), 2)

    def test_rank_0_of_srun_is_on_the_first_host_of_the_list(self):
        for hosts in ("127.0.0.1,127.0.0.2", "127.0.[0-3].[1,5-7],127.0.0.9"):
            with self.subTest(hosts):
                step = self.slurm_step(hosts)
                self.fails(4, f"reach 127.0.0.1:{self.port} ", f"{PERF} -T 1", SLURM_PROCID="0", **step)

    def test_a_batch_script_is_one_process(self):
        self.assertIn("# 1 rank ", self.succeeds(PERF, SLURM_JOB_ID="7", SLURM_NTASKS="4", SLURM_PROCID="0"))

    def test_torchrun_within_srun_while_its_store_holds_the_port(self):
        run_id, _ = job_with_a_free_port(f"torchrun {self.port} {{}} ")
        torch = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(self.port)}
        slurm = {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}
        with socket.create_server(("127.0.0.1", self.port)):
            self.assert_one_job(self.run_ranks("RANK", TORCHELASTIC_RUN_ID=run_id, **torch, **slurm), 2)

    def test_real_torchrun(self):
        if shutil.which("torchrun") is None:
            self.skipTest("needs torchrun")
        run_id, _ = job_with_a_free_port(f"torchrun {self.port} {{}} 0")
        flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {self.port} --rdzv-id {run_id} --no-python"
        self.assert_one_job([self.start(["torchrun", *flags.split(), *words(PERF)])()], 2)

    def test_a_root_address_stands_in_for_the_exchange(self):
        command = f"{PERF} --root-address 127.0.0.1:{self.port}"
        self.assert_one_job(self.run_ranks("OMPI_COMM_WORLD_RANK", command, OMPI_COMM_WORLD_SIZE="2"), 2)

    def test_a_launcher_without_an_exchange_never_runs_alone(self):
        for variables in (
            {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"},
            {"PMI_RANK": "1", "PMI_SIZE": "2"},
            {"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": "999"},
            {"PMIX_RANK": "1"},
            {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
            {"RANK": "1", "WORLD_SIZE": "2"},
        ):
            with self.subTest(variables):
                self.assertEqual(self.fails(5, "--root-address HOST:PORT", PERF, **variables), "")

    def test_without_a_usable_libpmix_only_open_mpi_needs_a_root_address(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "libpmix.so.2").touch()  # The loader stops at this file, and cannot load it.
        hidden = {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', folder)}"}
        self.succeeds(PERF, **hidden)
        results = self.run_ranks("OMPI_COMM_WORLD_RANK", OMPI_COMM_WORLD_SIZE="2", **hidden)
        self.assert_all_fail(results, 5, "Install libpmix.*--root-address HOST:PORT")

    def test_a_rank_out_of_range_is_named(self):
        self.fails(6, "RANK='2' and WORLD_SIZE='2'", PERF, RANK="2", WORLD_SIZE="2")

    def test_nranks_1_overrides_the_launcher(self):
        self.assertIn("# 1 rank ", self.succeeds(f"{PERF} --nranks 1", RANK="1", WORLD_SIZE="2"))


class ByHand(LaunchTest):
    def test_processes_threads_and_ranks_multiply_and_one_file_is_written(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        command = f"all_gather_perf {SWEEP} -t 2 -g 2 -z 1 -J {shlex.quote(str(folder / 'out.json'))}"
        self.assert_one_job(self.by_hand(command, command), 2, 8)
        self.assertEqual([json.loads(file.read_text())["config"]["procs"] for file in folder.iterdir()], [2])

    def test_bad_flags_exit_6_with_the_cause(self):
        for flags, cause in {
            "--rank 1": "together",
            "--rank 2 --nranks 2": "from 0 to 1",
            "--rank 0 --nranks 2": "--root-address HOST:PORT",
            "--root-address localhost:1": "needs --rank",
            "--rank 0 --nranks 2 --root-address localhost": "'localhost' is not HOST:PORT",
            "--rank 0 --nranks 2 --root-address localhost:65536": "is not HOST:PORT",
            "--rank 0 --nranks 2 --root-address localhost:1 --procs 2": "in place of --procs",
            "--rank 0 --nranks 2 --root-address localhost:1 -r 2": "from 0 to 1",
        }.items():
            with self.subTest(flags):
                self.fails(6, cause, f"reduce_perf {flags}")

    def test_a_port_in_use_exits_5(self):
        with socket.create_server(("127.0.0.1", self.port)):
            self.assert_all_fail([self.start_rank(0, 2)()], 5, f"cannot listen on 127.0.0.1:{self.port}")

    def test_a_rank_that_never_arrives_is_named_to_the_others(self):
        others = self.start_rank(1, 3)
        self.assert_all_fail([self.start_rank(0, 3, f"{PERF} -T 3")(), others()], 4, r"within 3 s: 2\.")

    def test_a_rank_0_that_never_arrives_exits_4(self):
        self.assert_all_fail([self.start_rank(1, 2, f"{PERF} -T 1")()], 4, "cannot reach rank 0 at 127.0.0.1")

    def test_different_commands_are_shown_on_every_rank(self):
        self.assert_all_fail(self.by_hand(PERF, f"{PERF} -e 8K", PERF), 6, "-e 4096 .* rank 1 on .* -e 8192 ")
        self.assert_all_fail(self.by_hand(PERF, f"reduce_perf {SWEEP}"), 6, "different sweeps")

    def test_ranks_that_disagree_on_their_numbers_exit_6(self):
        for ranks, cause in {((0, 2), (1, 3)): "same --nranks", ((0, 3), (1, 3), (1, 3)): "its own --rank"}.items():
            started = [self.start_rank(*rank) for rank in ranks]
            self.assert_all_fail([finish() for finish in started], 6, cause)

    def test_unauthenticated_connections_are_kept_out_and_do_no_harm(self):
        root = self.start_rank(0, 2, TUTTI_JOB_TOKEN="ours")
        with connect(self.port), connect(self.port) as chatty:
            chatty.sendall(b"GET / HTTP/1.1\r\n" * 4)
            self.assert_all_fail([self.start_rank(1, 2, TUTTI_JOB_TOKEN="theirs")()], 6, "another job")
            other = self.start_rank(1, 2, TUTTI_JOB_TOKEN="ours")
            self.assert_one_job([root(), other()], 2)

    def test_a_launchers_job_identity_keeps_other_jobs_out_unless_a_token_replaces_it(self):
        root = self.start_rank(0, 2, SLURM_JOB_ID="1")
        self.assert_all_fail([self.start_rank(1, 2, SLURM_JOB_ID="2")()], 6, "another job")
        other = self.start_rank(1, 2, SLURM_JOB_ID="1")
        self.assert_one_job([root(), other()], 2)
        started = [self.start_rank(rank, 2, SLURM_JOB_ID=str(rank), TUTTI_TOKEN="ours") for rank in (0, 1)]
        self.assert_one_job([finish() for finish in started], 2)

    def test_a_job_with_no_identity_may_meet_only_on_loopback(self):
        advice = "export TUTTI_TOKEN="
        self.fails(6, advice, f"{PERF} --rank 0 --nranks 2 --root-address 192.0.2.1:{self.port}")
        torchrun = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "192.0.2.1", "TORCHELASTIC_RUN_ID": "none"}
        self.fails(6, advice, PERF, **torchrun)


class FaultyLibrary(LaunchTest):
    COMMAND = f"{PERF} --lib {shlex.quote(str(FAULTY))}"

    def test_wrong_elements_of_all_ranks_are_counted_and_all_exit_7(self):
        results = self.by_hand(*[self.COMMAND] * 3, FAULTY_NCCL="short")
        self.assert_all_fail(results, 7, "^$")
        self.assertEqual(rows(results[0].stdout)[0].wrong, ("3", "3"))

    def test_the_error_of_one_rank_ends_all_with_its_cause(self):
        results = self.by_hand(*[self.COMMAND] * 3, FAULTY_NCCL="error,deaf")
        self.assert_all_fail(results, 3, r"rank 1 on \S+: ncclAllReduce failed")

    def test_a_rank_that_dies_ends_those_that_the_library_holds(self):
        first, _, last = self.by_hand(*[self.COMMAND] * 3, FAULTY_NCCL="die,deaf")
        self.assert_all_fail([first, last], 1, "lost rank 1 on")

    def test_different_libraries_exit_5(self):
        self.assert_all_fail(self.by_hand(PERF, self.COMMAND), 5, "rank 0 runs Tutti .* rank 1 runs NCCL 2.30")


class Placement(LaunchTest):
    """A process is (host name, visible GPUs). The library is told that all are on one node."""

    def place(self, *processes, flags=""):
        command = f"fake_gpus_perf -b 1K -e 1K -n 1 {flags} --lib {shlex.quote(str(FAULTY))}"
        variables = {"FAULTY_NCCL": "gpu", "TUTTI_BACKEND": "host", "NCCL_HOSTID": "one"}
        started = [
            self.start_rank(rank, len(processes), command, self.on_host(host), FAKE_GPUS=gpus, **variables)
            for rank, (host, gpus) in enumerate(processes)
        ]
        return [finish() for finish in started]

    def on_host(self, name):
        if not name:
            return []
        command = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', name]
        if subprocess.run([*command, "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("needs the right to make a UTS namespace")
        return command

    def assert_placed(self, results, gpus, header):
        self.assertEqual([result.returncode for result in results], [0] * len(results), results[0].stderr)
        self.assertEqual("".join(re.findall(r"\[(\w)\] Fake GPU", results[0].stdout)), gpus)
        self.assertRegex(results[0].stdout, header)

    def test_each_process_takes_the_next_gpus(self):
        self.assert_placed(self.place(("", "abcde"), ("", "abcde"), flags="-g 2"), "abcd", "# 4 ranks on 4 GPUs\n")

    def test_processes_that_were_given_their_own_gpus_do_not_share(self):
        self.assert_placed(self.place(("", "b"), ("", "a")), "ba", "# 2 ranks on 2 GPUs\n")

    def test_the_local_rank_picks_the_gpu(self):
        results = self.place(("x", "ab"), ("y", "ab"), ("y", "ab"), ("x", "ab"))
        self.assert_placed(results, "aabb", "# 4 ranks of 2 machines on 4 GPUs\n")

    def test_one_machine_with_too_few_gpus_fails_the_job_unless_they_may_be_shared(self):
        processes = ("x", "abc"), ("y", "ab")
        self.assert_all_fail(self.place(*processes, flags="-g 3"), 5, "rank 1 on y: 3 ranks need 3 GPUs")
        header = r"share 5 GPUs.*\n.*: NCCL_MULTI_RANK_GPU_ENABLE=1 CUDA_DEVICE_MAX_CONNECTIONS=\d+ NCCL_MAX_CTAS=16\n"
        self.assert_placed(self.place(*processes, flags="-g 3 --share-gpus"), "abcaba", header)

    def test_memory_is_counted_for_each_machine(self):
        flags = "-e 400K"  # A fake GPU has 1 MiB.
        self.assert_placed(self.place(("x", "a"), ("y", "a"), flags=flags), "aa", "on 2 GPUs")
        self.assert_all_fail(self.place(("x", "a"), ("x", "a"), flags=flags), 255, "4 buffers")

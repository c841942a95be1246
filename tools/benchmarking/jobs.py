"""The processes that make up the benchmark, and how they are run."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

ALGORITHMS = ("Ring", "Tree")
PROTOCOLS = ("LL", "LL128", "Simple")
OTHER_COLLECTIVES = {
    "all_gather": "AllGather",
    "reduce_scatter": "ReduceScatter",
    "broadcast": "Broadcast",
    "reduce": "Reduce",
    "alltoall": "AlltoAll",
}
EVERY_COLLECTIVE = {"all_reduce": "AllReduce", **OTHER_COLLECTIVES, "sendrecv": "Send/Recv"}
BLOCKS = (4, 8)
GROUP_SIZES = (32, 256)
NODE_SHAPES = ((2, 1), (2, 4), (4, 2))  # Nodes, and the ranks of each.
ACROSS_NODES = ("all_reduce", "all_gather", "reduce_scatter")

SWEEP = "-b 1K -e 1G -f 4 -n 20 -G 20 --budget 5 --repeats 5 -T 10"
# Every size once, so that each library has made all the connections that AllReduce uses.
ONCE = "-n 1 -w 0 -G 0 -c 0 --repeats 1"


@dataclass(frozen=True)
class Job:
    """One process for each number of ranks. A library reads its variables once, so each set of them needs its own."""

    name: str
    flags: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    program: str = "compare"
    only_ranks: tuple[int, ...] = ()  # If there are none, it runs on any number above one.

    @property
    def case(self) -> str:
        return self.name.split("-")[0]

    def rank_counts(self, wanted: list[int]) -> list[int]:
        if self.only_ranks == (1,):
            return [1]
        return [ranks for ranks in wanted if ranks > 1 and ranks in (self.only_ranks or wanted)]


def staged(name: str, flags: str, blocks: int, ranks: tuple[int, ...], **variables: str) -> Job:
    """A job whose ranks cannot use each other's buffers, as between processes, and have few thread blocks.

    The buffers are from ncclMemAlloc, which NCCL would register in a graph in spite of NCCL_P2P_DIRECT_DISABLE.
    """
    variables |= {"NCCL_P2P_DIRECT_DISABLE": "1", "NCCL_GRAPH_REGISTER": "0", "NCCL_MAX_CTAS": str(blocks)}
    return Job(name, f"-d float,bfloat16 -e 256M {flags}", variables, only_ranks=ranks)


# The most wanted first, in case the time runs out.
JOBS = [
    *(staged(f"blocks-{blocks}", " ".join(EVERY_COLLECTIVE), blocks, (2, 8)) for blocks in BLOCKS),
    *(
        staged(f"groups-{calls}-{mix}", f"all_reduce all_gather -e 4M -m {calls} --also-direct {flag}", 16, (4,))
        for calls in GROUP_SIZES
        for mix, flag in (("equal", ""), ("mixed", "--mixed"))
    ),
    *(staged(f"held-{a}-{p}", "", 8, (2, 8), NCCL_ALGO=a, NCCL_PROTO=p) for a in ALGORITHMS for p in PROTOCOLS),
    Job("alone", "-d float,bfloat16 -e 256M -G 0", only_ranks=(1,)),
    *(
        staged(
            f"nodes-{n}x{each}", f"{' '.join(ACROSS_NODES)} -e 64M -G 0 --budget 20 --pretend-nodes {n}", 8, (n * each,)
        )
        for n, each in NODE_SHAPES
    ),
    Job("pcie", "--all --budget 10 -e 64M", {"NCCL_P2P_DISABLE": "1"}, program="tune", only_ranks=(2, 4)),
    Job("pcie-limit", program="pcie_limit", only_ranks=(1,)),
    Job("main", "-d float,bfloat16 --also-direct --copies"),
    Job("collectives", " ".join(OTHER_COLLECTIVES)),
    Job("staged", "-d float,bfloat16", {"NCCL_P2P_DIRECT_DISABLE": "1"}),
    Job("windows", "-d float,bfloat16 -R 2"),
    *(Job(f"equal-{a}-{p}", "", {"NCCL_ALGO": a, "NCCL_PROTO": p}) for a in ALGORITHMS for p in PROTOCOLS),
    Job("tune", "--all --budget 10", program="tune"),
    Job("unaligned", "-d float,bfloat16 -b 64M -e 64M --unaligned 64M --only tutti"),
    Job("footprint-tutti", f"{ONCE} --only tutti"),
    Job("footprint-nccl", f"{ONCE} --only nccl"),
    Job("deterministic", "-d float,bfloat16 --only tutti", {"TUTTI_DETERMINISTIC": "1"}),
    Job("host", "shm", program="mpi"),
    Job("tcp", "tcp", program="mpi"),
]
CASES = list(dict.fromkeys(job.case for job in JOBS))


def select(names: list[str]) -> list[Job]:
    return [job for job in JOBS if job.case in names or job.name in names]


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends the process and those that it started. mpirun needs a moment to end its ranks."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(3)


@dataclass
class Bench:
    programs: Path
    nccl: Path | None
    folder: Path
    extra_flags: list[str]

    def command(self, job: Job, ranks: int, output: Path) -> list[str]:
        if job.program == "mpi":
            return [str(self.programs / "versus_mpi.sh"), job.flags, str(ranks)]
        if job.program == "pcie_limit":
            return [str(self.programs / job.program)]
        peer = ["--lib", str(self.nccl)] if self.nccl else []
        own = ["--output", str(output.with_suffix(".tuning"))] if job.program == "tune" else peer
        flags = f"{SWEEP} -g {ranks} {job.flags}".split()
        return [str(self.programs / "tutti"), job.program, *flags, *own, "--json", str(output), *self.extra_flags]

    def run_one(self, job: Job, ranks: int, seconds: float) -> str:
        """Returns what went wrong, or nothing."""
        output, log = (self.folder / f"{job.name}.{ranks}.{ending}" for ending in ("json", "log"))
        # An earlier result must neither be lost nor pass for this one.
        for old in (output, log, output.with_suffix(".tuning")):
            if old.exists():
                old.replace(f"{old}.previous")
        command = self.command(job, ranks, output)
        with log.open("w") as file:
            print("$", shlex.join([*(f"{k}={v}" for k, v in job.variables.items()), *command]), file=file, flush=True)
            try:
                process = subprocess.Popen(
                    command,
                    env=os.environ | job.variables,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
            except OSError as error:
                return str(error)
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"stopped after {seconds:.0f} s"
        finally:
            if process.returncode is None:
                stop(process)
        return f"exit code {code}: {log.read_text(errors='replace').splitlines()[-1]}" if code else ""

    def run(self, jobs: list[Job], rank_counts: list[int], timeout: float, deadline: float) -> bool:
        """Returns whether all succeeded. One that fails does not stop the rest, and Ctrl-C keeps what there is."""
        self.folder.mkdir(parents=True, exist_ok=True)
        end = time.monotonic() + deadline
        succeeded = True
        for job, ranks in ((each, count) for each in jobs for count in each.rank_counts(rank_counts)):
            start = time.monotonic()
            try:
                fault = self.run_one(job, ranks, min(timeout, end - start)) if start < end else "past the deadline"
            except KeyboardInterrupt:
                return False
            print(f"{job.name:>18}, {ranks} ranks: {time.monotonic() - start:5.1f} s  {fault or 'done'}", flush=True)
            succeeded = succeeded and not fault
        return succeeded

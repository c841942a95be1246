"""Starts puppet_rank processes, and tells them what to do."""

import atexit
import contextlib
import functools
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))
import namespaces

BIN = Path(os.environ["TUTTI_BUILD_DIR"]).resolve() / "bin"
# Only a hang takes this long. How soon errors come is measured by chaos.py.
PATIENCE = int(os.environ.get("TUTTI_TEST_TIMEOUT", "60"))

SUCCESS, CUDA_ERROR, SYSTEM_ERROR, INVALID_USAGE, REMOTE_ERROR = 0, 1, 2, 5, 6
KINDS = "AllReduce Reduce ReduceScatter Broadcast Bcast AllGather AlltoAll Gather Scatter Send Recv".split()
INT8, INT32, FLOAT32 = 0, 2, 7
SUM, MAX = 0, 2
FOR_EVER = 10**9


def call(kind="AllReduce", count=1000, datatype=FLOAT32, op=SUM, root=0, verb="call"):
    return f"{verb} {KINDS.index(kind)} {count} {datatype} {op} {root}"


def group(*calls):
    return "call " + " ".join(each.removeprefix("call ") for each in calls)


class Reply(NamedTuple):
    code: int
    text: str


class Puppet:
    def __init__(self, wrapper=(), **variables):
        self.stack = contextlib.ExitStack()
        self.output = self.stack.enter_context(tempfile.TemporaryFile("a+b"))
        self.log_start = 0
        self.variables = []
        self.unanswered = 0
        self.is_reusable = not wrapper and not variables
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NCCL_")}
        self.process = subprocess.Popen(
            [*wrapper, BIN / "puppet_rank"],
            env={**inherited, "NCCL_SOCKET_IFNAME": "lo", **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.output,
            bufsize=0,
        )
        self.stack.enter_context(self.process)
        self.pid = self.process.pid

    def tell(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        self.unanswered += 1

    def has_replied(self, seconds=0.0):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def reply(self):
        line = self.process.stdout.readline().decode() if self.has_replied(PATIENCE) else None
        if not line:
            raise AssertionError(f"Process {self.pid} {'hangs' if line is None else 'has ended'}:\n{self.log()}")
        self.unanswered -= 1
        code, _, text = line.rstrip("\n").partition(" ")
        if int(code) < 0:
            raise AssertionError(f"Process {self.pid} has a wrong result: {text}\n{self.log()}")
        return Reply(int(code), text)

    def ask(self, line):
        self.tell(line)
        return self.reply()

    def must(self, line):
        reply = self.ask(line)
        if reply.code != SUCCESS:
            raise AssertionError(f"`{line[:40]}` gave {reply}")
        return reply.text

    def set(self, **variables):
        for name, value in variables.items():
            self.must(f"set {name} {value}")
            self.variables.append(name)

    def await_failure(self):
        """Polls ncclCommGetAsyncError."""
        return eventually(lambda: (reply := self.ask("state")).code != SUCCESS and reply)

    def log(self):
        return os.pread(self.output.fileno(), 1 << 20, self.log_start).decode()

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        eventually(lambda: Path(f"/proc/{self.pid}/stat").read_text().split()[2] == "T")

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def exit(self, with_handlers):
        self.tell(f"exit {int(with_handlers)}")
        self.process.wait(PATIENCE)

    def close(self):
        self.kill()
        self.stack.close()

    def is_sanitized(self):
        return bool(re.search(r"lib(a|t|ub)san", Path(f"/proc/{self.pid}/maps").read_text()))

    def entries(self, folder):
        """The number of its descriptors ("fd") or threads ("task")."""
        return len(os.listdir(f"/proc/{self.pid}/{folder}"))

    def kilobytes(self, field="VmRSS"):
        return status_field(f"/proc/{self.pid}", field)


def status_field(folder, field):
    lines = Path(folder, "status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Line {condition.__code__.co_firstlineno} of {condition.__qualname__} never held")
        time.sleep(0.01)
    return result


# A process takes seconds to start on a GPU, so those that survive one test serve the next.
spares = []
atexit.register(lambda: [spare.close() for spare in spares])


def give_back(puppet, has_passed):
    """Gives its log."""
    if puppet.process.poll() is not None or puppet.unanswered or not (puppet.is_reusable and has_passed):
        with contextlib.closing(puppet):
            return puppet.log()
    puppet.resume()
    puppet.must("reset")
    while puppet.variables:
        puppet.must(f"set {puppet.variables.pop()}")
    spares.append(puppet)
    return puppet.log()


@functools.cache
def on_gpu():
    spares.append(Puppet())
    return spares[-1].must("backend") == "cuda"


class Job(contextlib.AbstractContextManager):
    """Some puppets. With `nodes`, each pretends to be on one of that many, so that their data goes through sockets."""

    def __init__(self, size=0, nodes=1, puppets=(), **variables):
        self.ranks = [*puppets, *(spares.pop() if spares else Puppet() for _ in range(size))]
        for puppet in self.ranks:
            puppet.tell("backend")
        for rank, puppet in enumerate(self.ranks):
            puppet.reply()
            puppet.log_start = os.fstat(puppet.output.fileno()).st_size
            puppet.set(**variables)
            if nodes > 1:
                puppet.set(NCCL_HOSTID=f"node{rank * nodes // len(self.ranks)}")

    def __exit__(self, *exception):
        logs = [give_back(puppet, exception[0] is None) for puppet in self.ranks]
        if re.search("Sanitizer|runtime error:", "".join(logs)):
            raise AssertionError("".join(logs))

    def __getitem__(self, rank):
        return self.ranks[rank]

    def others(self, *ranks):
        return [puppet for rank, puppet in enumerate(self.ranks) if rank not in ranks]

    def start_init(self, ranks=None, root_process=None):
        unique_id = (root_process or self[0]).must("id")
        for rank in range(len(self.ranks)) if ranks is None else ranks:
            self[rank].tell(f"init {len(self.ranks)} {rank} {unique_id}")
        return unique_id

    def init(self):
        self.start_init()
        expect_success(self.ranks)
        return self

    def log(self):
        return "".join(puppet.log() for puppet in self.ranks)


def tell(puppets, line):
    for puppet in puppets:
        puppet.tell(line)


def expect_success(puppets):
    replies = [puppet.reply() for puppet in puppets]
    if any(reply.code != SUCCESS for reply in replies):
        raise AssertionError(f"Expected success, got {replies}")


def run(puppets, line):
    tell(puppets, line)
    expect_success(puppets)


def names(rank, puppet):
    """A pattern for how messages name a rank."""
    return rf"[Rr]ank {rank} on [^ ]+ \(process {puppet.pid}\)"


class FaultTest(unittest.TestCase):
    def keep(self, context):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        return stack.enter_context(context)

    def job(self, *arguments, **keywords):
        return self.keep(Job(*arguments, **keywords))

    def need_gpu(self):
        if not on_gpu():
            self.skipTest("needs a GPU")

    def need_host(self):
        if on_gpu():
            self.skipTest("needs the host back end")

    def assert_fail(self, puppets, code, pattern, may_finish=False):
        """Expects each puppet's pending call to fail. With `may_finish`, a later async error also counts."""
        for puppet in puppets:
            reply = puppet.reply()
            if may_finish and reply.code == SUCCESS:
                reply = puppet.await_failure()
            self.assertEqual(reply.code, code, reply.text)
            self.assertRegex(reply.text, pattern)
            self.assertIn(reply.text, puppet.log())


def need_namespaces(test):
    if reason := namespaces.obstacle():
        test.skipTest(reason)


def machine_puppets(machines, **variables):
    """One on each machine of a namespaces.cluster()."""
    return [Puppet(each.enter, NCCL_SOCKET_IFNAME="eth0", **variables) for each in machines.values()]


def status(pid, wrapper=()):
    words = [*wrapper, BIN / "tutti", "status", str(pid)]
    return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, check=False)

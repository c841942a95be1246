"""Calls that wait for a rank that is slow, stopped or cut off, and `tutti status`."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from puppets import (
    FOR_EVER,
    REMOTE_ERROR,
    FaultTest,
    call,
    eventually,
    expect_success,
    machine_puppets,
    names,
    namespaces,
    need_namespaces,
    run,
    status,
    status_field,
    tell,
)


def await_report(job):
    return eventually(lambda: re.search(r"Rank \d+ of communicator .*TUTTI_STALL_WARN.*", job.log()))[0]


class Stall(FaultTest):
    def test_one_report_says_who_has_entered_and_the_slow_rank_then_completes_the_call(self):
        job = self.job(4, TUTTI_STALL_WARN=1).init()
        run(job.ranks, call())
        job[3].stop()
        tell(job.others(2, 3), call(count=77))
        report = await_report(job)
        self.assertIn("in collective 2 (AllReduce, count 77, float32, sum). Ranks 0-1 entered it.", report)
        self.assertRegex(report, f"{names(2, job[2])} did not\\. {names(3, job[3])} did not answer")
        time.sleep(1)
        self.assertEqual(job.log().count("entered it"), 1, job.log())
        job[3].resume()
        tell(job.others(0, 1), call(count=77))
        expect_success(job.ranks)
        run(job.ranks, "state")

    def test_with_a_timeout_it_is_an_error_on_every_rank(self):
        job = self.job(3, 3, TUTTI_TIMEOUT=2).init()
        run(job.ranks, call())
        tell(job.others(0), call())
        pattern = rf"Timed out \(TUTTI_TIMEOUT=2\).* Ranks 1-2 entered it. {names(0, job[0])} did not"
        self.assert_fail(job.others(0), REMOTE_ERROR, pattern)
        self.assertRegex(job[0].await_failure().text, pattern)

    def test_a_job_that_is_suspended_as_a_whole_does_not_time_out(self):
        self.need_host()
        job = self.job(2).init()
        job[0].set(TUTTI_TIMEOUT=2)
        run(job.ranks, "split 0")
        run(job.ranks, call())
        job[0].tell(call())
        time.sleep(0.3)
        job[0].stop()
        time.sleep(2.5)
        job[0].resume()
        time.sleep(0.3)
        job[1].tell(call())
        expect_success(job.ranks)

    def test_a_link_that_is_cut_without_a_reset_is_reported_and_can_come_back(self):
        need_namespaces(self)
        machines = self.keep(namespaces.cluster("abc"))
        job = self.job(puppets=machine_puppets(machines), TUTTI_STALL_WARN=1).init()
        run(job.ranks, call())
        machines["c"].plug(False)
        tell(job.ranks, call())
        eventually(lambda: re.search(r"Ranks 0-1 entered it. Rank 2 on c .* cut off", job.log()))
        machines["c"].plug(True)
        expect_success(job.ranks)

    def test_two_sends_before_their_recvs_complete_if_small_and_else_show_the_cycle(self):
        job = self.job(2, TUTTI_TIMEOUT=3, NCCL_BUFFSIZE=8192).init()
        for kind in ("Send", "Recv"):
            for rank in (0, 1):
                job[rank].tell(call(kind, 10, root=1 - rank))
            expect_success(job.ranks)
        for rank in (0, 1):
            job[rank].tell(call("Send", 1_000_000, root=1 - rank))
        pattern = r"in Send 2 to rank \d.* not called the matching Recv.* cycle: (0 -> 1 -> 0|1 -> 0 -> 1)"
        self.assert_fail(job.ranks, REMOTE_ERROR, pattern)

    def test_a_split_that_a_rank_has_not_entered_is_reported(self):
        job = self.job(3, TUTTI_STALL_WARN=1).init()
        tell(job.others(2), "split 0")
        eventually(lambda: re.search(f"waited 1 s in ncclCommSplit for {names(2, job[2])}", job.log()))
        job[2].tell("split 0")
        expect_success(job.ranks)

    def test_a_split_that_timed_out_leaves_nothing_that_a_shrink_could_take(self):
        job = self.job(3, TUTTI_TIMEOUT=3).init()
        tell(job.others(2), "split 0")
        self.assertEqual([rank.reply().code for rank in job.others(2)], [REMOTE_ERROR] * 2)
        run(job.others(1), "shrink 1")
        run(job.others(1), call())

    def test_an_idle_communicator_wakes_no_thread(self):
        self.need_host()
        job = self.job(2).init()
        run(job.ranks, call())
        ours = ("tutti-mailbox\n", "tutti-status\n")

        def both_threads():
            with contextlib.suppress(
                FileNotFoundError, ProcessLookupError
            ):  # The bootstrap root's thread may be ending.
                tasks = Path(f"/proc/{job[0].pid}/task").iterdir()
                found = [each for each in tasks if (each / "comm").read_text() in ours]
                return len(found) == 2 and found
            return False

        threads = eventually(both_threads)

        def sleeps_for_a_second():
            before = [status_field(thread, "voluntary_ctxt_switches") for thread in threads]
            time.sleep(1)
            return before == [status_field(thread, "voluntary_ctxt_switches") for thread in threads]

        eventually(sleeps_for_a_second)


class Status(FaultTest):
    def test_shows_where_each_rank_stands_and_the_last_calls(self):
        job = self.job(4).init()
        run(job.ranks, call("Broadcast", 5, root=1))
        run(job.ranks, call())
        job[3].stop()
        tell(job.ranks[:2], call())
        text = eventually(lambda: "ranks 0-1: waiting in collective 3" in (out := status(job[2].pid).stdout) and out)
        self.assertRegex(text, r"^Communicator 0x[0-9a-f]+, rank 2 of 4\n")
        self.assertRegex(text, f"{names(2, job[2])}: not waiting; last called collective 2")
        self.assertRegex(text, f"{names(3, job[3])}: did not answer")
        self.assertIn("    collective 1 (Broadcast, count 5, float32, root 1)\n    collective 2 (AllReduce", text)
        job[3].resume()
        tell(job.ranks[2:], call())
        expect_success(job.ranks)

    def test_does_not_disturb_a_running_job(self):
        job = self.job(2).init()
        tell(job.ranks, f"loop 1 {FOR_EVER}")
        eventually(lambda: "Last calls of rank 0" in status(job[0].pid).stdout)
        self.assertFalse(any(puppet.has_replied() for puppet in job.ranks))

    def test_says_why_it_has_no_answer(self):
        for pid, cause in ((os.getpid(), "has no communicator"), (2**31 - 1, "no process"), ("x", "pid")):
            result = status(pid)
            self.assertEqual(result.returncode, 6)
            self.assertIn(cause, result.stderr)

    def test_tells_another_user_nothing(self):
        if os.geteuid() != 0:
            self.skipTest("becoming another user needs root")
        job = self.job(1).init()
        name = f"tutti-status-{os.stat('/proc/self/ns/pid').st_ino}-{job[0].pid}"
        script = (
            "import os, socket, sys; os.setuid(int(sys.argv[2])); ours = socket.socket(socket.AF_UNIX);"
            "ours.connect('\\0' + sys.argv[1]); print(ours.recv(12).decode(), end='')"
        )
        answers = [subprocess.check_output([sys.executable, "-c", script, name, user]) for user in ("0", "65534")]
        self.assertEqual(answers, [b"Communicator", b""])

"""What happens around the end of a communicator: splits and shrinks that cannot complete, aborts, and destroys."""

import time

import chaos
from puppets import INVALID_USAGE, REMOTE_ERROR, FaultTest, Job, call, expect_success, names, on_gpu, run, tell

DEFAULT, ABORT = 0, 1
# Longer than a split or shrink waits before it compares notes with the other ranks.
LONG_WAIT = 1.5


class SplitAndShrink(FaultTest):
    def test_a_dead_rank_ends_a_split_although_another_is_busy_and_all_then_shrink(self):
        job = self.job(4).init()
        job[2].kill()
        tell([job[0], job[3]], "split 0")
        self.assert_fail([job[0], job[3]], REMOTE_ERROR, names(2, job[2]))
        run(job.others(2), "shrink 2")
        run(job.others(2), call())

    def test_a_rank_that_dies_before_a_shrink_is_named_by_the_parents_number_and_can_be_excluded_too(self):
        job = self.job(4).init()
        for rank in (0, 3):
            job[rank].kill()
        tell(job.others(0, 3), "shrink 0")
        self.assert_fail(job.others(0, 3), REMOTE_ERROR, names(3, job[3]))
        run(job.others(0, 3), "shrink 0 3")

    def test_so_is_a_rank_that_fails_the_init_of_the_child(self):
        job = self.job(3).init()
        job[2].set(NCCL_ALGO="Nonsense")
        tell(job.others(0), "shrink 0")
        self.assert_fail([job[1]], INVALID_USAGE, "Rank 2 failed")
        job[2].reply()

    def test_a_revoke_ends_a_split_on_every_rank_that_is_in_it(self):
        job = self.job(3).init()
        job[1].must("revoke-in 300")
        tell(job.others(2), "split 0")
        self.assert_fail([job[1]], INVALID_USAGE, "revoked")
        self.assert_fail([job[0]], REMOTE_ERROR, names(1, job[1]))

    def test_a_split_gives_way_to_a_shrink(self):
        job = self.job(3).init()
        job[1].tell(f"exclude {DEFAULT} 2")
        job[0].tell("split 0")
        self.assert_fail([job[0]], REMOTE_ERROR, f"{names(1, job[1])} has called ncclCommShrink")
        job[0].tell(f"exclude {DEFAULT} 2")
        expect_success(job.others(2))

    def test_survivors_that_exclude_different_ranks_all_fail_and_can_try_again(self):
        job = self.job(4).init()
        for flags in (DEFAULT, ABORT):
            tell([job[0], job[2]], f"exclude {flags} 3")
            job[1].tell(f"exclude {flags} 2 3")
            self.assert_fail(job.others(3), INVALID_USAGE, "must exclude the same ranks.*excludes ranks 2-3")
            run(job.others(3), f"exclude {flags} 3")

    def test_a_rank_that_the_others_took_for_failed_does_not_wait_for_them(self):
        job = self.job(4).init()
        job[2].tell(f"exclude {ABORT} 3")
        run(job.others(2, 3), f"exclude {ABORT} 2 3")
        self.assert_fail([job[2]], INVALID_USAGE, "has excluded it")

    def test_but_a_rank_may_wait_in_the_next_shrink_while_others_are_slow_in_one_without_it(self):
        job = self.job(3).init()
        job[2].tell(f"exclude {DEFAULT} 1")
        job[0].tell(f"exclude {DEFAULT} 2")
        time.sleep(LONG_WAIT)
        job[1].tell(f"exclude {DEFAULT} 2")
        expect_success(job.others(2))
        time.sleep(LONG_WAIT)
        job[0].tell(f"exclude {DEFAULT} 1")
        expect_success(job.others(1))


class FrozenPeer(FaultTest):
    def test_neither_writes_to_nor_succeeds_with_the_buffers_of_a_rank_that_has_aborted(self):
        for seed, kind in enumerate(("AllReduce", "AllReduce", "AllGather", "Broadcast", "AlltoAll")):
            with self.subTest(kind), Job(2, **chaos.ZERO_COPY) as job:
                run(job.init().ranks, "register")
                run(job.ranks, call())
                job[0].must("abort-in 500")
                tell(job.ranks, call(kind, 200_000, verb="hammer"))
                time.sleep(0.2 + seed * 0.013)
                job[1].stop()
                job[0].reply()
                for line in ("join", "reuse"):
                    job[0].must(line)
                job[1].resume()
                self.assert_fail([job[1]], REMOTE_ERROR, f"{names(0, job[0])} has aborted")
                job[0].must("inspect")


class Destroy(FaultTest):
    # More than a receiver's kernel takes of a socket that nobody has read yet, and less than a sender's does.
    COUNT = 100_000

    def send_and_destroy(self, **variables):
        job = self.job(2, 2, NCCL_MAX_NCHANNELS=1, **variables).init()
        for rank, kind in enumerate(("Send", "Recv")):
            job[rank].tell(call(kind, 1, root=1 - rank))
        expect_success(job.ranks)
        job[0].tell(call("Send", self.COUNT, root=1))
        if not job[0].has_replied(10 if on_gpu() else 3):
            self.skipTest("this machine's sockets hold too little")
        job[0].reply()
        job[0].tell("destroy")
        if job[0].has_replied(0.5):
            self.skipTest("this machine's sockets take it all")
        return job

    def test_waits_until_a_late_receiver_has_its_data(self):
        job = self.send_and_destroy()
        job[1].tell(call("Recv", self.COUNT, root=0))
        expect_success(job.ranks)

    def test_fails_if_the_receiver_goes(self):
        job = self.send_and_destroy()
        job[1].kill()
        self.assert_fail([job[0]], REMOTE_ERROR, "rank 1 on .*not delivered")

    def test_fails_at_the_time_limit(self):
        job = self.send_and_destroy(TUTTI_TIMEOUT=3)
        self.assert_fail([job[0]], REMOTE_ERROR, f"TUTTI_TIMEOUT=3.*{names(1, job[1])} has yet to receive")

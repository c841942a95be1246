"""Ranks that are killed, that abort, or that disagree; and healthy jobs that must not be taken for such."""

import time

from puppets import (
    FOR_EVER,
    INT8,
    INT32,
    INVALID_USAGE,
    MAX,
    REMOTE_ERROR,
    SUCCESS,
    FaultTest,
    Job,
    call,
    eventually,
    expect_success,
    group,
    names,
    run,
    tell,
)

# Longer than the health monitor waits before it holds a departure against a call.
LONG_WAIT = 1.5


class Kill(FaultTest):
    def test_survivors_name_a_rank_killed_amid_calls_and_then_shrink_and_carry_on(self):
        for nodes, victim in ((1, 0), (4, 2)):
            with self.subTest(nodes=nodes), Job(4, nodes) as job:
                run(job.init().ranks, "loop 1 20")
                tell(job.ranks, f"loop 2 {FOR_EVER}")
                time.sleep(0.1)
                job[victim].kill()
                self.assert_fail(job.others(victim), REMOTE_ERROR, f"[Rr]ank {victim} on ")
                run(job.others(victim), f"shrink {victim}")
                run(job.others(victim), "loop 3 10")

    def test_a_rank_that_has_no_link_to_the_dead_one_hears_of_it_too(self):
        job = self.job(4).init()
        exchange = (call("Send", root=1), call("Recv", root=0))
        for puppet, line in zip(job.ranks, exchange, strict=False):
            puppet.tell(line)
        expect_success(job.ranks[:2])
        job[1].tell(exchange[1])
        job[0].kill()
        self.assert_fail([job[1]], REMOTE_ERROR, f"{names(0, job[0])} died, and rank 1 waits for it in Recv 2")
        for puppet in job.others(0, 1):
            self.assertRegex(puppet.await_failure().text, f"{names(0, job[0])} died")

    def test_busy_neighbours_of_the_dead_rank_do_not_hide_its_death(self):
        self.need_host()
        job = self.job(12, NCCL_ALGO="Ring").init()
        run(job.ranks, call())
        job[9].kill()
        job[0].tell(call())
        self.assert_fail([job[0]], REMOTE_ERROR, f"{names(9, job[9])} died")

    def test_neither_a_late_rank_nor_a_long_group_hides_it(self):
        receives = group(*(call("Recv", 1, root=peer) for peer in (1, 2)))
        for first, line in (
            (call("Gather"), call("Gather")),
            (None, receives),
            (None, group(receives, *[call("Send", 1, root=1)] * 2500)),
        ):
            with self.subTest(line[:40]), Job(3) as job:
                job.init()
                if first:
                    run(job.ranks, first)
                else:
                    tell(job.others(0), call("Send", 1, root=0))
                    job[0].tell(receives)
                    expect_success(job.ranks)
                job[2].kill()
                job[0].tell(line)
                self.assert_fail([job[0]], REMOTE_ERROR, f"{names(2, job[2])} died")

    def test_a_death_is_noticed_in_the_replay_of_a_graph(self):
        self.need_gpu()
        job = self.job(3).init()
        run(job.ranks, call(verb="graph"))
        run(job.ranks, "graph")
        job[2].kill()
        tell(job.others(2), "graph")
        self.assert_fail(job.others(2), REMOTE_ERROR, f"{names(2, job[2])} died.*in a graph")


class Abort(FaultTest):
    def test_from_another_thread_frees_the_stream_and_the_others_can_shrink(self):
        job = self.job(4).init()
        run(job.ranks, call())
        job[1].must("abort-in 200")
        tell(job.others(3), call())
        self.assertNotEqual(job[1].reply().code, SUCCESS)
        self.assertLess(float(job[1].must("join")), 10)
        self.assert_fail(job.others(1, 3), REMOTE_ERROR, f"{names(1, job[1])} has aborted")
        job[3].await_failure()
        run(job.others(1), "shrink 1")
        run(job.others(1), "loop 1 10")

    def test_during_init_ends_the_init_of_the_others(self):
        job = self.job(3)
        job[1].must("abort-in 500")
        job.start_init([0, 1])
        self.assert_fail([job[1]], INVALID_USAGE, "aborted")
        self.assertLess(float(job[1].must("join")), 10)
        # A very slow rank 1 is aborted before it has checked in, and then nobody knows that it was there.
        if job[0].has_replied(10):
            self.assert_fail([job[0]], REMOTE_ERROR, f"{names(1, job[1])} gave up or was aborted during init")

    def test_needs_neither_a_stopped_peer_nor_another_communicator_that_is_stuck(self):
        job = self.job(2)
        for number in (0, 1):
            run(job.ranks, f"use {number}")
            run(job.init().ranks, call())
        job[1].stop()
        job[0].must("abort-in 300")
        job[0].must("use 0")
        job[0].tell(call())
        eventually(lambda: "The abort has returned" in job[0].log())
        self.assertFalse(job[0].has_replied())
        job[1].resume()
        job[1].must("use 0")
        job[1].tell(call())
        expect_success(job.ranks)
        job[0].must("use 1")
        self.assertLess(float(job[0].must("join")), 10)


class Mismatch(FaultTest):
    def disagree(self, usual, odd, pattern, nodes=1):
        """Rank 2 is the odd one. The links exist, so that nothing but the data path stands between the ranks."""
        with self.subTest(pattern), Job(4, nodes) as job:
            run(job.init().ranks, usual)
            tell(job.others(2), usual)
            job[2].tell(odd)
            pattern = f"Collective 2 differs in its {pattern}".replace("ODD", names(2, job[2]))
            self.assert_fail(job.ranks, INVALID_USAGE, pattern, may_finish=True)

    def test_each_field_is_named_with_the_odd_rank(self):
        self.disagree(call(), call("AllGather"), "kind: ODD called AllGather; ranks 0-1, 3 called AllReduce")
        self.disagree(call(), call(datatype=INT32), "datatype: ODD .*int32; ranks 0-1, 3 .*float32")
        self.disagree(call(), call(op=MAX), "op: ODD .*max; ranks 0-1, 3 .*sum")
        self.disagree(call("Broadcast"), call("Broadcast", root=2), "root: ODD .*root 2; ranks 0-1, 3 .*root 0")
        self.disagree(call("AlltoAll"), call("AlltoAll", datatype=INT32), "datatype: ODD called AlltoAll")

    def test_a_count_that_is_short_by_two_is_found_over_each_transport(self):
        for nodes in (1, 4):
            self.disagree(call(count=409600), call(count=409598), "count: ODD .* 409598; ranks 0-1, 3 .* 409600", nodes)

    def test_is_found_even_when_nobody_waits(self):
        job = self.job(2).init()
        for root in (0, 1):
            run(job.ranks, call("Broadcast", root=root))
        for rank in (0, 1):
            job[rank].tell(call("Broadcast", root=rank))
        self.assert_fail(job.ranks, INVALID_USAGE, "Collective 3 differs in its root", may_finish=True)

    def test_what_a_second_root_has_sent_is_not_taken_for_the_next_call(self):
        for algorithm, protocol, nodes in (
            ("OneShot", "LL", 1),
            ("OneShot", "Simple", 1),
            ("Ring", "LL128", 1),
            ("Ring", "Simple", 2),
        ):
            with (
                self.subTest(algorithm=algorithm, protocol=protocol),
                Job(2, nodes, NCCL_ALGO=algorithm, NCCL_PROTO=protocol) as job,
            ):
                job.init()
                for root in (0, 1):
                    run(job.ranks, call("Broadcast", root=root))
                for rank in (0, 1):
                    job[rank].ask(call("Broadcast", root=rank))
                job[1].tell(call("Broadcast", root=0))
                self.assert_fail([job[1]], INVALID_USAGE, "Collective 3 differs in its root")

    def test_nor_is_what_a_second_root_has_sent_from_a_graph(self):
        self.need_gpu()
        job = self.job(2).init()
        for root in (0, 1):
            run(job.ranks, call("Broadcast", root=root))
        for rank in (0, 1):
            job[rank].must(call("Broadcast", root=rank, verb="graph"))
        for puppet in job.ranks:
            puppet.ask("graph")
        job[1].tell(call("Broadcast", root=0))
        self.assert_fail([job[1]], INVALID_USAGE, "Collective 3 differs in its root")

    def test_is_found_after_a_capture_although_a_rank_is_idle(self):
        self.need_gpu()
        # The second needs links that its peer never offers.
        for odd, field in ((call(count=999), "count"), (call("Gather"), "kind")):
            with self.subTest(field), Job(3) as job:
                run(job.init().ranks, call(verb="graph"))
                for _ in range(2):
                    run(job.ranks, "graph")
                job[0].tell(call())
                job[1].tell(odd)
                self.assert_fail(job.others(2), INVALID_USAGE, f"Collective 3 differs in its {field}")

    def test_captures_that_wait_for_different_links_fail(self):
        self.need_gpu()
        job = self.job(2, NCCL_ALGO="Ring;Broadcast:Tree").init()
        job[0].tell(call(verb="graph"))
        job[1].tell(call("Broadcast", verb="graph"))
        self.assert_fail(job.ranks, INVALID_USAGE, "Collective 1 differs in its kind")

    def test_an_empty_collective_keeps_its_place_and_waits_for_nobody(self):
        job = self.job(2).init()
        run(job.ranks, call())
        for puppet in job.ranks:
            puppet.must(call(count=0))
        run(job.ranks, call())
        job[0].must(call(count=0))
        tell(job.ranks, call())
        self.assert_fail(job.ranks, INVALID_USAGE, "Collective 4 differs in its count.*every rank must issue")

    def test_an_empty_recv_waits_for_an_empty_send_and_takes_no_other(self):
        for nodes in (1, 2):
            with self.subTest(nodes=nodes), Job(2, nodes) as job:
                job.init()
                for pause in (0, 0.3):
                    job[1].tell(call("Recv", 0, root=0))
                    self.assertFalse(job[1].has_replied(pause))
                    job[0].tell(call("Send", 0, root=1))
                    expect_success(job.ranks)
                job[0].tell(call("Send", 0, root=1))
                job[1].tell(call("Recv", 1, datatype=INT8, root=0))
                self.assert_fail([job[1]], INVALID_USAGE, "Send 3 and its Recv differ in size")

    def test_a_root_that_has_finished_and_gone_is_still_found_out(self):
        job = self.job(3).init()
        run(job.ranks, call("Broadcast", count=10))
        job[0].must(call("Broadcast", count=12))
        job[0].must("destroy")
        tell(job.others(0), call("Broadcast", count=10))
        self.assert_fail(job.others(0), INVALID_USAGE, f"differs in its count: {names(0, job[0])} .* count 12")

    def test_a_send_and_its_recv_that_differ_in_size_fail_on_both_sides(self):
        for nodes, sent in ((1, 1002), (2, 500)):
            with self.subTest(nodes=nodes), Job(2, nodes) as job:
                job.init()[0].tell(call("Send", sent, root=1))
                job[1].tell(call("Recv", 1000, root=0))
                pattern = f"Send 1 and its Recv differ in size: {names(0, job[0])} sends {4 * sent} .* receives 4000"
                self.assert_fail(job.ranks, INVALID_USAGE, pattern, may_finish=True)

    def test_graphs_that_differ_fail_when_they_are_replayed(self):
        self.need_gpu()
        job = self.job(2).init()
        run(job.ranks, call())
        for rank in (0, 1):
            job[rank].tell(call(count=1000 + rank, verb="graph"))
        expect_success(job.ranks)
        run(job.ranks, "state")
        tell(job.ranks, "graph")
        self.assert_fail(job.ranks, INVALID_USAGE, "Collective 2 differs in its count")


class HealthyJob(FaultTest):
    def test_a_root_may_leave_while_others_wait_for_a_slow_rank(self):
        job = self.job(4, NCCL_ALGO="Ring").init()
        run(job.ranks, call("Broadcast"))
        job[0].must(call("Broadcast"))
        job[0].exit(with_handlers=True)
        job[1].must(call("Broadcast"))
        job[1].must("destroy")
        job[3].tell(call("Broadcast"))
        time.sleep(LONG_WAIT)
        job[2].tell(call("Broadcast"))
        expect_success(job.others(0, 1))
        run(job.others(0, 1), "state")
        self.assertEqual(job.log(), "")

    def test_ranks_may_go_on_among_themselves_when_others_have_vanished_or_aborted(self):
        job = self.job(4).init()
        run(job.ranks, call())
        exchanges = [group(call("Send", root=peer), call("Recv", root=peer)) for peer in (1, 0)]
        job[2].exit(with_handlers=False)
        job[3].must("abort")
        for pause in (0, LONG_WAIT):
            job[0].tell(exchanges[0])
            time.sleep(pause)
            job[1].tell(exchanges[1])
            expect_success(job.ranks[:2])
        run(job.ranks[:2], "state")
        self.assertEqual(job.log(), "")

    def test_ranks_may_leave_by_exit_without_handlers_while_the_root_waits_for_a_late_one(self):
        for line in (call("Gather", 4), call("Reduce", 4)):
            with self.subTest(line), Job(3) as job:
                run(job.init().ranks, line)
                job[0].tell(line)
                job[1].must(line)
                job[1].exit(with_handlers=False)
                time.sleep(LONG_WAIT)
                job[2].tell(line)
                expect_success(job.others(1))

    def test_the_recvs_of_a_group_may_be_served_in_any_order_over_sockets(self):
        self.need_host()
        job = self.job(4, 4).init()
        for count, order in ((1, (1, 3)), (4_000_000, (1, 3)), (4_000_000, (3, 1))):
            job[0].tell(group(call("Recv", count, root=1), call("Recv", count, root=3)))
            for rank in order:
                job[rank].tell(call("Send", count, root=0))
                if count > 1:
                    expect_success([job[rank]])
            expect_success([job[0]] if count > 1 else job.others(2))

    def test_but_a_call_that_a_departed_rank_never_made_is_an_error(self):
        job = self.job(3).init()
        run(job.ranks, call())
        job[2].must("destroy")
        tell(job.others(2), call())
        self.assert_fail(job.others(2), REMOTE_ERROR, f"{names(2, job[2])} has destroyed .* collective 2 ")

    def test_one_rank_may_replay_a_graph_of_what_another_calls(self):
        self.need_gpu()
        job = self.job(2).init()
        for line in (call(), call(count=50)):
            run(job.ranks, line)
        job[0].must(call(verb="graph"))
        for pause in (0, 0, LONG_WAIT):
            job[0].tell("graph")
            time.sleep(pause)
            job[1].tell(call())
            expect_success(job.ranks)
        job[0].tell(call(count=50))
        time.sleep(LONG_WAIT)
        job[1].tell(call(count=50))
        expect_success(job.ranks)
        self.assertEqual(job.log(), "")

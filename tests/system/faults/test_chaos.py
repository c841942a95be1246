"""A short run of chaos.py, and a job of many ranks."""

import chaos
from puppets import FaultTest, call, run


class Chaos(FaultTest):
    def test_no_rank_hangs_and_no_wrong_result_passes(self):
        self.assertEqual({chaos.play_seed(seed)[0] for seed in range(14)}, set(chaos.injuries()))

    def test_thirty_two_ranks_on_eight_nodes_finish_an_all_reduce(self):
        self.need_host()
        run(self.job(32, 8).init().ranks, call(count=10_000))

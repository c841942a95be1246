"""Algorithms that are written in Python are proved, drawn, simulated and run."""

import json
import random
import runpy
import unittest
from pathlib import Path

import tutti
from test_arrays import check_collective, np

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "algorithms.py"


def at_random(name, seed):
    """An algorithm that is right, but sends each chunk by random ways and adds in a random order."""
    about = tutti.schedule.COLLECTIVES[name]

    def wander(s):
        choice = random.Random(seed)

        def carry(value, rank):
            for stop in choice.sample(range(s.ranks), choice.randrange(3)):
                value = value.send(stop)
            return value.send(rank)

        sources = [s.root] if about.reads_only_root else range(s.ranks)
        for chunk in range(s.ranks if about.splits_input else 1 if about.joins_output else 5):
            values = [s.input(rank, chunk) for rank in sources]
            while about.reduces and len(values) > 1:
                choice.shuffle(values)
                values.append(carry(values.pop(), values[-1].rank) + values.pop())
            targets = [chunk] if about.splits_input else [s.root] if about.writes_only_root else range(s.ranks)
            for value in values:
                for rank in targets:
                    carry(value, rank).store()

    return tutti.Algorithm(name, wander)


@tutti.algorithm("all_reduce")
def two_shot(s):
    for chunk in range(s.ranks):
        total = sum(s.input(rank, chunk).send(chunk) for rank in range(s.ranks))
        for rank in range(s.ranks):
            total.send(rank).store()


@tutti.algorithm("all_reduce")
def tree(s):
    def up(rank):
        return sum((up(child).send(rank) for child in (2 * rank + 1, 2 * rank + 2) if child < s.ranks), s.input(rank))

    totals = [up(0).store()]
    for rank in range(1, s.ranks):
        totals.append(totals[(rank - 1) // 2].send(rank).store())


def lanes_of(schedule, rank):
    return json.loads(schedule.text)["ranks"][rank]["lanes"]


@unittest.skipIf(np is None, "needs NumPy")
class Builder(unittest.TestCase):
    def test_the_examples_are_right_for_any_number_of_ranks(self):
        example = runpy.run_path(EXAMPLE, run_name="__main__")
        for ranks, nodes in ((1, 1), (2, 2), (9, 3), (64, 8)):
            for algorithm in (example["ring"], example["two_level"]):
                self.assertEqual(algorithm(ranks, nodes=nodes).verify().ranks, ranks)
        self.assertEqual([len(lane) for lane in lanes_of(example["ring"](8), 3)], [2 * 8 - 1])
        ring, two_level = (example[name](32, nodes=4).simulate(sizes=[1024])[1024] for name in ("ring", "two_level"))
        self.assertLess(2 * two_level, ring)

    def test_any_right_algorithm_gets_an_order_lanes_and_scratch_that_work(self):
        for name, about in tutti.schedule.COLLECTIVES.items():
            root = 1 if about.has_root else 0
            for seed in range(25):
                with self.subTest(name, seed=seed):
                    at_random(name, seed)(2 + seed % 6, root=root).verify()
            check_collective(name, 4, root=root, using=at_random(name, 99))

    def test_the_root_may_be_one_of_numpys_integers(self):
        check_collective("broadcast", 3, root=np.int64(2), using=at_random("broadcast", 1))

    def test_a_tree_gets_a_lane_for_each_way(self):
        self.assertEqual([len(lane) for lane in lanes_of(tree(15).verify(), 1)], [1, 1])
        check_collective("all_reduce", 7, using=tree)

    def test_two_shot_keeps_the_all_pairs_shape_which_has_no_limit_on_peers(self):
        self.assertEqual(len(lanes_of(two_shot(40).verify(), 0)[0]), 2 * 39 + 1)

    def test_a_wrong_algorithm_is_blamed_on_its_line(self):
        def forgets_a_rank(s):
            total = s.input(0) + s.input(1).send(0)
            for rank in range(s.ranks):
                total.send(rank).store()  # here

        def adds_twice(s):
            total = s.input(0) + s.input(1).send(0)
            total += s.input(1).send(0)  # here

        def adds_across_ranks(s):
            (s.input(0) + s.input(1)).store()  # here

        def sends_too_far(s):
            s.input(0).send(s.ranks)  # here

        def stores_on_one_rank(s):  # here
            sum(s.input(rank).send(0) for rank in range(s.ranks)).store()

        for function, cause in (
            (forgets_a_rank, "rank 2"),
            (adds_twice, "rank 1 to chunk 0 a second time"),
            (adds_across_ranks, "Send one to the other"),
            (sends_too_far, "no rank 3"),
            (stores_on_one_rank, ""),
        ):
            with self.assertRaisesRegex(tutti.ScheduleError, rf"(?s)test_builder.py:\d+: .*{cause}.*# here$"):
                tutti.Algorithm("all_reduce", function)(3).verify()

    def test_it_is_shown_in_a_terminal_and_in_a_notebook(self):
        picture = two_shot(4, nodes=2).show()
        self.assertIn("2 steps and 24 messages", repr(picture))
        self.assertRegex(picture._repr_svg_(), "(?s)<svg.*node 1")
        self.assertIn("<iframe srcdoc=", picture._repr_html_())

    def test_saved_text_is_read_back_or_refused_with_the_cause(self):
        text = tree(3).text
        for saved in (text, "\ufeff" + text, text.replace("AllReduce", "allreduce")):
            self.assertEqual(tutti.Schedule(saved).verify().ranks, 3)
        for wrong, cause in (
            (text[:-1], "end of input"),
            (text.replace("AllReduce", "AllRedux"), "one of .*AllReduce"),
            (text.replace('"name"', '"title"'), "title"),
            ("[]", "object"),
        ):
            with self.assertRaisesRegex(tutti.Error, cause):
                tutti.Schedule(wrong)

    def test_a_schedule_must_fit_the_call(self):
        with self.assertRaisesRegex(ValueError, "all_reduce on 3 ranks .* this call is all_reduce on 2"):
            check_collective("all_reduce", 2, using=tree(3))
        with self.assertRaisesRegex(tutti.Error, "The known ones are"):
            tree(3).simulate("abacus")

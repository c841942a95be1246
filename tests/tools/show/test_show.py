"""`tutti show`, against the textbook counts of steps and bytes."""

import json
import re
from xml.etree import ElementTree

from schedule_harness import EXAMPLE, TWO_LEVELS, USAGE, WRONG, StudyTest, generate, halving_doubling, steps_of


def transfers(text):
    """Each row as (step, sender, receiver, chunk)."""
    return [tuple(map(int, row)) for row in re.findall(r"^ *(\d+) +(\d+) +-> +(\d+) +(\d+)", text, re.MULTILINE)]


class ShowTest(StudyTest):
    def test_a_ring_passes_each_chunk_one_place_on_at_each_step(self):
        for ranks in (2, 4, 7):
            text = self.succeeds(f"tutti show all_reduce --algo ring --ranks {ranks}")
            hops = range(1, 2 * ranks - 1)
            expected = [(hop, rank, (rank + 1) % ranks, (rank - hop) % ranks) for hop in hops for rank in range(ranks)]
            self.assertEqual(transfers(text), expected)
            self.assertIn(f"{len(hops)} steps and {len(expected)} messages", text)

    def test_the_totals_follow_the_size(self):
        text = self.succeeds("tutti show all_reduce --ranks 4 --size 8M")
        self.assertIn("4 chunks of 2 MiB, so all ranks send 48 MiB, and the busiest 12 MiB (1.5 x the buffer)", text)

    def test_a_row_says_whose_inputs_a_message_holds_and_what_becomes_of_it(self):
        text = self.succeeds("tutti show all_reduce --ranks 4")
        self.assertRegex(text, r"\n +2 +0 +-> +1 +2 +ranks 0, 3 +adds, passes on\n")
        self.assertRegex(text, r"\n +6 +0 +-> +1 +2 +ranks 0-3 +keeps\n")

    def test_a_tree_is_logarithmic_in_the_nodes_and_a_chain_within_one(self):
        self.assertIn("8 steps and 30 messages", self.succeeds("tutti show all_reduce --algo tree --ranks 16"))
        self.assertIn("30 steps and", self.succeeds("tutti show all_reduce --algo tree --ranks 16 --nodes 1"))

    def test_direct_has_two_forms(self):
        pairs = [(sender, receiver) for sender in range(3) for receiver in range(3) if sender != receiver]
        one = self.succeeds("tutti show all_reduce --ranks 3 --algo one-shot")
        self.assertCountEqual(transfers(one), [(1, sender, receiver, 0) for sender, receiver in pairs])
        two = self.succeeds("tutti show all_reduce --ranks 3 --algo TwoShot")
        self.assertCountEqual(transfers(two), [(1, a, b, b) for a, b in pairs] + [(2, a, b, a) for a, b in pairs])
        self.assertEqual(two, self.succeeds("tutti show all_reduce --ranks 3 --algo direct"))

    def test_halving_doubling_sends_a_rings_bytes_in_fewer_steps(self):
        text = self.succeeds("tutti show --file", EXAMPLE)
        self.assertIn("4 steps and 24 messages", text)
        partners = {(number, sender ^ receiver) for number, sender, receiver, _ in transfers(text)}
        self.assertEqual(partners, {(1, 2), (2, 1), (3, 1), (4, 2)})

    def test_the_logarithmic_algorithms_take_seven_steps_on_128_ranks(self):
        for flags, steps in {
            "all_reduce --algo RecursiveDoubling": 7,
            "all_reduce --algo HalvingDoubling": 14,
            "all_gather --algo HalvingDoubling": 7,
            "reduce_scatter --algo HalvingDoubling": 7,
            "all_gather --algo Bruck": 7,
            "alltoall --algo Bruck": 7,
            "all_gather --algo PAT": 7,
            "reduce_scatter --algo PAT": 7,
        }.items():
            with self.subTest(flags):
                self.assertIn(f"\n{steps} steps and", self.succeeds(f"tutti show {flags} --ranks 128 --size 1K"))

    def test_pat_keeps_little_scratch_when_large(self):
        text = self.succeeds("tutti show reduce_scatter --algo PAT --ranks 128 --size 8G")
        self.assertRegex(text, r"\n127 steps and .* Each rank has 7 chunks of scratch")

    def test_a_row_names_all_chunks_of_a_range_and_what_is_kept_in_scratch(self):
        text = self.succeeds("tutti show reduce_scatter --algo HalvingDoubling --ranks 8")
        self.assertRegex(text, r"\n +1 +0 +-> +1 +1,3,5,7 +rank 0 +adds, keeps in scratch\n")
        self.assertRegex(text, r"\n +3 +0 +-> +4 +4 +ranks 0-3 +adds, keeps\n")

    def test_a_hand_over_has_a_row(self):
        text = self.succeeds("tutti show --file", TWO_LEVELS)
        self.assertRegex(text, r"\n +1 +4 +-> +4 +2-3 +ranks 3-5 +lane 0 to lane 1, which keeps in scratch\n")
        self.assertRegex(text, r"\n +3 +4 +-> +4 +2-3 +ranks 0-5 +lane 1 to lane 0, which keeps, passes on\n")

    def test_the_stored_examples_are_what_their_scripts_print(self):
        self.assertEqual(json.loads(EXAMPLE.read_text()), halving_doubling(4))
        self.assertEqual(json.loads(TWO_LEVELS.read_text()), generate("hierarchical.py", 2, 3))

    def test_a_file_is_written_again_as_version_2_with_the_same_steps(self):
        self.assertEqual(self.succeeds("tutti show --json --file", TWO_LEVELS), TWO_LEVELS.read_text())
        upgraded = EXAMPLE.read_text().replace('"version": 1', '"version": 2')
        self.assertEqual(self.succeeds("tutti show --json --file", EXAMPLE), upgraded)

    def test_a_wrong_schedule_is_shown_as_far_as_it_goes(self):
        broken = self.built_in("all_reduce --ranks 3")
        steps_of(broken, 0)[0]["to"] = ["output"]
        text = self.fails(WRONG, "this schedule is wrong", "tutti show --file", self.save(broken))
        self.assertEqual(transfers(text)[:2], [(1, 1, 2, 0), (1, 2, 0, 1)])

    def test_a_name_stays_text_in_the_picture(self):
        name = '</text><script>"&amp; é'
        picture = self.folder / "picture.svg"
        self.succeeds("tutti show --svg", picture, "--file", self.save({**halving_doubling(2), "name": name}))
        self.assertIn(f"{name}: AllReduce on 2 ranks", ElementTree.parse(picture).getroot().itertext())

    def test_bad_flags_are_named(self):
        for flags, cause in {
            "": "needs a collective",
            "all_redus": "'all_redus' is not a collective. Choose among all_reduce",
            "send": "'send' is not a collective",
            "all_gather --algo tree": "AllGather has no algorithm 'tree'. It has: ring",
            "reduce --root 4": "the ranks are 0 to 3",
            "all_reduce --root 1": "AllReduce has no root",
            "all_reduce --ranks 0": "--ranks",
            "all_reduce --nodes 5": "more than the 4 ranks",
            "all_reduce --file x": "excludes",
            f"all_reduce --html {self.folder}/absent/page.html": "absent/page.html: No such file",
        }.items():
            with self.subTest(flags):
                self.fails(USAGE, cause, f"tutti show {flags}")

    def test_an_output_that_is_a_link_stays_one(self):
        picture, link = self.save(b"old", "picture.svg"), self.folder / "link.svg"
        link.symlink_to(picture)
        self.succeeds("tutti show broadcast --svg", link)
        self.assertEqual((link.is_symlink(), picture.read_text()[:4]), (True, "<svg"))
        self.assertEqual(sorted(self.folder.iterdir()), [link, picture])

"""`tutti verify`: what it proves, the errors that it finds, and the files that it refuses."""

import json

from schedule_harness import (
    EXAMPLE,
    TWO_LEVELS,
    UNSUPPORTED,
    USAGE,
    WRONG,
    StudyTest,
    generate,
    halving_doubling,
    schedule,
    step,
    steps_of,
)


class VerifyTest(StudyTest):
    def refuses(self, code, cause, document):
        self.fails(code, cause, "tutti verify", self.save(document))

    def test_it_proves_what_show_prints(self):
        rooted = ["broadcast", "reduce", "broadcast --algo tree", "reduce --algo tree", "gather", "scatter"]
        others = ["all_reduce", "all_reduce --algo tree --channel 1", "all_gather", "reduce_scatter", "alltoall"]
        others += ["all_reduce --algo oneshot", "all_reduce --algo twoshot", "alltoall --algo pairwise"]
        others += ["all_reduce --algo recursivedoubling", "all_reduce --algo halvingdoubling", "alltoall --algo bruck"]
        others += ["all_gather --algo bruck", "reduce_scatter --algo pat", "reduce_scatter --algo pat --size 1G"]
        for flags in others + [f"{flags} --root 3" for flags in rooted]:
            with self.subTest(flags):
                document = self.built_in(f"{flags} --ranks 5")
                verdict = self.succeeds("tutti verify", self.save(document))
                self.assertIn(f"is a correct {document['collective']} on 5 ranks", verdict)

    def test_it_proves_halving_doubling(self):
        self.assertIn("correct AllReduce on 4 ranks", self.succeeds("tutti verify", EXAMPLE))
        for ranks in (2, 32):
            self.assertIn(f"on {ranks} ranks", self.succeeds("tutti verify", self.save(halving_doubling(ranks))))

    def test_it_proves_the_two_level_example(self):
        self.assertIn("correct AllReduce on 6 ranks", self.succeeds("tutti verify", TWO_LEVELS))
        self.assertIn("on 32 ranks", self.succeeds("tutti verify", self.save(generate("hierarchical.py", 4, 8))))

    def test_it_says_when_a_file_gets_the_all_pairs_kernels(self):
        for algorithm, is_lowered in (("twoshot", True), ("ring", False)):
            verdict = self.succeeds("tutti verify", self.save(self.built_in(f"all_reduce --algo {algorithm}")))
            self.assertEqual("all-pairs shape" in verdict, is_lowered)

    def test_the_example_runs_and_is_explained(self):
        variables = {"TUTTI_SCHEDULE_FILE": str(EXAMPLE), "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING"}
        self.assertIn("Algo CUSTOM", self.succeeds("all_reduce_perf --share-gpus -g 4 -e 4M -b 4 -f 32", **variables))
        plan = self.succeeds("tutti explain all_reduce --ranks 4 --size 1M --json", TUTTI_SCHEDULE_FILE=str(EXAMPLE))
        self.assertEqual({each["algorithm"] for each in json.loads(plan)["candidates"]}, {"Custom"})

    def test_it_shows_the_wrong_chunk(self):
        document = halving_doubling(2)
        steps_of(document, 0)[1]["from"] = [1]
        self.refuses(WRONG, "chunk 0 of rank 0 holds rank 1 chunk 0, not rank 0 chunk 0 + rank 1 chunk 0", document)

    def test_it_shows_the_deadlock(self):
        document = halving_doubling(2)
        for rank in (0, 1):
            steps_of(document, rank).reverse()
        self.refuses(WRONG, "Deadlock. Rank 0 lane 0 step 0 waits for data from rank 1. Rank 1", document)

    def test_a_sum_that_doubles_for_ever_is_cut_short(self):
        def lane(other):
            return [step(0, ["input"], ["output"])] + [
                step(0, ["output"], [other]),
                step(0, ["output", other], ["output"]),
            ] * 99

        self.refuses(WRONG, "more than there are ranks", schedule("AllReduce", 1, [lane(1)], [lane(0)]))

    def test_it_names_the_step_that_an_executor_cannot_hold(self):
        def star(ranks, *lanes):
            leaves = [[[step(0, [0], ["output"])]]] * (ranks - 1)
            return schedule(
                "Broadcast", 1, [[step(0, ["input"], to) for to in lane] for lane in lanes], *leaves, root=0
            )

        most = [[*range(1, 15)], [*range(15, 29)], ["output", 29, 30, 31, 32]]
        self.succeeds("tutti verify", self.save(star(33, most)))
        self.refuses(UNSUPPORTED, "step 3 brings its lane to 33 links", star(34, [[33], *most]))
        self.refuses(
            UNSUPPORTED, "Rank 0 lane 0 step 1 has 17 sources and", star(17, [[16], ["output", *range(1, 16)]])
        )
        three_lanes = star(18, [[*range(1, 15)], ["output", 15, 16, 17]], [], [])
        self.refuses(UNSUPPORTED, "step 1 brings its lane to 17 links", three_lanes)
        self.refuses(UNSUPPORTED, "It has 5 lanes", star(2, [["output", 1]], [], [], [], []))

    def test_lanes_may_not_be_ordered_by_a_chunk_that_could_be_empty(self):
        # Rank 0's second lane reads chunk 0 of the output, and only chunk 1's round trip tells it that that is there.
        first = [step(0, ["input", 1], ["output"], True), step(1, ["input"], [1])]
        second = [step(1, [2], ["output"]), step(0, ["output"], [2])]
        middle = [
            step(0, ["input", 2], [0]),
            step(1, ["input", 0], [2]),
            step(1, [2], ["output"]),
            step(0, [2], ["output"]),
        ]
        end = [step(0, ["input"], [1]), step(1, ["input", 1], ["output", 0, 1], True), step(0, [0], ["output", 1])]
        document = schedule("AllReduce", 2, [first, second], [middle], [end])
        self.refuses(UNSUPPORTED, "Rank 0 lane 1 step 1 uses memory that lane 0 step 0 writes", document)

    def test_a_buffer_of_one_block_may_be_used_under_two_chunk_numbers(self):
        def lane(own):
            return [
                step(1 - own, ["input"], [1 - own]),
                step(own, ["input", 1 - own], ["output"], True),
                step(1 - own, ["output"], ["output"]),
            ]

        self.succeeds("tutti verify", self.save(schedule("ReduceScatter", 2, [lane(0)], [lane(1)])))

    def refuses_each_change(self, sample, changes):
        for path, value, cause in changes:
            with self.subTest(path):
                parent = document = json.loads(sample.read_text())
                *keys, last = [int(key) if key.isdigit() else key for key in path.split()]
                for key in keys:
                    parent = parent[key]
                parent[last] = value
                self.refuses(USAGE, cause, document)

    def test_a_bad_value_is_refused_with_its_place(self):
        changes = [
            ("version", 3, "version is 3, but must be from 1 to 2, which are the versions that this Tutti reads"),
            ("scratch", 1, 'has the unknown key "scratch"'),
            ("ranks 1 lanes 0 2 chunk", {"first": 0, "count": 2}, "chunk is an object, but must be a whole number"),
            ("format", "other", 'format is "other", but must be "tutti-schedule"'),
            ("collective", "Send", 'collective is "Send", but must be one of Broadcast,'),
            ("collective", "Reduce", 'the top level lacks "root"'),
            ("root", 0, "root is given, but AllReduce has none"),
            ("name", "\x1b[2J", r'name is "\u001b[2J", but must be text'),
            ("chunks", 1 << 40, "chunks is 1099511627776, but must be a whole number from 1 to 1024"),
            ("chunks", (1 << 64) - 1, "must be a whole number from 1 to 1024"),
            ("ranks", [], "ranks has 0 entries, but must have 1 to 256"),
            ("ranks 1 rank", 0, "ranks[1].rank is 0, but must be 1"),
            ("ranks 1 lanes", {}, "ranks[1].lanes is an object, but must be a list"),
            ("ranks 1 lanes 0", [0] * 5000, "ranks[1].lanes[0] has 5000 entries"),
            ("ranks 1 lanes 0 2 chunk", -1, "ranks[1].lanes[0][2].chunk is -1"),
            ("ranks 1 lanes 0 2 chunk", 1.5, "ranks[1].lanes[0][2].chunk is 1.5"),
            ("ranks 1 lanes 0 2 chunk", (1 << 64) - 1, "ranks[1].lanes[0][2].chunk is 18446744073709551615"),
            ("ranks 1 lanes 0 2 to", ["input"], 'to[0] is "input", but must be "output" or a rank from 0 to 3'),
            ("ranks 1 lanes 0 2 from", ["input", 4], "ranks[1].lanes[0][2].from[1] is 4"),
            ("ranks 1 lanes 0 2 completes", True, 'ranks[1].lanes[0][2] has the unknown key "completes"'),
            ("ranks 1 lanes 0 2 complete", 1, "complete is 1, but must be true or false"),
        ]
        self.refuses_each_change(EXAMPLE, changes)

    def test_a_bad_value_of_version_2_is_refused_with_its_place(self):
        changes = [
            ("sums", "fp64", 'sums is "fp64", but must be "element" or "fp32"'),
            ("scratch", 0, 'ranks[0].lanes[1][0].to[0] is scratch, but the top level gives no "scratch" chunks'),
            ("scratch", 1025, "scratch is 1025, but must be a whole number from 0 to 1024"),
            ("more_channels", [[]], "more_channels[0] has 0 entries, but must have 6"),
            ("ranks 1 lanes 0 0 chunk", {"first": 0}, 'ranks[1].lanes[0][0].chunk lacks "count"'),
            ("ranks 1 lanes 0 0 chunk first", 6, "chunk.first is 6, but must be a whole number from 0 to 5"),
            ("ranks 1 lanes 0 0 chunk count", 0, "chunk.count is 0"),
            ("ranks 1 lanes 0 0 chunk run", 0, "chunk.run is 0"),
            ("ranks 1 lanes 0 0 chunk step", 2, 'has the unknown key "step". Valid there: first, count, stride, run'),
            (
                "ranks 1 lanes 1 1 from",
                [{"scratch": 2}],
                "from[0].scratch is 2, but must be a whole number from 0 to 1",
            ),
            ("ranks 1 lanes 1 1 to", [{"input": 0}], 'to[0] is an object, but must be "output", "scratch"'),
            ("ranks 1 lanes 1 1 to", [{"lane": -1}], "to[0].lane is -1"),
        ]
        self.refuses_each_change(TWO_LEVELS, changes)

    def test_bad_text_is_refused_with_its_place(self):
        text = EXAMPLE.read_bytes()
        for broken, cause in [
            (b"", "schedule.json: not JSON: parse error at line 1, column 1"),
            (text.replace(b'"chunks": 4,', b'"chunks": 4'), "parse error at line 7, column 9"),
            (text.replace(b"Recursive", b"R\xe9cursive"), "line 4, column 14"),
            (
                text.replace(b'{"chunk": 3,', b'{"to": [], "chunk": 3,', 1),
                'ranks[0].lanes[0][1] has the key "to" twice',
            ),
            (b"[" * 100000, "is nested more deeply"),
            (b"[]", "the top level is a list, but must be an object"),
            (text + b" " * (16 << 20), "is larger than the 16777216 bytes"),
        ]:
            with self.subTest(cause):
                self.refuses(USAGE, cause, broken)
        self.fails(USAGE, "No such file", "tutti verify", self.folder / "absent.json")
        self.fails(USAGE, "Is a directory", "tutti verify", self.folder)

    def test_comments_a_byte_order_mark_and_crlf_change_nothing(self):
        text = b"\xef\xbb\xbf// Mine.\r\n" + TWO_LEVELS.read_bytes().replace(b"\n", b"\r\n")
        self.assertEqual(self.succeeds("tutti show --json --file", self.save(text)), TWO_LEVELS.read_text())

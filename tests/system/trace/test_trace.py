"""TUTTI_TRACE, on whichever back end the library chooses, held against the schedule that `tutti show` prints."""

import itertools
import json
import re
from collections import Counter, defaultdict
from decimal import Decimal

from harness import on_gpu, run
from schedule_harness import EXAMPLE, StudyTest, steps_of

SIZE = 384 * 1024
ONCE = f"-b {SIZE} -e {SIZE} -n 1 -w 0"
FIRST_VERSION = (
    '[{"ph":"M","name":"tutti-trace","pid":0,"args":{"version":1,"origin":"1798200000000000000","writers":         1}},'
    '\n{"ph":"M","name":"process_name","pid":1,"tid":0,"args":{"name":"comm 1f2e rank 7 of 8 (old:1)"}}\n]\n'
)


def named(tracks, pattern):
    return [event for track in tracks.values() for event in track if re.fullmatch(pattern, event["name"])]


def end(event):
    return event["ts"] + event.get("dur", 0)


class TraceTest(StudyTest):
    def setUp(self):
        super().setUp()
        self.file = self.folder / "trace.json"

    def trace(self, command, **variables):
        """For each rank, the events of each track."""
        self.succeeds(command, TUTTI_TRACE=str(self.file), NCCL_MAX_NCHANNELS="2", **variables)
        events = json.loads(self.file.read_text(), parse_float=Decimal)
        self.assertEqual((events[0]["name"], events[0]["args"]["version"]), ("tutti-trace", 1))
        names = {(each["pid"], each.get("tid")): each["args"].get("name") for each in events if each["ph"] == "M"}
        ranks = defaultdict(lambda: defaultdict(list))
        for event in events:
            if event["ph"] not in "Msf":
                rank = int(re.search(r"rank +(\d+)", names[event["pid"], 0])[1])
                ranks[rank][names[event["pid"], event["tid"]]].append(event)
        # Perfetto drops events that overlap on a track.
        for track in (track for tracks in ranks.values() for track in tracks.values()):
            for before, after in itertools.pairwise(track):
                self.assertLessEqual(end(before), after["ts"], (before, after))
        return ranks

    def expect_steps(self, ranks, document):
        self.assertCountEqual(ranks, range(len(document["ranks"])))
        for rank, tracks in ranks.items():
            moved = Counter()
            for event in named(tracks, r"step \d+"):
                moved[event["name"], event["args"]["chunk"]] += event["args"]["bytes"]
                self.assertIn(f"AllReduce of {SIZE} bytes", event["args"]["call"])
            each = len(tracks["calls"]) * SIZE // document["chunks"]
            steps = enumerate(steps_of(document, rank))
            self.assertEqual(moved, {(f"step {number}", step["chunk"]): each for number, step in steps})

    def test_it_has_every_byte_of_every_step_after_the_step_that_sent_it(self):
        for protocol in ("LL", "LL128", "Simple"):
            with self.subTest(protocol):
                ranks = self.trace(f"all_reduce_perf --share-gpus -g 3 {ONCE}", NCCL_ALGO="Ring", NCCL_PROTO=protocol)
                self.expect_steps(ranks, self.built_in("all_reduce --algo ring --ranks 3"))
                slack = 1000 if on_gpu() else 0  # Microseconds: each rank reads the GPU's clock for itself.
                for rank, number in itertools.product(range(3), range(4)):
                    sent = min(event["ts"] for event in named(ranks[rank], f"step {number}"))
                    received = min(map(end, named(ranks[(rank + 1) % 3], f"step {number + 1}")))
                    self.assertLess(sent, received + slack)
                # The executor's clock is the host's: the first step follows the first call, and not by a minute.
                delay = min(event["ts"] for event in named(ranks[0], "step 0")) - ranks[0]["calls"][0]["ts"]
                self.assertTrue(-slack < delay < 60e6, delay)

    def test_an_arrow_leads_from_each_step_that_sends_to_the_next_ranks_step(self):
        ranks = self.trace(f"all_reduce_perf --share-gpus -g 3 {ONCE}", NCCL_ALGO="Ring")
        steps = [(rank, event) for rank, tracks in ranks.items() for event in named(tracks, r"step \d+")]
        arrows = defaultdict(dict)
        for tip in json.loads(self.file.read_text(), parse_float=Decimal):
            for rank, step in steps if tip["ph"] in "sf" else ():
                if (step["pid"], step["tid"]) == (tip["pid"], tip["tid"]) and step["ts"] <= tip["ts"] <= end(step):
                    arrows[tip["id"]][tip["ph"]] = (rank, int(step["name"].split()[1]), step["args"]["chunk"])
        self.assertEqual(len(arrows), sum(step["name"] != "step 4" for _, step in steps))
        for arrow in arrows.values():
            rank, number, chunk = arrow["s"]
            self.assertEqual(arrow["f"], ((rank + 1) % 3, number + 1, chunk))

    def test_it_follows_a_schedule_file_and_shows_waits(self):
        ranks = self.trace(
            f"all_reduce_perf --share-gpus -g 4 {ONCE}", TUTTI_SCHEDULE_FILE=str(EXAMPLE), NCCL_PROTO="Simple"
        )
        self.expect_steps(ranks, json.loads(EXAMPLE.read_text()))
        self.assertTrue(any(named(tracks, "wait") for tracks in ranks.values()))

    def test_processes_share_the_file_and_their_proxies_account_for_every_slot(self):
        variables = {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1", "NCCL_ALGO": "Ring"}
        ranks = self.trace(f"all_reduce_perf --procs 2 --share-gpus {ONCE}", **variables)
        self.expect_steps(ranks, self.built_in("all_reduce --algo ring --ranks 2"))
        for tracks in ranks.values():
            for activity, steps in (("send", "step [01]"), ("receive", "step [12]")):
                slots = sum(event["args"]["completed"] for event in named(tracks, activity))
                self.assertEqual(slots, len(named(tracks, steps)))

    def test_direct_and_transfers_are_there(self):
        for program, variables in [
            ("all_reduce_perf", {"NCCL_ALGO": "OneShot", "NCCL_PROTO": "LL"}),
            ("all_reduce_perf", {"NCCL_ALGO": "TwoShot", "NCCL_PROTO": "Simple"}),
            ("sendrecv_perf", {}),
        ]:
            with self.subTest(program=program, **variables):
                ranks = self.trace(f"{program} --share-gpus -g 3 {ONCE}", **variables)
                for rank in range(3):
                    calls = {event["args"]["call"] for event in named(ranks[rank], r"step \d+|Direct|zero copy")}
                    self.assertEqual(calls, {event["args"]["call"] for event in ranks[rank]["calls"]})
                    self.assertIn(variables.get("NCCL_ALGO", "Send/Recv"), calls.pop())

    def test_a_long_run_keeps_its_last_events_and_says_so(self):
        tracks = self.trace("all_reduce_perf --share-gpus -g 2 -b 4 -e 4 -n 20000 -w 0 -c 0", NCCL_ALGO="Ring")[0]
        (name,) = (name for name in tracks if name.startswith("channel 00 lane 0 (last"))
        self.assertIn(f"(last {len(tracks[name])} events)", name)
        self.assertGreater(end(tracks[name][-1]) + 1000, tracks["calls (last 16384 events)"][-1]["ts"])
        self.assertIn("AllReduce of 4 bytes", tracks[name][-1]["args"]["call"])

    def test_an_old_trace_is_replaced(self):
        self.file.write_text(FIRST_VERSION)
        self.trace(f"all_reduce_perf --share-gpus -g 2 {ONCE}")
        self.assertNotIn("rank 7 of 8", self.file.read_text())

    def test_a_file_that_cannot_be_used_is_left_alone_and_the_job_goes_on(self):
        self.file.write_text("my thesis")
        for path, cause in ((self.file, "is not a trace"), (self.folder / "absent" / "x", "No such file")):
            result = run(f"all_reduce_perf --share-gpus -g 2 {ONCE}", TUTTI_TRACE=str(path))
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertEqual(len(re.findall(f"TUTTI_TRACE records nothing.*{cause}", result.stderr)), 1)
        self.assertEqual(self.file.read_text(), "my thesis")

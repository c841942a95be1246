"""`tutti explain`. Nothing here depends on the cost model's fitted constants."""

from harness import run
from planning_harness import (
    HOST,
    LOGGED,
    TWO_PAIRS,
    PlanningTest,
    best_ring,
    choice,
    logged_links,
    logged_plans,
    slow_uplinks,
)
from test_search import machine
from topo_harness import USAGE, column

BAD_SIZE = 255
# The share of the message that crosses a rank's link, as nccl-tests define it, for 16 ranks.
BUS_FACTORS = {"all_reduce": 30 / 16, "broadcast": 1, "reduce": 1, "sendrecv": 1}
BUS_FACTORS |= dict.fromkeys(["all_gather", "reduce_scatter", "alltoall", "gather", "scatter"], 15 / 16)


class Explain(PlanningTest):
    def setUp(self):
        super().setUp()
        self.dgx = self.write(machine(8, switched=18, nics=[200] * 8), "dgx.xml")

    def test_every_collective_has_a_winner_and_a_reason_for_each_other_candidate(self):
        for collective, factor in BUS_FACTORS.items():
            with self.subTest(collective):
                report = self.explain(f"{collective} --size 64M --nodes 2", self.dgx)
                self.assertEqual((report["ranks"], report["size"], report["modelled"]), (16, 64 << 20, True))
                self.assertEqual(report["chosen"], report["candidates"][0])
                self.assertTrue(report["chosen"]["allowed"])
                self.assertGreaterEqual(len(report["candidates"]), 3)
                self.assertTrue(report["links"])
                for each in report["candidates"]:
                    self.assertAlmostEqual(each["bus_bw"], (64 << 20) / each["time_us"] / 1000 * factor)
                    self.assertLessEqual(each["bus_bw"], 18 * 20.6)
                    self.assertTrue(each["reason"])

    def test_the_winner_is_the_fastest_allowed_and_changes_at_the_sizes_given(self):
        for nodes in (1, 16):
            winners = self.explain(f"--nodes {nodes}", self.dgx)["winners"]
            self.assertGreater(len(winners), 1)
            for before, after in zip(winners, winners[1:6], strict=False):
                for size, winner in ((after["from_size"] - 1, before), (after["from_size"], after)):
                    report = self.explain(f"--nodes {nodes} --size {size}", self.dgx)
                    self.assertEqual(report["chosen"]["form"], winner["form"])
                    self.assertEqual(choice(report["chosen"]), choice(winner))
                    fastest = min(each["time_us"] for each in report["candidates"] if each["allowed"])
                    self.assertEqual(report["chosen"]["time_us"], fastest)

    def test_a_running_job_does_what_was_explained(self):
        for variables in ({}, {"NCCL_TOPO_FILE": str(TWO_PAIRS)}, {"NCCL_ALGO": "Tree", "NCCL_P2P_DISABLE": "1"}):
            log = self.succeeds("all_reduce_perf -g 4 -b 16 -e 4M -f 64 -n 1", **HOST, **LOGGED, **variables)
            plans = logged_plans(log)
            self.assertEqual(len(plans), 4)
            for size, plan in plans.items():
                report = self.explain(f"--ranks 4 --procs 1 --size {size}", **HOST, **variables)
                algorithm, protocol = choice(report["chosen"])
                self.assertEqual((algorithm.upper(), protocol.upper(), report["chosen"]["channels"]), plan)
                for link in report["links"]:
                    for channel in link["channels"]:
                        self.assertEqual(logged_links(log)[link["from"], link["to"], channel], link["transport"][:3])

    def test_one_nic_a_node_bounds_the_ring(self):
        for speed in (100, 200, 400):
            for gpus, nodes in ((1, 2), (8, 2), (8, 16)):
                file = self.write(machine(gpus, switched=18, nics=[speed]))
                bandwidth = best_ring(self.explain(f"--size 8G --nodes {nodes}", file))
                self.assertTrue(speed / 10 <= bandwidth <= speed / 8, (speed, gpus, nodes, bandwidth))

    def test_alltoall_is_bounded_by_what_leaves_a_node(self):
        report = self.explain("alltoall --size 1G --nodes 2", self.write(machine(8, switched=18, nics=[100])))
        self.assertGreaterEqual(report["chosen"]["time_us"], 8 * (1 << 29) / 12.5e3)

    def test_a_hundred_thousand_ranks_get_a_tree_without_a_pass_over_all_pairs(self):
        """Such a pass would not end within the time that a test is given."""
        for flags, file, algorithm in (("--nodes 12500", self.dgx, "Hierarchical"), ("--ranks 100000", None, "Tree")):
            report = self.explain(f"--size 1M {flags}", file, **HOST)
            self.assertEqual((report["ranks"], report["chosen"]["algorithm"]), (100000, algorithm))
            self.assertFalse(report["links_complete"])

    def test_variables_veto_candidates_and_are_named_as_the_reason(self):
        report = self.explain("--nodes 2", self.dgx, NCCL_ALGO="tree", NCCL_PROTO="LL", NCCL_MAX_NCHANNELS="3")
        self.assertEqual((*choice(report["chosen"]), report["channels"]), ("Tree", "LL", 3))
        self.assertIn("NCCL_ALGO=tree", report["settings"])
        reasons = {choice(each): each["reason"] for each in report["candidates"] if not each["allowed"]}
        self.assertEqual(len(report["candidates"]) - 1, column(report["candidates"], "allowed").count(False))
        self.assertIn("NCCL_ALGO=tree", reasons["Ring", "LL"])
        self.assertIn("NCCL_PROTO=LL", reasons["Tree", "Simple"])

    def test_mistakes_in_variables_are_noted_and_the_token_is_not_shown(self):
        text = self.succeeds("tutti explain all_gather", NCCL_ALGO="Tree", NCCL_PROTOO="LL", TUTTI_TOKEN="s3cret")
        self.assertIn("NCCL_ALGO=Tree leaves AllGather no algorithm", text)
        self.assertIn("NCCL_PROTOO", text)
        self.assertIn("modelled, not measured", text)
        self.assertNotIn("s3cret", text)

    def test_ll128_is_refused_over_pcie(self):
        reasons = {choice(each): each["reason"] for each in self.explain("", TWO_PAIRS)["candidates"]}
        self.assertIn("128-byte store", reasons["Ring", "LL128"])

    def test_each_link_has_the_transport_that_the_variables_allow(self):
        for flags, variables, expected in (
            ("", {}, {("P2P/IPC", "NVL"), ("SHM", "SYS")}),
            ("--procs 1", {"NCCL_P2P_LEVEL": "SYS"}, {("P2P/direct pointer", "NVL"), ("P2P/direct pointer", "SYS")}),
            ("", {"NCCL_P2P_DISABLE": "1"}, {("SHM", "NVL"), ("SHM", "SYS")}),
            ("", {"NCCL_SHM_DISABLE": "1"}, {("P2P/IPC", "NVL"), ("NET/IB/GDRDMA", "PIX")}),
            ("--nodes 2 --ranks 2", {"NCCL_MAX_NCHANNELS": "1"}, {("NET/IB/GDRDMA", "PIX")}),
            ("--nodes 2 --ranks 2", {"NCCL_MAX_NCHANNELS": "1", "NCCL_NET_GDR_LEVEL": "LOC"}, {("NET/IB", "PIX")}),
            ("--nodes 2 --ranks 2", {"NCCL_MAX_NCHANNELS": "1", "NCCL_IB_DISABLE": "1"}, {("NET/Socket", "PIX")}),
        ):
            links = self.explain(flags, TWO_PAIRS, NCCL_ALGO="Ring", **variables)["links"]
            self.assertEqual({(link["transport"], link["path"]) for link in links}, expected, variables)

    def test_rings_that_cross_nics_stay_on_their_rails_between_nodes(self):
        report = self.explain("--nodes 4", self.write(slow_uplinks()), NCCL_ALGO="Ring")
        crossings = [link for link in report["links"] if link["from_nic"]]
        self.assertEqual(sum(len(link["channels"]) for link in crossings), 4 * report["channels"])
        for link in crossings:
            self.assertEqual((link["from_nic"], link["path"]), (link["to_nic"], "PIX"))

    def test_the_shape_of_the_job_follows_from_what_is_given(self):
        fields = ("ranks", "nodes", "gpus_per_node", "processes_per_node")
        for flags, file, expected in (
            ("", self.dgx, (8, 1, 8, 8)),
            ("--ranks 1", self.dgx, (1, 1, 1, 1)),
            ("--ranks 20", self.dgx, (20, 3, 7, 7)),
            ("--ranks 16 --nodes 1", self.dgx, (16, 1, 8, 8)),
            ("--ranks 4 --nodes 2 --procs 1", self.dgx, (4, 2, 2, 1)),
            ("", None, (2, 1, 0, 2)),
            ("--ranks 8", None, (8, 1, 0, 8)),
            ("--nodes 3", None, (3, 3, 0, 1)),
        ):
            report = self.explain(flags, file, **HOST)
            self.assertEqual(tuple(report[field] for field in fields), expected, flags)

    def test_this_machines_gpus_are_described(self):
        self.need_gpu()
        report = self.explain("--ranks 4 --procs 1")
        self.assertEqual((report["backend"], report["ranks"], report["nodes"]), ("cuda", 4, 1))
        plans = logged_plans(self.succeeds("all_reduce_perf -g 4 --share-gpus -b 64M -e 64M -n 1", **LOGGED))
        self.assertEqual(tuple(name.upper() for name in choice(report["chosen"])), plans[64 << 20][:2])

    def test_bad_input_is_refused_with_its_cause(self):
        self.fails(USAGE, "Choose from: all_reduce", "tutti explain all_reduc")
        self.fails(BAD_SIZE, "--size '64X' is not a size", "tutti explain --size 64X")
        self.fails(BAD_SIZE, "above 0", "tutti explain --size 0")
        self.fails(USAGE, "--nodes", "tutti explain --nodes 0")
        self.fails(USAGE, "each node needs a rank", "tutti explain --nodes 3 --ranks 2")
        self.fails(USAGE, "at most 1024", "tutti explain --nodes 1 --ranks 2000")
        self.fails(USAGE, "the most that can be", "tutti explain --nodes 1000000 --file", self.dgx)
        self.fails(USAGE, "--procs 9", "tutti explain --procs 9 --file", self.dgx)
        self.fails(USAGE, "missing.xml", "tutti explain --file", self.folder / "missing.xml")
        self.fails(USAGE, "file.xml:2", "tutti explain --file", self.write("<system>\n<cpu></system>"))
        self.fails(USAGE, "shows no GPU", "tutti explain --file", self.write('<system><cpu numaid="0"/></system>'))
        self.fails(USAGE, '"Rign"', "tutti explain", NCCL_ALGO="Rign")
        self.assertEqual(run("tutti explain AllReduce --size 1024G").returncode, 0)

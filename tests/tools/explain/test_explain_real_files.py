"""`tutti explain` on published topology files, which are kept beside the repository."""

import unittest

from planning_harness import PlanningTest, best_ring
from test_real_files import FILES


@unittest.skipUnless(FILES.is_dir(), f"needs the third-party files in {FILES}")
class RealFiles(PlanningTest):
    def test_eight_h100s_are_predicted_within_a_tenth_of_their_published_bus_bandwidth(self):
        for size in ("1G", "8G"):
            self.assertAlmostEqual(
                best_ring(self.explain(f"--size {size}", FILES / "oci-h100-topo.xml")), 370, delta=37
            )

    def test_a_lone_send_fills_nvlink_and_a_nic(self):
        within = self.explain("sendrecv --size 1G", FILES / "oci-h100-topo.xml")
        self.assertGreaterEqual(within["chosen"]["bus_bw"], 300)
        between = self.explain("sendrecv --size 1G --nodes 4", FILES.parent / "cases/network/hgx-8x400g.xml")
        self.assertGreaterEqual(between["chosen"]["bus_bw"], 40)

    def test_no_prediction_exceeds_what_the_files_channels_carry(self):
        for file in [*FILES.glob("*-topo.xml"), *FILES.glob("hwloc-*.xml")]:
            for nodes in ("1", "3"):
                completion = "--nvlinks 6 --nic-speed 100"
                topology = self.report(file, "--nodes", nodes, *completion.split())
                if topology["gpus"] and (nodes == "1" or topology["nics"]):
                    with self.subTest(file.name, nodes=nodes):
                        bandwidth = best_ring(self.explain(f"--size 8G --nodes {nodes} {completion}", file))
                        self.assertTrue(0 < bandwidth <= topology["ring_bandwidth"])

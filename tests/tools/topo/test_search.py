"""The channel search, on machines whose best bandwidth can be worked out by hand."""

from collections import Counter
from itertools import combinations, pairwise

from topo_harness import SAMPLES, TopoTest, between_gpus, column

# The hybrid cube mesh of a DGX-1 with V100s: six NVLinks a GPU.
CUBE_MESH = dict.fromkeys([(0, 1), (0, 2), (1, 3), (2, 6), (3, 7), (4, 5), (4, 6), (5, 7)], 1)
CUBE_MESH |= dict.fromkeys([(0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)], 2)
LINK = 'link_speed="32 GT/s" link_width="16"'


def machine(gpus, sm=90, direct=None, switched=0, nics=(), vendor="AuthenticAMD"):
    """Each GPU has a PCIe switch of its own. `nics` gives the Gb/s of the ports on each switch in turn."""
    text = f'<system version="1"><cpu numaid="0" vendor="{vendor}">'
    for gpu in range(gpus):
        text += f'<pci busid="0000:{gpu:02x}:00.0" {LINK}><pci busid="0001:{gpu:02x}:00.0" {LINK}><gpu sm="{sm}">'
        text += f'<nvlink target="fffffff:ff:ff.0" count="{switched}" tclass="0x068000"/>'
        for pair, count in (direct or {}).items():
            if gpu in pair:
                text += f'<nvlink target="0001:{sum(pair) - gpu:02x}:00.0" count="{count}" tclass="0x030200"/>'
        text += "</gpu></pci>"
        for nic in range(gpu, len(nics), gpus):
            text += f'<pci busid="0002:{nic:02x}:00.0" {LINK}><nic><net speed="{nics[nic]}000"/></nic></pci>'
        text += "</pci>"
    return text + "</cpu></system>"


class Search(TopoTest):
    def search(self, text, nodes=1, **variables):
        return self.report(self.write(text), "--nodes", str(nodes), **variables)

    def test_meshes_are_filled_and_no_link_is_overloaded(self):
        meshes = [(8, CUBE_MESH)]
        meshes += [
            (n, dict.fromkeys(combinations(range(n), 2), k)) for n, k in ((2, 12), (3, 4), (4, 2), (4, 4), (8, 1))
        ]
        for gpus, links in meshes:
            with self.subTest(gpus=gpus, links=sum(links.values())):
                report = self.search(machine(gpus, sm=70, direct=links))
                self.assertAlmostEqual(report["ring_bandwidth"], 20 * 2 * sum(links.values()) / gpus)
                for name, closes in (("ring", True), ("tree", False)):
                    hops = Counter(hop for order in report[name + "s"] for hop in pairwise(order + order[:closes]))
                    for hop, count in hops.items():
                        self.assertLessEqual(count * report[name + "_speed"], 20 * links[min(hop), max(hop)] + 1e-6)

    def test_gpus_without_a_link_meet_through_a_third(self):
        self.assertEqual(between_gpus(self.search(machine(8, direct=CUBE_MESH))["gpu_paths"]), {"NVL", "NVB"})

    def test_switched_gpus_use_all_their_links(self):
        for gpus, sm, link in ((8, 90, 20.6), (16, 80, 20), (64, 100, 40.1)):
            report = self.search(machine(gpus, sm, switched=18))
            self.assertAlmostEqual(report["ring_bandwidth"], 18 * link)
            self.assertEqual(len(report["trees"]), len(report["rings"]))

    def test_one_nic_gives_its_speed_up_to_that_of_pcie(self):
        for speed, expected in ((100, 12.5), (200, 25), (400, 48)):
            for gpus in (1, 8):
                report = self.search(machine(gpus, switched=18, nics=[speed]), nodes=2)
                self.assertAlmostEqual(report["ring_bandwidth"], expected)
                self.assertAlmostEqual(report["tree_bandwidth"], expected)

    def test_nics_of_different_speeds_all_carry_their_share(self):
        report = self.search(machine(4, switched=18, nics=[200, 100, 200, 100]), nodes=2)
        self.assertEqual(Counter(column(report["ring_nics"], 0)), {0: 2, 1: 1, 2: 2, 3: 1})
        self.assertAlmostEqual(report["ring_bandwidth"], 75)

    def test_rings_cross_nics_only_as_told(self):
        def crosses(text, value):
            return any(a != b for a, b in self.search(text, nodes=2, NCCL_CROSS_NIC=value)["ring_nics"])

        # With slow uplinks, a ring can leave at full speed only by the NIC beside its last GPU.
        fast = machine(4, switched=18, nics=[200] * 4)
        slow = fast
        for gpu in range(4):
            slow = slow.replace(f'"0000:{gpu:02x}:00.0" {LINK}', f'"0000:{gpu:02x}:00.0" link_speed="5 GT/s"')
        self.assertEqual([crosses(slow, value) for value in "012"], [False, True, True])
        self.assertEqual([crosses(fast, value) for value in "012"], [False, True, True])
        # With two GPUs on each switch, a ring can leave by the NIC that it entered by, and keep GPUDirect RDMA.
        paired = fast
        for gpu in (1, 3):
            paired = paired.replace(f'</pci><pci busid="0000:{gpu:02x}:00.0" {LINK}>', "")
        self.assertFalse(crosses(paired, "2"))

    def test_every_end_of_a_ring_has_gpudirect_where_that_is_possible(self):
        for gpus, nics in ((2, 2), (8, 8), (8, 7)):
            report = self.search(machine(gpus, switched=18, nics=[400] * nics), nodes=2)
            self.assertAlmostEqual(report["ring_bandwidth"], 48 * nics)
            for ring, (entry, leave) in zip(report["rings"], report["ring_nics"], strict=True):
                self.assertTrue(report["gdr"][ring[0]][entry] and report["gdr"][ring[-1]][leave])

    def test_nics_that_are_near_no_gpu_are_used_only_if_they_double_the_bandwidth(self):
        def used(near, far, **variables):
            ports = [
                f'<pci busid="0003:{n:02x}:00.0" {LINK}><nic><net speed="200000"/></nic></pci>' for n in range(far)
            ]
            text = machine(4, switched=18, nics=near).replace("</cpu>", "".join(ports) + "</cpu>")
            report = self.search(text, nodes=2, **variables)
            return {nic for pair in report["ring_nics"] + report["tree_nics"] for nic in pair}

        for crossing in "012":
            self.assertEqual(used([200] * 4, 2, NCCL_CROSS_NIC=crossing), {0, 1, 2, 3})
        self.assertGreaterEqual(used([25], 2), {1, 2})

    def test_a_nic_behind_a_grace_cpu_has_gpudirect_unless_that_is_turned_off(self):
        text = (
            f'<system version="1"><cpu numaid="0" arch="arm64"><pci busid="0000:01:00.0" {LINK}><gpu sm="100">'
            f'<c2c bw="44712" count="5"/></gpu></pci><pci busid="0000:02:00.0" {LINK}><nic><net/></nic></pci></cpu></system>'
        )
        for variables, direct in (
            ({}, True),
            ({"NCCL_NET_GDR_C2C": "0"}, False),
            ({"NCCL_NET_GDR_LEVEL": "PXB"}, False),
        ):
            report = self.search(text, nodes=2, **variables)
            self.assertEqual((report["nic_paths"], report["gdr"]), ([["P2C"]], [[direct]]))

    def test_an_rdma_port_of_unstated_speed_is_as_fast_as_its_pcie_link(self):
        for net, bandwidth in (('name="mlx5_0"', 48), ('gdr="1" speed="-1"', 48), ('name="eth0"', 1.25)):
            text = machine(1, nics=[200]).replace('speed="200000"', net)
            self.assertAlmostEqual(self.search(text)["nics"][0]["bandwidth"], bandwidth)

    def test_the_bounds_on_channels_hold_and_the_minimum_wins(self):
        for variables, count in (
            ({"NCCL_MAX_NCHANNELS": "3"}, 3),
            ({"NCCL_MAX_CTAS": "2"}, 2),
            ({"NCCL_MIN_NCHANNELS": "40"}, 40),
            ({"NCCL_MIN_NCHANNELS": "5", "NCCL_MAX_NCHANNELS": "2"}, 5),
            ({"NCCL_MIN_NCHANNELS": "1000"}, 64),
        ):
            report = self.search(machine(8, switched=18), **variables)
            self.assertEqual((len(report["rings"]), len(report["trees"])), (count, count))
            self.assertLessEqual(report["ring_bandwidth"], 18 * 20.6 + 1e-6)

    def test_the_p2p_level_and_its_default(self):
        for level, allowed in (("", "NVL"), ("LOC", "-"), ("0", "-"), ("3", "NVL"), ("SYS", "NVLSYS"), ("9", "NVLSYS")):
            report = self.report(SAMPLES / "nccl-dump.xml", NCCL_P2P_LEVEL=level)
            self.assertEqual(report["p2p"][0][1:3], ["NVL" in allowed, "SYS" in allowed], level)
        for gpus, vendor, expected in (
            (2, "AuthenticAMD", True),
            (3, "AuthenticAMD", False),
            (2, "GenuineIntel", False),
        ):
            self.assertEqual(self.search(machine(gpus, vendor=vendor))["p2p"][0][1], expected)

    def test_without_p2p_rings_have_only_pcie(self):
        self.assertAlmostEqual(self.search(machine(8, switched=18), NCCL_P2P_DISABLE="1")["ring_bandwidth"], 48)

    def test_p2p_through_an_intel_cpu_costs_a_fifth_more(self):
        report = self.search(machine(4, vendor="GenuineIntel"), NCCL_P2P_LEVEL="PHB")
        self.assertAlmostEqual(report["ring_bandwidth"], 48 / 1.2)

    def test_without_gpudirect_the_data_crosses_the_switchs_uplink(self):
        text = machine(1, nics=[200]).replace(LINK, 'link_speed="5 GT/s"', 1)
        for level, direct, bandwidth in (("", True, 25), ("LOC", False, 3)):
            report = self.search(text, nodes=2, NCCL_NET_GDR_LEVEL=level)
            self.assertEqual(report["gdr"], [[direct]])
            self.assertAlmostEqual(report["ring_bandwidth"], bandwidth)

    def test_the_result_is_the_same_every_time(self):
        text = machine(8, sm=70, direct=CUBE_MESH, nics=[100] * 4)
        self.assertEqual(self.search(text, nodes=2), self.search(text, nodes=2))

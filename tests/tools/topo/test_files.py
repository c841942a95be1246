"""Topology and graph files, well and badly formed, and what the command writes."""

import codecs
from xml.etree import ElementTree

from topo_harness import SAMPLES, USAGE, TopoTest, column

DUMP = SAMPLES / "nccl-dump.xml"
GRAPH = SAMPLES / "graph.xml"
SAVED_AS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}


def as_windows_saves(text, encoding):
    return SAVED_AS[encoding] + text.replace("\n", "\r\n").encode(encoding)


class Formats(TopoTest):
    def test_a_dump_gives_paths_and_bandwidths(self):
        report = self.report(DUMP)
        self.assertEqual(report["version"], 1)
        self.assertEqual(report["numa_nodes"][1], {"id": 1, "cpus": list(range(32, 48))})
        self.assertEqual(report["gpu_paths"][0], ["LOC", "NVL", "SYS", "SYS"])
        self.assertEqual(report["gpu_bandwidths"][0], [None, 12 * 20, 16, 16])
        self.assertEqual(report["nic_paths"][2], ["SYS", "PIX"])
        self.assertEqual(report["nic_bandwidths"][2], [12.5, 12.5])

    def test_classes_alone_show_gpus_and_nics(self):
        report = self.report(SAMPLES / "nccl-classes.xml")
        self.assertEqual(column(report["gpus"], "bus_id"), ["0001:00:00.0", "0002:00:00.0"])
        self.assertEqual(report["nic_paths"], [["PIX"], ["PIX"]])
        self.assertEqual(column(report["nics"], "bandwidth"), [24])

    def test_bus_ids_alone_show_the_tree_and_say_what_to_do(self):
        text = self.succeeds("tutti topo --file", SAMPLES / "nccl-bus-ids.xml")
        self.assertIn("Device  0000:81:00.0", text)
        self.assertIn("NCCL_TOPO_FILE", text)

    def test_each_hwloc_version_gives_the_same_machine(self):
        for version, between in ((1, ("SYS", 10)), (2, ("NVL", 40)), (3, ("NVL", 40))):
            with self.subTest(version):
                report = self.report(SAMPLES / f"hwloc-v{version}.xml")
                self.assertEqual([(gpu["numa"], gpu["sm"]) for gpu in report["gpus"]], [(0, 70), (1, 70)])
                self.assertEqual([(nic["name"], nic["bandwidth"]) for nic in report["nics"]], [("mlx5_0", 6)])
                self.assertEqual(report["nic_paths"], [["PIX"], ["SYS"]])
                self.assertEqual((report["gpu_paths"][0][1], report["gpu_bandwidths"][0][1]), between)

    def test_a_virtual_interface_under_every_cpu_is_one_port_near_them_all(self):
        text = DUMP.read_text().replace("</cpu>", '<nic><net name="eth0" dev="2"/></nic></cpu>')
        report = self.report(self.write(text))
        self.assertEqual(column(report["nics"], "name"), ["mlx5_0", "mlx5_1", "eth0"])
        self.assertEqual(column(report["nic_paths"], 2), ["PHB"] * 4)

    def test_files_as_windows_saves_them_read_like_clean_ones(self):
        for sample in (DUMP, SAMPLES / "hwloc-v2.xml"):
            for encoding in SAVED_AS:
                with self.subTest(sample=sample.name, encoding=encoding):
                    saved = self.write(as_windows_saves(sample.read_text(), encoding))
                    self.assertEqual(self.report(saved), self.report(sample))


class BadInput(TopoTest):
    def refused(self, cause, content):
        self.fails(USAGE, cause, "tutti topo --file", self.write(content))

    def test_malformed_xml_names_the_file_and_except_in_utf16_the_line(self):
        text = f"<!-- {'é€😀' * 40} -->\n<system>\n<cpu>\n</pci>\n</system>\n\n\n"
        for encoding in SAVED_AS:
            place = "file.xml:4" if encoding == "utf-8" else "file.xml"
            self.refused(f"{place}: malformed XML", as_windows_saves(text, encoding))
        latin1 = f'<?xml version="1.0" encoding="ISO-8859-1"?><!-- {"é" * 40} -->\n<system>\n</pci>\n\n\n'
        self.refused("file.xml:3: malformed XML", latin1.encode("latin-1"))

    def test_a_bad_value_is_named(self):
        for good, bad, line in (
            ('sm="80"', 'sm="eighty"', 6),
            ('busid="0000:14:00.0"', 'busid="0000:14"', 15),
            ('speed="100000"', 'speed="100G"', 17),
            ('affinity="0000ffff,00000000"', 'affinity="32-47"', 22),
        ):
            self.refused(f"file.xml:{line}: {bad}", DUMP.read_text().replace(good, bad))

    def test_files_of_other_kinds(self):
        self.refused("file.xml:1: malformed XML", "")
        self.refused("This is a graph file", GRAPH.read_text())
        self.refused("0000:12:00.0 is listed twice", DUMP.read_text().replace('busid="0000:13', 'busid="0000:12'))
        self.fails(USAGE, "No such file", "tutti topo --file", self.folder / "absent.xml")
        self.fails(USAGE, "Is a directory", "tutti topo --file", self.folder)

    def test_the_limits_of_size_and_depth(self):
        def nested(levels):
            return "<system>" + "<x>" * (levels - 1) + "</x>" * (levels - 1) + "</system>"

        self.report(self.write(nested(64)))
        self.refused("over 64 levels", nested(65))
        self.refused("over 64 levels", nested(500_000))
        self.report(self.write(nested(1).ljust(16 << 20)))
        self.refused("over 16 MiB", nested(1).ljust((16 << 20) + 1))


class GraphFiles(TopoTest):
    def test_a_graph_file_replaces_the_search_for_the_graphs_that_it_has(self):
        report = self.report(DUMP, "--nodes", "2", "--graph-file", GRAPH)
        self.assertEqual((report["rings"], report["ring_nics"], report["ring_speed"]), ([[3, 2, 0, 1]], [[1, 0]], 7))
        self.assertEqual(report["tree_bandwidth"], 12.5)

    def test_its_nics_do_not_matter_on_one_node(self):
        report = self.report(DUMP, NCCL_GRAPH_FILE=str(GRAPH))
        self.assertEqual((report["rings"], report["ring_nics"], report["ring_speed"]), ([[3, 2, 0, 1]], [None], 16))

    def test_one_that_does_not_fit_says_which_device_is_missing(self):
        for good, bad, cause in (
            ('gpu dev="2"', 'gpu dev="a"', ":7: GPU dev 10 (hexadecimal 0xa) is missing from this node"),
            ('net dev="0"', 'net dev="5"', ":10: NIC dev 5 (hexadecimal 0x5) is missing from this node"),
            ('<gpu dev="2"/>', "", ":4: GPU dev 2 (0000:92:00.0) is missing from the channel"),
            ('gpu dev="2"', 'gpu dev="3"', ":7: the channel visits GPU dev 3 twice"),
            ('nchannels="1"', 'nchannels="2"', ":3: nchannels is 2, but the graph lists 1"),
        ):
            graph = self.write(GRAPH.read_text().replace(good, bad))
            self.fails(USAGE, cause, "tutti topo --nodes 2 --file", DUMP, "--graph-file", graph)


class Output(TopoTest):
    def test_written_files_read_back_the_same(self):
        topology, graph = self.folder / "topo.xml", self.folder / "graph.xml"
        first = self.report(DUMP, "--nodes", "2", "--write-topo", topology, "--write-graph", graph)
        self.assertEqual(self.report(topology, "--nodes", "2", "--graph-file", graph), first)
        # NCCL's parser knows elements, attributes in double quotes and comments, and no more.
        for line in topology.read_text().splitlines() + graph.read_text().splitlines():
            self.assertRegex(line, r'^ *(<\w+( \w+="[^"]*")*/?>|</\w+>)$')

    def test_the_text_has_a_tree_a_matrix_and_the_channels(self):
        text = self.succeeds("tutti topo --nodes 2 --file", DUMP)
        self.assertRegex(text, r"NUMA 1  AuthenticAMD, CPUs 32-47\n`- Switch .*\n   \|- GPU2 .*NV12 to GPU3")
        self.assertRegex(text, r"\nGPU1 +NVL +X +SYS +SYS +PIX +SYS +0\n")
        self.assertRegex(text, r"Ring: .*\n +0: NIC\d( > GPU\d){4} > NIC\d\n")

    def test_names_stay_text(self):
        name = '<b a="1">&'
        source = self.write(DUMP.read_text().replace("mlx5_0", "&lt;b a=&quot;1&quot;>&amp;&#27;"), "<i>&.xml")
        svg = self.folder / "out.svg"
        report = self.report(source, "--svg", svg, "--write-topo", self.folder / "out.xml")
        self.assertEqual(report["nics"][0]["name"], name + "\x1b")
        written = ElementTree.parse(self.folder / "out.xml").find(".//net")
        self.assertEqual(written.get("name"), name + "?", "XML has no way to write a control character")
        self.assertNotIn("\x1b", self.succeeds("tutti topo --file", source))
        words = " ".join(ElementTree.parse(svg).getroot().itertext())
        for expected in (name, "<i>&.xml", "GPU3", "NIC1", "Ring: "):
            self.assertIn(expected, words)

    def test_an_output_that_cannot_be_written_is_an_error(self):
        self.fails(USAGE, "Cannot write", "tutti topo --file", DUMP, "--svg", self.folder / "absent" / "out.svg")

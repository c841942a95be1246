"""Runs `tutti explain`, and reads what a running job logs of its plans, channels and links."""

import json
import re

from test_search import LINK, machine
from topo_harness import SAMPLES, TopoTest

# Four GPUs: NVLink joins 0 to 1 and 2 to 3, and each pair has a NIC and a NUMA node.
TWO_PAIRS = SAMPLES / "nccl-dump.xml"
HOST = {"TUTTI_BACKEND": "host"}
LOGGED = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,TUNING"}


def slow_uplinks():
    """A machine on which a ring can leave at full speed only by the NIC beside its last GPU."""
    text = machine(4, switched=18, nics=[200] * 4)
    for gpu in range(4):
        text = text.replace(f'"0000:{gpu:02x}:00.0" {LINK}', f'"0000:{gpu:02x}:00.0" link_speed="5 GT/s"')
    return text


class PlanningTest(TopoTest):
    def explain(self, flags, file=None, **variables):
        source = ["--file", file] if file else []
        return json.loads(self.succeeds(f"tutti explain --json {flags}", *source, **variables))


def choice(entry):
    return entry["algorithm"], entry["protocol"]


def best_ring(report):
    return max(each["bus_bw"] for each in report["candidates"] if each["algorithm"] == "Ring" and each["allowed"])


def logged_rings(log):
    return [list(map(int, ring.split())) for ring in re.findall(r"Channel \d+/\d+ : ([\d ]+)$", log, re.MULTILINE)]


def logged_links(log):
    """The transport (P2P, SHM or NET) of each (sender, receiver, channel)."""
    found = re.findall(r"Channel (\d+)\S* : (\d+)\[\d+\] -> (\d+)\[\d+\] (?:\[\w+\] )?via (\w+)", log)
    return {(int(sender), int(receiver), int(channel)): via for channel, sender, receiver, via in found}


def logged_plans(log):
    """The algorithm and the protocol, in capitals, and the channel count of each size."""
    found = re.findall(r": (\d+) Bytes -> Algo (\w+) proto (\w+) channel\{Lo..Hi\}=\{0..(\d+)\}", log)
    return {int(size): (algorithm, protocol, int(last) + 1) for size, algorithm, protocol, last in found}

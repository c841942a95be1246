#!/usr/bin/env python3
"""Prints a two-level AllReduce, as a schedule for `tutti verify` and TUTTI_SCHEDULE_FILE.

Lane 0 works within the node: it reduce-scatters, so that each local rank owns a range of chunks, and gathers those again
at the end. In between it hands its range to lane 1, which all-reduces it with the same local rank of every other node.
"""

import argparse
import json
from collections.abc import Mapping

Step = Mapping[str, object]


def lanes(nodes: int, per_node: int, rank: int) -> list[list[Step]]:
    node, local = divmod(rank, per_node)
    in_node = [node * per_node + other for other in range(per_node)]
    on_rail = [other * per_node + local for other in range(nodes)]
    neighbours = [other for other in in_node if other != rank]
    others = [other for other in range(nodes) if other != node]

    def range_of(owner: int) -> dict[str, int]:
        return {"first": owner % per_node * nodes, "count": nodes}

    contributions = ["input" if other == rank else other for other in in_node]
    within: list[Step] = [
        *({"chunk": range_of(other), "from": ["input"], "to": [other]} for other in neighbours),
        {"chunk": range_of(rank), "from": contributions, "to": [{"lane": 1}]},
        {"chunk": range_of(rank), "from": [{"lane": 1}], "to": ["output", *neighbours]},
        *({"chunk": range_of(other), "from": [other], "to": ["output"]} for other in neighbours),
    ]

    # Scratch chunk n holds the chunk of this rank's range that node n finishes.
    first, all_scratch = local * nodes, {"scratch": {"first": 0, "count": nodes}}
    sums = [{"scratch": node} if other == rank else other for other in on_rail]
    between: list[Step] = [
        {"chunk": range_of(rank), "from": [{"lane": 0}], "to": [all_scratch]},
        *({"chunk": first + other, "from": [{"scratch": other}], "to": [on_rail[other]]} for other in others),
        {"chunk": first + node, "from": sums, "to": sums, "complete": True},
        *({"chunk": first + other, "from": [on_rail[other]], "to": [{"scratch": other}]} for other in others),
        {"chunk": range_of(rank), "from": [all_scratch], "to": [{"lane": 0}]},
    ]
    return [within, between]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("nodes", "per_node"):
        parser.add_argument(name, type=int, choices=range(2, 9))
    options = parser.parse_args()
    ranks = options.nodes * options.per_node
    schedule = {
        "format": "tutti-schedule",
        "version": 2,
        "name": "Two levels",
        "collective": "AllReduce",
        "chunks": ranks,
        "scratch": options.nodes,
        "sums": "fp32",
        "ranks": [{"rank": rank, "lanes": lanes(options.nodes, options.per_node, rank)} for rank in range(ranks)],
    }
    print(json.dumps(schedule))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Two AllReduce algorithms, each proved, simulated and run."""

import numpy as np
import tutti


@tutti.algorithm("all_reduce")
def ring(s: tutti.Builder) -> None:
    for chunk in range(s.ranks):
        way = [(chunk + 1 + hop) % s.ranks for hop in range(s.ranks)]
        total = s.input(way[0], chunk)
        for rank in way[1:]:
            total = total.send(rank) + s.input(rank, chunk)
        for rank in way[-1:] + way[:-1]:
            total = total.send(rank).store()


@tutti.algorithm("all_reduce")
def two_level(s: tutti.Builder) -> None:
    for chunk, rail in enumerate(zip(*s.nodes, strict=True)):
        sums = [s.sum([s.input(rank, chunk) for rank in node], on=node[chunk]) for node in s.nodes]
        total = s.sum(sums, on=rail[0])
        for node in s.nodes:
            for rank in node:
                total.send(node[chunk]).send(rank).store()


def is_right(schedule: tutti.Schedule) -> bool:
    inputs = np.random.default_rng(0).integers(1000, size=(schedule.ranks, 10_000))
    outputs = np.full_like(inputs, -1)
    tutti.run(schedule.ranks, lambda comm: comm.all_reduce(inputs[comm.rank], outputs[comm.rank], using=schedule))
    return bool((outputs == inputs.sum(axis=0)).all())


if __name__ == "__main__":
    for algorithm in (ring, two_level):
        times = algorithm(32, nodes=4).verify().simulate("dgx-h100")
        print(
            algorithm(32, nodes=4),
            ", ".join(f"{size} B in {time:.0f} us" for size, time in times.items()),
            "(modelled)",
        )
        if not is_right(algorithm(6, nodes=2)):
            raise SystemExit("The sum is wrong.")

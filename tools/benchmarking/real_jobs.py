"""The table of the paths that real jobs take: unregistered buffers, few thread blocks, groups and several nodes."""

from collections.abc import Callable, Iterator
from functools import partial

from .jobs import ACROSS_NODES, ALGORITHMS, BLOCKS, EVERY_COLLECTIVE, GROUP_SIZES, NODE_SHAPES, PROTOCOLS, select
from .judging import TYPES, judge_speedups, judged, loss_to_best_forced
from .raw import Folder, NoFigure, ratios

# A case, the job that measures it, its target, and what gives its cell for a number of ranks.
Row = tuple[str, str, str, Callable[[int], str]]


def worse_type(
    folder: Folder, job: str, goals: tuple[float, float], floor: float, wanted: dict[str, object], ranks: int
) -> str:
    """`goals` are for 2 ranks and for more."""
    run = folder.run(job, ranks)
    return judge_speedups([run.speedup(type=each, **wanted) for each in TYPES], goals[ranks > 2], floor)


def rate_over_pcie(folder: Folder, ranks: int) -> str:
    for each in folder.run("pcie", ranks).samples("Tutti", settings=""):
        if each["bytes"] == 64 << 20:
            # All ranks share the one link.
            share = each["bus_gb_s"] * ranks / folder.pcie_limit()
            figure = f"{share:.0%} of {folder.pcie_limit():.1f} GB/s, on {each['channels']} blocks"
            return judged(figure, share >= 0.9 and each["channels"] <= 4)
    raise NoFigure("not run")


def speedup_of_a_block(folder: Folder, job: str, collective: str, ranks: int) -> str:
    """At the largest size, for float."""
    ours, theirs = (folder.run(job, ranks).samples(each, collective=collective)[-1] for each in ("Tutti", "NCCL"))
    if not ours.get("blocks") or not theirs.get("blocks"):
        raise NoFigure("blocks unknown")
    ratio = theirs["time_us"] * theirs["blocks"] / (ours["time_us"] * ours["blocks"])
    return judged(f"{ratio:.2f} ({ours['blocks']} against {theirs['blocks']})", ratio >= 1)


def against_mpi(folder: Folder, job: str, goal: float, floor: float, ranks: int) -> str:
    return judge_speedups([ratios(*folder.host(ranks, job))], goal, floor)


def rows(folder: Folder) -> Iterator[Row]:
    def speed(name: str, job: str, goals: tuple[float, float], floor: float, **wanted: object) -> Row:
        mean = f"{goals[1]}" + (f" ({goals[0]} for 2 ranks)" if goals[0] != goals[1] else "")
        return name, job, f"{mean}, no size below {floor}", partial(worse_type, folder, job, goals, floor, wanted)

    for blocks in BLOCKS:
        for collective, name in EVERY_COLLECTIVE.items():
            goals, floor = ((1.5, 1.5), 1.0) if collective in ("alltoall", "sendrecv") else ((1.5, 2.0), 1.1)
            yield speed(f"{name}, {blocks} blocks", f"blocks-{blocks}", goals, floor, collective=collective)
        for collective in ("alltoall", "sendrecv"):
            name = f"{EVERY_COLLECTIVE[collective]} of 256 MiB, up to {blocks} blocks, for each block used"
            yield name, f"blocks-{blocks}", "1.0", partial(speedup_of_a_block, folder, f"blocks-{blocks}", collective)
    for job, group in ((f"groups-{n}-{mix}", f"{n} {mix}") for n in GROUP_SIZES for mix in ("equal", "mixed")):
        for collective, graph in ((c, graph) for c in ("all_reduce", "all_gather") for graph in (True, False)):
            name = f"Groups of {group} {EVERY_COLLECTIVE[collective]} calls, {'in' if graph else 'without'} graphs"
            yield speed(name, job, (1.3, 1.3), 1.0, collective=collective, graph=graph)
    for algorithm, protocol in ((a, p) for a in ALGORITHMS for p in PROTOCOLS):
        yield speed(f"Both held to {algorithm}, {protocol}, 8 blocks", f"held-{algorithm}-{protocol}", (1.5, 1.5), 1.0)
    yield speed("One rank, without graphs", "alone", (1.0, 1.0), 0.95)
    for nodes, each in NODE_SHAPES:
        for collective in ACROSS_NODES:
            name = f"{EVERY_COLLECTIVE[collective]} on {nodes} pretended nodes of {each}, without graphs"
            goal = 1.5 if each == 1 else 2.0
            yield speed(name, f"nodes-{nodes}x{each}", (goal, goal), 1.0, collective=collective)
    yield "Over PCIe, 64 MiB", "pcie", "90% of the link, at most 4 blocks", partial(rate_over_pcie, folder)
    loss = partial(loss_to_best_forced, folder, "pcie")
    yield "Over PCIe, the untuned choice: time over the best forced one's", "pcie", "At most 1.10", loss
    for name, job, goal, floor in (("shared memory", "host", 3.0, 1.5), ("loopback TCP", "tcp", 1.3, 1.0)):
        cell = partial(against_mpi, folder, job, goal, floor)
        yield f"Host AllReduce against MPI, over {name}", job, f"{goal}, no size below {floor}", cell


def is_measured(job: str, ranks: int) -> bool:
    return ranks in select([job])[0].rank_counts([ranks])

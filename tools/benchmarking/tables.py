"""The Markdown tables: each target, met or missed, and AllReduce size by size."""

import contextlib
import html
import re
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

from . import modelled, real_jobs
from .jobs import ALGORITHMS, OTHER_COLLECTIVES, PROTOCOLS
from .judging import TYPES, judge_speedups, judged, loss_to_best_forced
from .raw import Curve, Folder, NoFigure, ratios, size_text

# A case, its target, and what gives its cell for a number of ranks.
Target = tuple[str, str, Callable[[int], str]]


def speed(folder: Folder, job: str, goals: tuple[float, float], floor: float, ranks: int, **wanted: object) -> str:
    """`goals` are for 2 ranks and for more."""
    return judge_speedups([folder.run(job, ranks).speedup(**wanted)], goals[ranks > 2], floor)


def share_of_copies(folder: Folder, ranks: int) -> str:
    run = folder.run("main", ranks)
    shares = ratios(run.curve("Copies", graph=True), run.curve("Tutti", graph=True))
    if 1 << 30 not in shares:
        raise NoFigure("not run")
    return judged(f"{shares[1 << 30]:.1%}", shares[1 << 30] >= (0.85 if ranks > 2 else 0.8))


def share_of_aligned(folder: Folder, kind: str, data_type: str, ranks: int) -> str:
    run = folder.run("unaligned", ranks)
    aligned, unaligned = (run.samples("Tutti", type=data_type, unaligned=each)[-1]["time_us"] for each in ("", kind))
    return judged(f"{aligned / unaligned:.1%}", aligned / unaligned >= 0.8)


def footprint(folder: Folder, key: str, unit: str, scale: float, goal: float, ranks: int) -> str:
    ours, theirs = (folder.run(f"footprint-{name}", ranks).document["libraries"][0][key] for name in ("tutti", "nccl"))
    if ours is None or theirs is None:
        raise NoFigure("not measured")
    return judged(f"{ours * scale:.0f} against {theirs * scale:.0f} {unit}", ours <= theirs * goal)


def cost_of_determinism(folder: Folder, data_type: str, ranks: int) -> str:
    fixed = folder.run("deterministic", ranks).curve("Tutti", type=data_type, graph=True)
    costs = ratios(fixed, folder.run("main", ranks).curve("Tutti", type=data_type, graph=True))
    return f"{geometric_mean(costs.values()):.2f} (most {max(costs.values()):.2f})"


def speed_targets(folder: Folder) -> Iterator[Target]:
    for name, goal, job, goals, floor, wanted in [
        ("in CUDA graphs", "2.5 (2.0 for 2 ranks), no size below 1.0", "main", (2.0, 2.5), 1.0, {"graph": True}),
        ("without graphs", "2.0 (1.8 for 2 ranks)", "main", (1.8, 2.0), 0, {"graph": False}),
        ("without zero copy", "1.5", "staged", (1.5, 1.5), 0, {}),
        ("with symmetric windows", "1.5", "windows", (1.5, 1.5), 0, {}),
    ]:
        for each in TYPES:
            yield f"AllReduce, {each}, {name}", goal, partial(speed, folder, job, goals, floor, type=each, **wanted)
    for algorithm in ALGORITHMS:
        for protocol in PROTOCOLS:
            cell = partial(speed, folder, f"equal-{algorithm}-{protocol}", (1.2, 1.2), 0.9)
            yield f"Both held to {algorithm}, {protocol}", "1.2, no size below 0.9", cell
    for collective, name in OTHER_COLLECTIVES.items():
        yield name, "1.5", partial(speed, folder, "collectives", (1.5, 1.5), 0, collective=collective)


def other_targets(folder: Folder) -> Iterator[Target]:
    yield "AllReduce of 1 GiB", "85% of the copies' speed (80% for 2 ranks)", partial(share_of_copies, folder)
    for kind in ("pointer", "count"):
        for each in TYPES:
            cell = partial(share_of_aligned, folder, kind, each)
            yield f"Unaligned {kind}, {each}, 64 MiB", "80% of the aligned speed", cell
    loss = partial(loss_to_best_forced, folder, "tune")
    yield "The untuned choice: time over the best forced one's", "At most 1.10", loss
    memory = partial(footprint, folder, "gpu_bytes_per_rank", "MiB", 2**-20, 0.25)
    yield "GPU memory a rank after AllReduce", "A quarter of NCCL's", memory
    yield "Init time", "Half of NCCL's", partial(footprint, folder, "init_seconds", "ms", 1e3, 0.5)
    for each in TYPES:
        cost = partial(cost_of_determinism, folder, each)
        yield f"`TUTTI_DETERMINISTIC=1`, {each}: time over the default's", "None", cost


def plain(text: str) -> str:
    """Text that Markdown leaves as it is."""
    return re.sub(r"([\\`*_|\[\]])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def table(titles: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [titles, *rows]]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def cell_text(cell: Callable[[int], str], ranks: int) -> str:
    try:
        return cell(ranks)
    except NoFigure as reason:
        return str(reason)


def target_table(folder: Folder) -> str:
    rows = [
        [name, goal, *(cell_text(cell, ranks) for ranks in folder.rank_counts)]
        for name, goal, cell in [*speed_targets(folder), *other_targets(folder)]
    ]
    return table(["Case", "Target", *(f"{ranks} ranks" for ranks in folder.rank_counts)], rows)


def real_jobs_table(folder: Folder) -> str:
    counts = [1, *folder.rank_counts]
    rows = [
        [name, goal, *(cell_text(cell, ranks) if real_jobs.is_measured(job, ranks) else "" for ranks in counts)]
        for name, job, goal, cell in real_jobs.rows(folder)
    ]
    return table(["Case", "Target", "1 rank", *(f"{ranks} ranks" for ranks in folder.rank_counts)], rows)


def modelled_table(folder: Folder) -> str:
    rows = [[plain(cell) for cell in row] for row in modelled.rows(folder.path)]
    return table(["Machine", "Nodes", "Ranks", "Channels", "GB/s"], rows) if rows else ""


def time_text(microseconds: float) -> str:
    return f"{microseconds:.{2 if microseconds < 10 else 1 if microseconds < 100 else 0}f}"


def size_table(peer: str, curves: Callable[[int], tuple[Curve, Curve]], rank_counts: list[int]) -> str:
    """`curves` gives the peer's times and Tutti's. The table is empty if it never does."""
    titles = ["Size"]
    columns: list[dict[int, str]] = []
    for ranks in rank_counts:
        with contextlib.suppress(NoFigure):
            theirs, ours = curves(ranks)
            speedup = {size: f"**{each:.2f}**" for size, each in ratios(theirs, ours).items()}
            times = [{size: time_text(time) for size, time in curve.items()} for curve in (ours, theirs)]
            titles += [f"{ranks} ranks: Tutti", peer, "Ratio"]
            columns += [*times, speedup]
    sizes = sorted({size for column in columns for size in column})
    rows = [[size_text(size), *(column.get(size, "") for column in columns)] for size in sizes]
    return table(titles, rows) if rows else ""


def circumstances(folder: Folder) -> str:
    for ranks in folder.rank_counts:
        with contextlib.suppress(NoFigure):
            document = folder.run("main", ranks).document
            libraries = " against ".join(library["title"] for library in document["libraries"])
            devices = ", ".join(sorted({device.split(" [")[0] for device in document["devices"]}))
            return plain(f"{libraries}, on {devices}, {document['start_time'][:10]}.") + " "
    return ""


def write(folder: Folder, pictures: list[str]) -> str:
    def all_reduce(graph: bool, ranks: int) -> tuple[Curve, Curve]:
        run = folder.run("main", ranks)
        return run.curve("NCCL", graph=graph), run.curve("Tutti", graph=graph)

    ratio = "A ratio is the peer's time over Tutti's: the geometric mean over the sizes, and the least at any size."
    sections = {
        "Targets": f"{circumstances(folder)}{ratio}\n\n{target_table(folder)}",
        "The paths that real jobs take": f"Of float and bfloat16, the worse counts.\n\n{real_jobs_table(folder)}",
        "Send/Recv of 1 GiB over the slowest path: modelled, not measured": modelled_table(folder),
        "Float AllReduce in CUDA graphs, µs": size_table("NCCL", partial(all_reduce, True), folder.rank_counts),
        "Float AllReduce without graphs, µs": size_table("NCCL", partial(all_reduce, False), folder.rank_counts),
        "Float AllReduce on the host, µs": size_table("MPI", folder.host, folder.rank_counts),
        "Plots": "\n\n".join(f"![{name.removesuffix('.svg')}]({name})" for name in pictures),
    }
    return "\n".join(f"## {title}\n\n{text}\n" for title, text in sections.items() if text)

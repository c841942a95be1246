#!/usr/bin/env python3
"""Times AllReduce and a DDP step on the "tutti" backend and on Gloo, in turns, in one job.

    torchrun --standalone --nproc-per-node 2 tools/versus_gloo.py

Each rank takes a core of its own, if there are enough.
"""

import importlib
import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn

REPEATS = 7


def race(name: str, steps: dict[str, Callable[[], object]], iterations: int) -> float:
    """Prints the median times of the slowest rank, and returns Gloo's over Tutti's."""
    times: dict[str, list[float]] = {backend: [] for backend in steps}
    for _ in range(REPEATS):
        for backend, step in steps.items():
            step()
            dist.barrier()
            start = time.perf_counter()
            for _ in range(iterations):
                step()
            elapsed = torch.tensor((time.perf_counter() - start) / iterations)
            dist.all_reduce(elapsed, dist.ReduceOp.MAX)
            times[backend].append(1e6 * elapsed.item())
    tutti, gloo = (statistics.median(times[backend]) for backend in ("tutti", "gloo"))
    if dist.get_rank() == 0:
        print(f"{name:>14}  Tutti {tutti:10.1f} us  Gloo {gloo:10.1f} us  ratio {gloo / tutti:6.2f}", flush=True)
    return gloo / tutti


def all_reduce(group: dist.ProcessGroup, size: int) -> Callable[[], object]:
    tensor = torch.zeros(size // 4)
    return lambda: dist.all_reduce(tensor, group=group)


def training_step(group: dist.ProcessGroup) -> Callable[[], object]:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
    model = nn.parallel.DistributedDataParallel(nn.TransformerEncoder(layer, 4), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(4, 32, 256)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def main() -> None:
    importlib.import_module("tutti")
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(os.environ["LOCAL_RANK"]) % len(cores)]})
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    groups = {backend: dist.new_group(backend=backend) for backend in ("tutti", "gloo")}
    ratios = []
    for size in (1 << shift for shift in range(10, 27, 2)):
        steps = {backend: all_reduce(group, size) for backend, group in groups.items()}
        ratios.append(race(f"{size} B", steps, min(max((16 << 20) // size, 2), 50)))
    race("DDP step", {backend: training_step(group) for backend, group in groups.items()}, 3)
    if dist.get_rank() == 0:
        print(f"AllReduce on {dist.get_world_size()} ranks and {len(cores)} cores:", end=" ")
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

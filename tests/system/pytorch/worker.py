"""One rank of an ordinary PyTorch job, which writes what it saw to a JSON file.

Usage: worker.py RANK WORLD_SIZE FOLDER
"""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

STEPS = 5
BATCH = 16
FEATURES = 12


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(FEATURES, 31), nn.Tanh(), nn.Linear(31, 3)).cuda()


def train(model: nn.Module, rank: int, size: int) -> list[float]:
    """Returns the loss at each step on this rank's share of the batch."""
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(BATCH, FEATURES, generator=generator).chunk(size)[rank].cuda()
    targets = torch.randn(BATCH, 3, generator=generator).chunk(size)[rank].cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def single(_rank: int, _size: int) -> object:
    return train(make_model(), 0, 1)


def ddp(rank: int, size: int) -> object:
    return train(DistributedDataParallel(make_model()), rank, size)


def fsdp(rank: int, size: int) -> object:
    model = make_model()
    for layer in model.children():
        if isinstance(layer, nn.Linear):
            fully_shard(layer)
    fully_shard(model)
    return train(model, rank, size)


def new_group(rank: int, size: int) -> object:
    """Sums rank + 1 over a new group of every rank, then over one of the last alone."""
    sums = []
    for members in (list(range(size)), [size - 1]):
        group = dist.new_group(members)
        if rank in members:
            value = torch.tensor([rank + 1], device="cuda")
            dist.all_reduce(value, group=group)
            sums.append(value.item())
    return sums


def barrier(rank: int, _size: int) -> object:
    """Returns the ranks that had reached the barrier when this one left it."""
    folder = Path(sys.argv[3])
    (folder / f"{rank}.arrived").touch()
    dist.barrier()
    return sorted(int(path.stem) for path in folder.glob("*.arrived"))


def all_to_all_single(rank: int, size: int) -> object:
    """Sends 10 * rank + peer to each peer: once, and then peer + 1 times."""
    values = torch.arange(size, device="cuda") + 10 * rank
    equal = torch.empty_like(values)
    dist.all_to_all_single(equal, values)

    counts = [peer + 1 for peer in range(size)]
    repeated = values.repeat_interleave(torch.tensor(counts, device="cuda"))
    unequal = values.new_empty(size * (rank + 1))
    dist.all_to_all_single(unequal, repeated, [rank + 1] * size, counts)
    return [equal.tolist(), unequal.tolist()]


def batch_isend_irecv(rank: int, size: int) -> object:
    sent = torch.arange(3, device="cuda") + 10 * rank
    received = torch.empty_like(sent)
    operations = [
        dist.P2POp(dist.isend, sent, (rank + 1) % size),
        dist.P2POp(dist.irecv, received, (rank - 1) % size),
    ]
    for request in dist.batch_isend_irecv(operations):
        request.wait()
    return received.tolist()


def expandable_segment(rank: int, _size: int) -> object:
    """Registers a tensor of several pieces, and returns the least and the greatest element of its sum."""
    os.environ.update(NCCL_ALGO="TwoShot", NCCL_PROTO="Simple")
    group = dist.new_group()
    dist.barrier(group)
    torch.cuda.empty_cache()
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    tensor = torch.full((12_000_000,), rank + 1.0, device="cuda")
    comm = ctypes.c_void_p(group._get_backend(tensor.device)._comm_ptr())
    handle = ctypes.c_void_p()
    library = ctypes.CDLL(None)
    library.ncclCommRegister(
        comm, ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes), ctypes.byref(handle)
    )
    for _ in range(500):
        if "Every rank can address" in Path(os.environ["NCCL_DEBUG_FILE"]).read_text():
            break
        time.sleep(0.01)
    dist.barrier(group)
    dist.all_reduce(tensor, group=group)
    values = [tensor.min().item(), tensor.max().item()]
    library.ncclCommDeregister(comm, handle)
    return values


PARTS: list[Callable[[int, int], object]] = [
    single,
    ddp,
    fsdp,
    new_group,
    barrier,
    all_to_all_single,
    batch_isend_irecv,
]
if "TUTTI_TEST_MEMCHECK" not in os.environ:
    PARTS.append(expandable_segment)


def main() -> None:
    rank, size, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl",
        init_method=(folder / "rendezvous").as_uri(),
        rank=rank,
        world_size=size,
        device_id=device,
        timeout=timedelta(seconds=60),
    )
    results = {}
    for part in PARTS:
        results[part.__name__] = part(rank, size)
        (folder / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

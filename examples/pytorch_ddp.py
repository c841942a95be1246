"""Fits a line with PyTorch's DistributedDataParallel, with or without a GPU.

    tutti run -- torchrun --nproc-per-node 2 examples/pytorch_ddp.py

On GPUs it asks for NCCL, and `tutti run` gives it Tutti. Ranks share a GPU where there are fewer GPUs than ranks. Without
one it takes the backend of Tutti's Python package.
"""

import importlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def main() -> int:
    if "LOCAL_RANK" not in os.environ:
        sys.exit("Start this with torchrun --nproc-per-node 2.")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    else:
        try:
            importlib.import_module("tutti")
        except ModuleNotFoundError:
            sys.exit(
                "Without a GPU this needs Tutti's Python package: pip install ., or export PYTHONPATH=build/python."
            )
    dist.init_process_group("nccl" if device == "cuda" else "tutti")
    rank, size = dist.get_rank(), dist.get_world_size()

    # Each rank sees one point of y = 3x + 1, so none can find the line alone.
    x = torch.linspace(-1, 1, size, device=device)[rank].reshape(1, 1)
    y = 3 * x + 1

    line = nn.Linear(1, 1).to(device)
    model = DistributedDataParallel(line)  # broadcasts rank 0's parameters
    optimizer = torch.optim.SGD(model.parameters(), lr=0.4)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()  # averages the gradients
        optimizer.step()

    slope, intercept = line.weight.item(), line.bias.item()
    print(f"rank {rank}: y = {slope:.3f}x + {intercept:.3f}")
    dist.destroy_process_group()
    return 0 if abs(slope - 3) < 1e-3 and abs(intercept - 1) < 1e-3 else 1


if __name__ == "__main__":
    sys.exit(main())

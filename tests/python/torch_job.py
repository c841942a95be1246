"""One rank of a PyTorch job on the "tutti" backend. It asserts as it goes. Usage: torch_job.py RANK STORE"""

import copy
import os
import sys
import time
import unittest
from datetime import timedelta

import tutti  # noqa: F401  # isort: skip
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

RANK, RANKS = int(sys.argv[1]), 3
check = unittest.TestCase()
same = torch.testing.assert_close


def everyones(*shape, dtype=torch.int64):
    return torch.randint(1, 50, (RANKS, *shape), generator=torch.Generator().manual_seed(7)).to(dtype)


def reductions():
    ops = dist.ReduceOp
    for op, dtype, reference in (
        (ops.SUM, torch.bfloat16, lambda each: each.sum(0)),
        (ops.PRODUCT, torch.int64, lambda each: each.prod(0)),
        (ops.MAX, torch.int16, lambda each: each.amax(0)),
        (ops.AVG, torch.float64, lambda each: each.mean(0)),
        (ops.BXOR, torch.int32, lambda each: each[0] ^ each[1] ^ each[2]),
        (ops.SUM, torch.bool, lambda each: each.any(0)),
    ):
        inputs = everyones(RANKS, 5, dtype=dtype)
        dist.all_reduce(strided := inputs[RANK].clone().T, op)
        same(strided.T, reference(inputs))
        dist.reduce_scatter(share := torch.zeros(5, dtype=dtype), list(inputs[RANK]), op)
        same(share, reference(inputs)[RANK])
        dist.reduce(reduced := inputs[RANK].clone(), 1, op)
        same(reduced, reference(inputs) if RANK == 1 else inputs[RANK])
    dense = everyones(9, 2) * (everyones(9, 1) > 30)
    dist.all_reduce(sparse := dense[RANK].to_sparse(1))
    same(sparse.to_dense(), dense.sum(0))


def movements():
    inputs = everyones(RANKS, 4)
    dist.all_gather(gathered := [torch.full((RANKS, 4), -1) for _ in range(RANKS)], inputs[RANK])
    same(torch.stack(gathered), inputs)
    dist.scatter(block := torch.full((4,), -1), list(inputs[2]) if RANK == 2 else None, src=2)
    same(block, inputs[2, RANK])
    uneven = torch.full((RANKS * RANK, 4), -1)
    dist.all_to_all_single(uneven, inputs[RANK], [RANK] * RANKS, [0, 1, 2])
    same(uneven, inputs[:, [[], [0], [1, 2]][RANK]].reshape(-1, 4))
    dist.all_gather_object(objects := [None] * RANKS, {"rank": "x" * RANK})
    check.assertEqual(objects, [{"rank": "x" * rank} for rank in range(RANKS)])


def overlapping_and_strided_tensors():
    inputs = everyones(RANKS, 500_000)
    dist.all_to_all(blocks := list(inputs[RANK].clone()), blocks)
    same(torch.stack(blocks), inputs[:, RANK])
    whole = inputs[RANK].clone()
    dist.reduce_scatter_single(whole[0], whole.view(-1))
    same(whole[0], inputs.sum(0)[RANK])
    whole = inputs[RANK].clone()
    dist.all_gather_single(whole.view(-1), whole[0])
    same(whole, inputs[:, 0])
    dist.all_to_all_single(column := torch.full((RANKS, 2), -1)[:, 1], inputs[RANK, :, 7])
    same(column, inputs[:, RANK, 7])


def tensors_that_wrap_others():
    inputs, other = everyones(2 * RANKS), dist.new_group()
    total = inputs.sum(0)

    def pending():
        return functional.all_reduce(inputs[RANK], "sum", other)

    dist.all_reduce(twice := pending(), async_op=True).wait()
    same(twice + 0, RANKS * total)
    dist.all_gather_into_tensor(gathered := torch.full((2 * RANKS * RANKS,), -1), pending())
    same(gathered, total.repeat(RANKS))
    dist.all_to_all_single(blocks := pending(), pending())
    same(blocks + 0, total[2 * RANK : 2 * RANK + 2].repeat(RANKS))
    sending = dist.isend(pending(), (RANK + 1) % RANKS)
    dist.recv(received := torch.full_like(total, -1), (RANK - 1) % RANKS)
    sending.wait()
    same(received, total)
    with check.assertRaisesRegex(NotImplementedError, "a DTensor has none"):
        dist.all_reduce(DTensor.from_local(total, init_device_mesh("cpu", (RANKS,))))


def tags_in_any_order():
    """Tag 2 has arrived, and must not wait behind the receive of tag 1, whose message comes only after the reply."""
    number = torch.zeros(1)
    if RANK == 0:
        for tag in (2, 3, 4):
            dist.send(torch.full((1 + tag // 4,), float(tag)), 1, tag=tag)
        dist.recv(number, 1)
        dist.send(number + 1, 1, tag=1)
    if RANK == 1:
        with check.assertRaisesRegex(RuntimeError, "more than one element"):
            dist.recv(number.expand(2), 0, tag=4)
        dist.recv(number, 0, tag=3)
        work = dist.irecv(last := torch.zeros(1), 0, tag=1)
        dist.recv(number, 0, tag=2)
        dist.send(number, 0)
        work.wait()
        check.assertEqual(last.item(), 3)


def calls_in_callbacks_keep_their_order():
    """Rank 0's callback runs on the backend's thread, and the others' on their own."""
    side = dist.new_group()
    first, second, third = (torch.full((4,), 10.0**power) for power in range(3))
    if RANK != 0:
        dist.barrier(side)
    works = [dist.all_reduce(tensor, async_op=True) for tensor in (first, second)]
    if RANK != 0:
        works[0].wait()
    future = works[0].get_future().then(lambda _: dist.all_reduce(third, async_op=True).get_future().wait())
    if RANK == 0:
        dist.barrier(side)
    future.wait()
    works[1].wait()
    check.assertEqual([first[0], second[0], third[0]], [3, 30, 300])


def transfers():
    inputs = everyones(2, 300_000)
    received = torch.full((2, 300_000), -1)
    works = [dist.isend(inputs[RANK, tag], (RANK + 1) % RANKS, tag=tag) for tag in (0, 1)]
    dist.recv(received[1], (RANK - 1) % RANKS, tag=1)
    for work in [*works, dist.irecv(received[0], (RANK - 1) % RANKS, tag=0)]:
        work.wait()
    same(received, inputs[RANK - 1])
    with check.assertRaisesRegex(NotImplementedError, "any source"):
        dist.recv(received)


def asynchronous_work():
    """The others join the call only once rank 0 has seen that it is still under way."""
    side = dist.new_group()
    if RANK != 0:
        dist.barrier(side)
    work = dist.all_reduce(total := torch.ones(3), async_op=True)
    if RANK == 0:
        check.assertFalse(work.is_completed())
        dist.barrier(side)
    same(work.get_future().wait(), [torch.full((3,), 3.0)])
    check.assertTrue(work.is_completed() and total[0] == 3)


def subgroups_and_timeouts():
    pair = dist.new_group([0, 2], timeout=timedelta(seconds=2))
    if RANK != 1:
        dist.all_reduce(total := torch.tensor([RANK + 1]), group=pair)
        check.assertEqual(total.item(), 4)
    if RANK == 0:
        with check.assertRaisesRegex(dist.DistBackendError, "Timed out"):
            dist.all_reduce(total, group=pair)
    dist.monitored_barrier()


def training():
    def losses(model, part):
        generator = torch.Generator().manual_seed(1)
        inputs, targets = (torch.randn(6 * RANKS, width, generator=generator)[part] for width in (12, 3))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        history = []
        for _ in range(5):
            optimizer.zero_grad()
            (loss := nn.functional.mse_loss(model(inputs), targets)).backward()
            optimizer.step()
            history.append(loss.detach())
        return torch.stack(history)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 31), nn.Tanh(), nn.Linear(31, 3))
    alone = losses(copy.deepcopy(model), slice(None))
    sharded = copy.deepcopy(model)
    mesh = init_device_mesh("cpu", (RANKS,))
    for module in (sharded[0], sharded[2], sharded):
        fully_shard(module, mesh=mesh)
    compiled = torch.compile(nn.parallel.DistributedDataParallel(copy.deepcopy(model)), backend="aot_eager")
    for parallel in (nn.parallel.DistributedDataParallel(model), sharded, compiled):
        dist.all_reduce(shares := losses(parallel, slice(6 * RANK, 6 * RANK + 6)), dist.ReduceOp.AVG)
        same(shares, alone)


def a_dead_rank():
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    dist.barrier()
    if RANK == 2:
        time.sleep(0.2)
        os.kill(os.getpid(), 9)
    with check.assertRaisesRegex(RuntimeError, "[Rr]ank 2"):
        model(torch.ones(2)).sum().backward()


torch.set_num_threads(1)
dist.init_process_group("tutti", f"file://{sys.argv[2]}", timedelta(seconds=60), RANKS, RANK)
for part in (
    reductions,
    movements,
    overlapping_and_strided_tensors,
    tensors_that_wrap_others,
    tags_in_any_order,
    calls_in_callbacks_keep_their_order,
    transfers,
    asynchronous_work,
    subgroups_and_timeouts,
    training,
    a_dead_rank,
):
    part()
    print(part.__name__, flush=True)
dist.destroy_process_group()

"""The "tutti" backend of torch.distributed, for CPU tensors. Importing this module registers it."""

from __future__ import annotations

import functools
import inspect
import math
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp

from tutti._buffers import TYPES, Buffer
from tutti._torch_tensors import apart, as_bytes, as_plain, copy_into, unwrapped, written
from tutti._torch_transfers import Direction
from tutti._torch_work import Work, Worker
from tutti.communicator import Communicator, Op, group, unique_id

_TYPE_NAMES = {getattr(torch, name): name for name in TYPES} | {torch.bool: "uint8"}
_OPS: dict[object, Op] = {
    ReduceOp.SUM: "sum",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MAX: "max",
    ReduceOp.MIN: "min",
    ReduceOp.AVG: "avg",
}
_OPS_OF_BOOL: dict[object, Op] = {
    ReduceOp.SUM: "max",
    ReduceOp.PRODUCT: "min",
    ReduceOp.MAX: "max",
    ReduceOp.MIN: "min",
}
# For the operators and types that NCCL's interface lacks.
_FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def _listed(tensors: Tensor | Sequence[Tensor], may_be_sparse: bool = False) -> list[Tensor]:
    listed = [unwrapped(tensor) for tensor in ([tensors] if isinstance(tensors, Tensor) else tensors)]
    for tensor in listed:
        if not tensor.is_cpu:
            raise NotImplementedError(
                f"The tutti backend takes CPU tensors, and this one is on {tensor.device}. Use a group with 'nccl'."
            )
        if tensor.layout != torch.strided and not (may_be_sparse and tensor.is_sparse):
            raise NotImplementedError(f"The tutti backend does not support {tensor.layout} tensors in this call.")
    return listed


def _only(tensors: Tensor | Sequence[Tensor], may_be_sparse: bool = False) -> Tensor:
    listed = _listed(tensors, may_be_sparse)
    if len(listed) != 1:
        raise NotImplementedError(f"The tutti backend takes one tensor a rank, and was given {len(listed)}.")
    return listed[0]


def _require_like(tensors: Sequence[Tensor], model: Tensor, blocks: int = 1) -> None:
    for tensor in tensors:
        if tensor.dtype != model.dtype or tensor.numel() != blocks * model.numel():
            raise ValueError(
                f"Expected {blocks * model.numel()} elements of {model.dtype}, and got {tensor.numel()} of {tensor.dtype}."
            )


def _buffer(tensor: Tensor) -> Buffer:
    """The tensor must be plain."""
    name = _TYPE_NAMES.get(tensor.dtype) or str(tensor.dtype)
    return Buffer(tensor.data_ptr(), tensor.numel(), tensor.element_size(), name, owner=tensor)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _op_of(options: Any) -> Any:
    """PyTorch passes options, and a program that calls the group itself may pass an operator or nothing."""
    op = ReduceOp.SUM if options is None else getattr(options, "reduceOp", options)
    return ReduceOp(op) if isinstance(op, ReduceOp.RedOpType) else op


def _root_of(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def _hide_from_compiler(*classes: type) -> None:
    """torch.compile takes every Python frame under a compiled model, also those that DDP's C++ calls back.

    torch.compiler.disable would stop that too, but it loads the compiler and adds a wrapper to each call.
    """
    frames = torch._C._dynamo.eval_frame
    skip_with_callees = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for each in classes:
        for method in filter(inspect.isfunction, vars(each).values()):
            frames.set_code_exec_strategy(method.__code__, skip_with_callees)


class ProcessGroupTutti(dist.ProcessGroup):  # type: ignore[misc]
    """Its methods have the names and the arguments by which PyTorch calls them."""

    supports_coalescing = supports_splitting = supports_time_estimate = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        if torch.__version__ < "2.7":  # It compares as a version, not as text.
            raise NotImplementedError(f"The tutti backend needs PyTorch 2.7 or later, and this is {torch.__version__}.")
        super().__init__(rank, size)
        _hide_from_compiler(ProcessGroupTutti, Work)
        self._rank, self._size = rank, size
        seconds = max(math.ceil(timeout.total_seconds()), 1)
        self._settings: dict[str, str | int] = {
            "TUTTI_TIMEOUT": seconds,
            "TUTTI_INIT_TIMEOUT": seconds,
            "NCCL_COMM_ID": "",
        }
        # A store may outlive a group, and then serve another of the same name.
        self._store = dist.PrefixStore(f"tutti/{(store.add('tutti/members', 1) - 1) // size}", store)
        if rank == 0:
            self._store.set("id", unique_id(self._settings))
        self._comm = Communicator(self._store.get("id"), rank, size, settings=self._settings)
        self._worker = Worker()
        self._directions: dict[tuple[int, bool], Direction] = {}
        self._labels = {"name": "", "description": ""}
        self._monitored_barriers = 0

    def getBackendName(self) -> str:
        return "tutti"

    def getGroupName(self) -> str:
        return self._labels["name"]

    def setGroupName(self, name: str) -> None:
        self._labels["name"] = name

    def getGroupDesc(self) -> str:
        return self._labels["description"]

    def setGroupDesc(self, description: str) -> None:
        self._labels["description"] = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> ProcessGroupTutti:
        if device.type != "cpu":
            raise NotImplementedError(f"The tutti backend takes CPU tensors, and has nothing for {device}.")
        return self

    def shutdown(self) -> None:
        self._worker.stop()
        for direction in self._directions.values():
            direction.close(waits=True)
        self._comm.close()

    def abort(self) -> None:
        self._comm.abort()
        for direction in self._directions.values():
            direction.close(waits=False)
        self._worker.stop()

    def _submit(self, results: list[Tensor], options: Any, job: Callable[[], object]) -> Work:
        return self._worker.submit(job, Work(results), getattr(options, "asyncOp", True))

    def _one_each(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if len(tensors) != self._size:
            raise ValueError(f"Expected a tensor for each of the {self._size} ranks, and got {len(tensors)}.")
        return _listed(tensors)

    def _exchange(self, outputs: dict[int, Tensor], inputs: dict[int, Tensor]) -> None:
        """Both are by peer, and may differ in length."""
        with written(list(outputs.values())) as targets, group():
            for peer, tensor in inputs.items():
                self._comm.send(_buffer(as_bytes(apart(tensor, targets))), peer)
            for peer, tensor in zip(outputs, targets, strict=True):
                self._comm.recv(_buffer(as_bytes(tensor)), peer)

    def _gathered(self, tensor: Tensor) -> Tensor:
        everyones = tensor.new_empty((self._size, *tensor.shape), requires_grad=False)
        self._comm.all_gather(_buffer(as_plain(tensor)), _buffer(everyones))
        return everyones

    def _reducer(self, model: Tensor, op: Any) -> Callable[[Callable[..., None], Tensor, Tensor, int], None]:
        """Gives a function that runs a collective from a source to a target, which gets a block of the result."""
        kind, dtype = op.op, model.dtype
        native = (_OPS_OF_BOOL if dtype == torch.bool else _OPS).get(
            ReduceOp.SUM if kind == ReduceOp.PREMUL_SUM else kind
        )
        is_bitwise = kind in _FOLDS and kind not in _OPS
        needs_fold = dtype not in _TYPE_NAMES or native is None
        if needs_fold and (kind not in _FOLDS or (is_bitwise and dtype.is_floating_point)):
            raise NotImplementedError(f"The tutti backend does not support {kind} of {dtype}.")

        def reduce(collective: Callable[..., None], source: Tensor, target: Tensor, block: int) -> None:
            if needs_fold:
                whole = functools.reduce(_FOLDS[kind], self._gathered(source)).reshape(-1)
                copy_into(target, whole[block * target.numel() : (block + 1) * target.numel()])
                return
            plain = as_plain(target)
            output = _buffer(plain)
            if kind == ReduceOp.PREMUL_SUM:
                source = (source.detach() * op.factor).to(dtype)
            if source is target:
                collective(output, output, op=native)
            else:
                collective(_buffer(apart(source, [plain], output.address - block * output.size)), output, op=native)
            copy_into(target, plain)

        return reduce

    def _all_reduce_sparse(self, tensor: Tensor) -> None:
        own = tensor.detach().coalesce()
        counts = self._gathered(torch.tensor(own._nnz(), device="cpu")).tolist()
        parts = []
        for piece in (own.indices().T, own.values()):
            pieces = {peer: piece.new_empty((count, *piece.shape[1:])) for peer, count in enumerate(counts)}
            self._exchange(pieces, dict.fromkeys(pieces, piece))
            parts.append(torch.cat(list(pieces.values())))
        with torch.no_grad():
            tensor.copy_(torch.sparse_coo_tensor(parts[0].T, parts[1], own.shape, check_invariants=False).coalesce())

    def allreduce(self, tensors: Tensor | list[Tensor], opts: Any = None) -> Work:
        tensor, op = _only(tensors, may_be_sparse=True), _op_of(opts)
        if tensor.is_sparse:
            if op.op != ReduceOp.SUM:
                raise NotImplementedError("The tutti backend reduces sparse tensors only by SUM.")
            return self._submit([tensor], opts, lambda: self._all_reduce_sparse(tensor))
        reduce = self._reducer(tensor, op)
        return self._submit([tensor], opts, lambda: reduce(self._comm.all_reduce, tensor, tensor, 0))

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        steps = [(self._reducer(tensor, _op_of(opts)), tensor) for tensor in _listed(tensors)]
        return self._submit(
            tensors, opts, lambda: [reduce(self._comm.all_reduce, each, each, 0) for reduce, each in steps]
        )

    def reduce(self, tensors: Tensor | list[Tensor], opts: Any = None) -> Work:
        tensor, root = _only(tensors), _root_of(opts)
        reduce = self._reducer(tensor, _op_of(opts if hasattr(opts, "reduceOp") else None))
        collective = functools.partial(self._comm.reduce, root=root)
        return self._submit(
            [tensor], opts, lambda: reduce(collective, tensor, tensor if root == self._rank else tensor.new_empty(0), 0)
        )

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        steps = []
        for output, source in zip(_listed(outputs), _listed(inputs), strict=True):
            _require_like([source], output, self._size)
            steps.append(
                functools.partial(
                    self._reducer(output, _op_of(opts)), self._comm.reduce_scatter, source, output, self._rank
                )
            )
        return self._submit(outputs, opts, lambda: [step() for step in steps])

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> Work:
        output, blocks = _only(outputs), self._one_each(inputs[0])
        _require_like([blocks[self._rank]], output)
        reduce = self._reducer(output, _op_of(opts))

        def job() -> None:
            if len({block.numel() for block in blocks}) == 1:
                return reduce(self._comm.reduce_scatter, _joined(blocks), output, self._rank)
            for root, block in enumerate(blocks):
                reduce(
                    functools.partial(self._comm.reduce, root=root),
                    block,
                    output if root == self._rank else block.new_empty(0),
                    0,
                )

        return self._submit([output], opts, job)

    def broadcast(self, tensors: Tensor | list[Tensor], opts: Any = None) -> Work:
        tensor = _only(tensors)

        def job() -> None:
            self._comm.broadcast(_buffer(plain := as_plain(tensor)), root=_root_of(opts))
            if _root_of(opts) != self._rank:
                copy_into(tensor, plain)

        return self._submit([tensor], opts, job)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        outputs, inputs = _listed(outputs), _listed(inputs)
        for output, source in zip(outputs, inputs, strict=True):
            _require_like([output], source, self._size)

        def job() -> None:
            with written(outputs) as targets:
                for target, source in zip(targets, inputs, strict=True):
                    own = apart(source, [target], target.data_ptr() + self._rank * source.nbytes)
                    self._comm.all_gather(_buffer(own), _buffer(target))

        return self._submit(outputs, opts, job)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def _all_gather_into(self, outputs: Sequence[Tensor], source: Tensor) -> None:
        if len({output.numel() for output in outputs}) > 1:
            return self._exchange(dict(enumerate(outputs)), dict.fromkeys(range(self._size), source))
        for output, block in zip(outputs, self._gathered(source), strict=True):
            copy_into(output, block)

    def allgather(self, outputs: list[Any], inputs: Tensor | list[Tensor], opts: Any = None) -> Work:
        source, targets = _only(inputs), self._one_each(outputs if isinstance(inputs, Tensor) else outputs[0])
        _require_like([targets[self._rank]], source)
        return self._submit(targets, opts, lambda: self._all_gather_into(targets, source))

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        columns, inputs = [self._one_each(column) for column in zip(*outputs, strict=True)], _listed(inputs)
        for column, source in zip(columns, inputs, strict=True):
            _require_like(column, source)
        results = [tensor for row in outputs for tensor in row]
        return self._submit(results, opts, lambda: list(map(self._all_gather_into, columns, inputs)))

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        source, root = _only(inputs), _root_of(opts)
        targets = self._one_each(outputs[0]) if root == self._rank else []
        _require_like(targets, source)

        def job() -> None:
            blocks = source.new_empty((len(targets), source.numel()), requires_grad=False)
            self._comm.gather(_buffer(as_plain(source)), _buffer(blocks), root=root)
            for target, block in zip(targets, blocks, strict=True):
                copy_into(target, block)

        return self._submit(targets, opts, job)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        if _root_of(opts) != self._rank:
            return self.gather([], [input], opts)
        _require_like([output], input, self._size)
        return self.gather([list(output.view(self._size, input.numel()))], [input], opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> Work:
        output, root = _only(outputs), _root_of(opts)
        blocks = self._one_each(inputs[0]) if root == self._rank else []
        _require_like(blocks, output)

        def job() -> None:
            with written([output]) as (target,):
                self._comm.scatter(_buffer(_joined(blocks)) if blocks else None, _buffer(target), root=root)

        return self._submit([output], opts, job)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        targets, sources = dict(enumerate(self._one_each(outputs))), dict(enumerate(self._one_each(inputs)))
        _require_like([outputs[self._rank]], inputs[self._rank])
        return self._submit(outputs, opts, lambda: self._exchange(targets, sources))

    def _blocks(self, tensor: Tensor, rows: list[int]) -> list[Tensor]:
        if not rows and (tensor.dim() == 0 or len(tensor) % self._size != 0):
            raise ValueError(
                f"A tensor of shape {tuple(tensor.shape)} does not divide equally among {self._size} ranks."
            )
        return list(tensor.detach().split(rows or [len(tensor) // self._size] * self._size))

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        """One rank cannot tell whether the others' blocks are even, so all blocks go by sends and receives."""
        targets, sources = (
            self._one_each(self._blocks(output, output_rows)),
            self._one_each(self._blocks(input, input_rows)),
        )
        _require_like([targets[self._rank]], sources[self._rank])
        return self._submit([output], opts, lambda: self._exchange(dict(enumerate(targets)), dict(enumerate(sources))))

    def barrier(self, opts: Any = None) -> Work:
        token = torch.zeros(1, device="cpu")
        return self._submit([], opts, lambda: self._comm.all_reduce(_buffer(token)))

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        """It goes through the store, so that it names the ranks that are late and leaves the group working."""
        self._monitored_barriers += 1
        keys = [f"barrier/{self._monitored_barriers}/{rank}" for rank in range(self._size)]
        self._store.set(keys[self._rank], "here")
        deadline = time.monotonic() + timeout.total_seconds()
        while not self._store.check(keys):
            late = [str(rank) for rank, key in enumerate(keys) if not self._store.check([key])]
            if late and time.monotonic() > deadline:
                who = f"Ranks {', '.join(late)}" if wait_all_ranks else f"Rank {late[0]}"
                raise dist.DistBackendError(
                    f"{who} failed to pass monitoredBarrier in {timeout // timedelta(milliseconds=1)} ms"
                )
            time.sleep(0.002)
        # The store may be in a process that ends next.
        self.barrier().wait()

    def _direction(self, peer: int, sends: bool) -> Direction:
        if peer == self._rank or not 0 <= peer < self._size:
            raise ValueError(f"Rank {self._rank} of {self._size} has no peer {peer}.")
        ranks = (self._rank, peer) if sends else (peer, self._rank)
        made = self._directions.get((peer, sends)) or Direction(
            self._store, ranks, sends, self._settings, self._comm.raise_if_failed
        )
        return self._directions.setdefault((peer, sends), made)

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        return self._direction(peer, True).send(_only(tensors), tag)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        return self._direction(peer, False).receive(_only(tensors), tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        if self._size != 2:
            raise NotImplementedError("The tutti backend does not support a recv from any source. Give src.")
        return self.recv(tensors, 1 - self._rank, tag)

    # The names that PyTorch's own extensions still call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced


def register() -> None:
    """PyTorch calls this through the package's entry point."""
    dist.Backend.register_backend("tutti", ProcessGroupTutti, devices=["cpu"])


register()

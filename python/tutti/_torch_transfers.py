"""PyTorch's send and recv, which have tags, and wait neither for each other nor for the collectives.

Tutti's host calls block, so each direction between two ranks gets a communicator and a thread of its own, at its first use.
A message is a header with its tag and its length, and then its bytes.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

import torch
import torch.distributed as dist

from tutti._library import Error
from tutti._torch_tensors import as_bytes, copy_into
from tutti._torch_work import Work, Worker, attempt
from tutti.communicator import Communicator, unique_id


class Direction:
    """One end of the transfers from one rank to another."""

    def __init__(
        self,
        store: dist.Store,
        ranks: tuple[int, int],
        sends: bool,
        settings: dict[str, str | int],
        check_peers: Callable[[], None],
    ) -> None:
        self._store = store
        self._key = "{}>{}".format(*ranks)
        self._peer = ranks[sends]
        self._sends = sends
        self._settings = settings
        self._check_peers = check_peers
        self._comm: Communicator | None = None
        self._is_aborted = False
        self._worker = Worker()
        self._lock = threading.Lock()
        # By tag: the receives that wait for a message, and the messages that came before their receive. A tag
        # never has both.
        self._posted: dict[int, deque[Work]] = defaultdict(deque)
        self._early: dict[int, deque[torch.Tensor]] = defaultdict(deque)

    def _await_key(self, key: str) -> None:
        """A store that is waiting serves no other thread, so this polls."""
        deadline = time.monotonic() + int(self._settings["TUTTI_TIMEOUT"])
        while not self._store.check([key]):
            self._check_peers()
            if self._is_aborted or time.monotonic() > deadline:
                raise Error("Timed out: the matching call has not been made.")
            time.sleep(0.002)

    def _connected(self) -> Communicator:
        if self._comm is None:
            self._store.set(f"{self._key}/{self._sends}", unique_id(self._settings) if self._sends else b"here")
            self._await_key(f"{self._key}/{not self._sends}")
            id = self._store.get(f"{self._key}/True")
            self._comm = Communicator(id, 0 if self._sends else 1, 2, settings=self._settings)
        return self._comm

    def _blaming_peer(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Error as error:
            doing = "sending to" if self._sends else "receiving from"
            raise Error(
                f"While {doing} rank {self._peer}, as rank {int(not self._sends)} of their pair: {error}", error.code
            ) from None

    def send(self, tensor: torch.Tensor, tag: int) -> Work:
        def job() -> None:
            data = as_bytes(tensor)
            self._connected().send(torch.tensor([tag, data.numel()], device="cpu"), 1)
            self._connected().send(data, 1)

        return self._worker.submit(lambda: self._blaming_peer(job), Work([tensor]))

    def receive(self, tensor: torch.Tensor, tag: int) -> Work:
        work = Work([tensor], self._peer)
        with self._lock:
            early = self._early[tag].popleft() if self._early[tag] else None
            if early is None:
                self._posted[tag].append(work)
        if early is None:
            self._worker.submit(lambda: self._serve(work, tag), Work([]))
        else:
            self._deliver(work, tag, early)
        return work

    def _serve(self, work: Work, tag: int) -> None:
        """Takes messages until `work` has its own. Those for later receives end these at once."""
        try:
            while not work.is_completed():
                self._blaming_peer(self._take_message)
        except Exception as error:
            with self._lock:
                self._posted[tag].remove(work)
            work.finish(error)

    def _take_message(self) -> None:
        self._connected().recv(header := torch.empty(2, dtype=torch.int64, device="cpu"), 0)
        tag, length = header.tolist()
        with self._lock:
            target = self._posted[tag][0].tensors[0] if self._posted[tag] else None
        if target is not None and target.nbytes == length:
            data = as_bytes(target)
        else:
            data = torch.empty(length, dtype=torch.uint8, device="cpu")
        self._connected().recv(data, 0)
        with self._lock:
            if not self._posted[tag]:
                self._early[tag].append(data)
                return
            work = self._posted[tag].popleft()
        self._deliver(work, tag, data)

    def _deliver(self, work: Work, tag: int, data: torch.Tensor) -> None:
        def copy() -> None:
            target = work.tensors[0]
            if target.nbytes != data.numel():
                sent = f"Rank {self._peer} sent {data.numel()} bytes with tag {tag}"
                raise Error(f"{sent}, and the tensor has {target.nbytes}.")
            if data.data_ptr() != target.data_ptr():
                copy_into(target, data.view(target.dtype))

        work.finish(attempt(copy))

    def close(self, waits: bool) -> None:
        """A receive that nobody has waited for is given up."""
        if waits and self._sends:
            self._worker.stop()
        self._is_aborted = True
        if self._comm is not None:
            (self._comm.close if waits and self._sends else self._comm.abort)()
        self._worker.stop()

"""Runs the calls of a process group in order on a thread, and tells PyTorch when each has ended."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

from tutti._library import Error


class _Serving(threading.local):
    worker: Worker | None = None


_serving = _Serving()


class Work(dist.Work):  # type: ignore[misc]
    def __init__(self, tensors: list[torch.Tensor], source: int = -1) -> None:
        super().__init__()
        self.tensors = tensors
        self._source = source
        self._error: Exception | None = None
        self._is_completed = False
        self._signals: list[torch.futures.Future[None]] = []
        self._lock = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()

    def finish(self, error: Exception | None = None) -> None:
        if isinstance(error, Error):
            error = dist.DistBackendError(str(error))
        with self._lock:
            self._error, self._is_completed = error, True
        self._running.release()
        for signal in self._signals:
            signal.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if _serving.worker is not None:
            _serving.worker.serve_until(self)
        if not self._is_completed:
            if not self._running.acquire(timeout=timeout.total_seconds() if timeout else -1):
                raise dist.DistBackendError(f"Timed out: the call has not ended after {timeout}.")
            self._running.release()
        self.result()
        return True

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        """PyTorch's C++ sees an exception only in a future whose callback has raised it."""
        signal: torch.futures.Future[None] = torch.futures.Future()
        future = signal.then(lambda _: self.result())
        with self._lock:
            if not self._is_completed:
                self._signals.append(signal)
                return future
        signal.set_result(None)
        return future

    def result(self) -> list[torch.Tensor]:
        if self._error is not None:
            raise self._error
        return self.tensors

    def is_completed(self) -> bool:
        return self._is_completed

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def source_rank(self) -> int:
        return self._source

    _source_rank = source_rank


def attempt(job: Callable[[], object]) -> Exception | None:
    try:
        job()
    except Exception as error:
        return error
    return None


class Worker:
    """Its thread starts with the first job that is not waited for."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], Work] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="tutti", daemon=True)
        self._lock = threading.Lock()
        self._submitted = 0
        self._ended = 0
        self._is_stopping = False

    def submit(self, job: Callable[[], object], work: Work, is_async: bool = True) -> Work:
        with self._lock:
            if not is_async and self._ended == self._submitted:
                work.finish(attempt(job))
                return work
            if self._submitted == 0:
                self._thread.start()
            self._submitted += 1
            self._jobs.put((job, work))
        if _serving.worker is self:
            self.serve_until(work)
        return work

    def serve_until(self, work: Work) -> None:
        """A future's callback runs on this thread, and may make a call or wait for one. Earlier calls still go first."""
        while not work.is_completed() and not self._jobs.empty():
            self._serve_one()

    def _serve_one(self) -> None:
        if entry := self._jobs.get():
            entry[1].finish(attempt(entry[0]))
            self._ended += 1
        else:
            self._is_stopping = True

    def _serve(self) -> None:
        _serving.worker = self
        while not self._is_stopping:
            self._serve_one()

    def stop(self) -> None:
        """Returns once the jobs so far have ended."""
        self._jobs.put(None)
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join()

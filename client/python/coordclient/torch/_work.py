"""Calls that have been started, as PyTorch's Work and Future."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist

from .._activity import Activity
from .._calls import Request
from .._library import Code, Error

LONGEST_PAUSE = 1e-3  # seconds between two looks at a call that has a time limit of its own

# A future's callback may wait for another future, as PowerSGD's do, so each needs a thread. Idle ones are reused.
_waiters = ThreadPoolExecutor(max_workers=256, thread_name_prefix="coordclient-future")


class BackendError(Error, dist.DistBackendError):
    """The library's Error, which a program written for Gloo can catch as a RuntimeError."""


class Finished(dist.Work):
    """A call that blocked, and succeeded."""

    def __init__(self, results: Sequence[torch.Tensor] = ()) -> None:
        super().__init__()
        self._results = list(results)

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future:
        future = torch.futures.Future()
        future.set_result(self._results)
        return future


class Work(Finished):
    """Requests in progress. The first thread to see them complete runs `finish`, which puts the results in place."""

    def __init__(
        self, requests: list[Request], finish: Callable[[], None], results: Sequence[torch.Tensor], backlog: "Backlog"
    ) -> None:
        super().__init__(results)
        self._requests, self._backlog = requests, backlog
        self._finish: Callable[[], None] | None = finish
        self._error: Exception | None = None
        self._future: torch.futures.Future | None = None
        self._lock = threading.Lock()

    def _ends_within(self, seconds: float) -> bool:
        start = time.monotonic()
        while not all(request.test() for request in self._requests):
            waited = time.monotonic() - start
            if waited >= seconds:
                return False
            with self._backlog.waiting:
                time.sleep(min(waited / 8, LONGEST_PAUSE))
        return True

    def _settle(self) -> None:
        if self._backlog.time_limit and not self._ends_within(self._backlog.time_limit):
            self._backlog.give_up()
        try:
            for request in self._requests:
                request.wait()
            with self._lock:
                if self._finish:
                    self._finish()
                    self._finish = None
        except Error as error:
            self._error = BackendError(*error.args)
        except Exception as error:
            self._error = error
        self._backlog.discard(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and not self._ends_within(timeout.total_seconds()):
            raise BackendError(f"the call timed out: it did not end within {timeout.total_seconds():g} s", Code.TIMEOUT)
        self._settle()
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        if has_ended := self._ends_within(0):
            self._settle()
        return has_ended

    def exception(self) -> Exception | None:
        return self._error if self.is_completed() else None

    def _source_rank(self) -> int | None:
        self.wait()
        return self._requests[0].rank

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future:
        if self._future is None:
            # C++, and so DDP, takes what set_exception gives for a result. It does see the exception of a callback.
            ended = torch.futures.Future()
            self._future = ended.then(lambda _: self.result())
            _waiters.submit(self._announce, ended)
        return self._future

    def _announce(self, ended: torch.futures.Future) -> None:
        try:
            self._settle()
        finally:
            ended.set_result(None)


class Backlog:
    """Holds started calls until they have finished, since the program may drop their Work."""

    def __init__(self, time_limit: float | None, give_up: Callable[[], None], waiting: Activity) -> None:
        self.waiting = waiting  # counts the pauses between two looks at a call
        self.time_limit = time_limit  # in seconds, if the library's own timeout is not the one that was asked for
        self.give_up = give_up  # makes the calls fail
        self.works: dict[Work, None] = {}  # oldest first

    def add(self, work: Work) -> None:
        for older in list(self.works):
            if not older.is_completed():
                break
        self.works[work] = None

    def discard(self, work: Work) -> None:
        self.works.pop(work, None)

    def wait(self) -> None:
        for work in list(self.works):
            work.wait()

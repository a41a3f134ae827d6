"""XGBoost's own tracker and links among a group's ranks.

A call that waits in XGBoost's collective cannot be interrupted, and does not notice a frozen peer. But XGBoost keeps
its links per thread. So one thread has them and makes those calls, while the caller watches the group and can give that
thread up. In the caller's thread XGBoost is not distributed: whatever a callback does there stays local.
"""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from ._group import Group
from ._library import Code, Error
from ._rendezvous import choose_server

T = TypeVar("T")
LOOK_EVERY = 0.1  # seconds between looks at the group, while XGBoost works
CAUSE_WAIT = 3.0  # seconds; the group takes up to 2 to name the cause of a broken link
LINK_TIMEOUT = 60.0  # seconds for XGBoost to make or close its links, which all ranks begin at once


class Links:
    """`alone` is a subgroup of this rank: its barrier waits for nobody, and fails once the generation has ended."""

    def __init__(self, alone: Group) -> None:
        self._alone = alone
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._tracker: Any = None
        threading.Thread(target=self._serve, name="coordclient-xgboost", daemon=True).start()

    def _serve(self) -> None:
        import xgboost

        while call := self._calls.get():
            function, outcome = call
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)
        with suppress(xgboost.core.XGBoostError):  # after a failure, whose cause the caller has
            try:
                xgboost.collective.finalize()
            finally:
                if self._tracker:
                    self._tracker.free()

    def run(self, function: Callable[[], T], timeout: float = math.inf) -> T:
        """Calls `function` where XGBoost is distributed. Raises the group's Error as soon as it has one."""
        outcome: Future[T] = Future()
        self._calls.put((function, outcome))
        deadline = time.monotonic() + timeout
        while not wait([outcome], LOOK_EVERY).done:
            self._alone.barrier()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no answer in {timeout:g} s")
        if outcome.exception():
            deadline = time.monotonic() + CAUSE_WAIT  # a peer's death reaches XGBoost first, as a closed socket
            while time.monotonic() < deadline:
                time.sleep(LOOK_EVERY)
                self._alone.barrier()
        return outcome.result()

    def connect(self, group: Group) -> None:
        """Collective. XGBoost's ranks become the group's."""
        import xgboost

        server, address = choose_server(group)
        rank, size, settings = group.rank, group.size, xgboost.get_config()

        def start_tracker() -> int:
            self._tracker = xgboost.RabitTracker(n_workers=size, host_ip=address, sortby="task")
            self._tracker.start()
            return int(self._tracker.worker_args()["dmlc_tracker_port"])

        def join_tracker() -> None:
            xgboost.set_config(**settings)  # these too are per thread
            task = f"{rank:010}"  # the tracker sorts them as text
            xgboost.collective.init(dmlc_tracker_uri=address, dmlc_tracker_port=port, dmlc_task_id=task, dmlc_retry=1)

        try:
            port = group.broadcast(self.run(start_tracker, LINK_TIMEOUT) if rank == server else 0, server)
            self.run(join_tracker, LINK_TIMEOUT)
        except (xgboost.core.XGBoostError, OSError) as error:
            reason = str(error).partition("Stack trace:")[0].strip()
            raise Error(
                f"XGBoost cannot link its workers through its tracker on rank {server}, at {address}. It needs any TCP "
                f"port between the hosts; COORD_ADVERTISE chooses the address. Its error: {reason}",
                Code.LINK,
            ) from error

    def close(self) -> None:
        """Does not wait."""
        self._calls.put(None)


@contextmanager
def linked(group: Group) -> Iterator[Links]:
    """Collective, at its start and its end."""
    import xgboost

    with group.subgroup([group.rank]) as alone:
        links = Links(alone)
        try:
            links.connect(group)
            yield links
            links.run(xgboost.collective.finalize, LINK_TIMEOUT)
            group.barrier()  # each rank takes leave of the tracker, so its process must not end before
        finally:
            links.close()

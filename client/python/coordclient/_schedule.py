"""Sync schedules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ._handle import Guard, Handle
from ._library import Code, check, coord_sync_function, integer, lib


class Sync(NamedTuple):
    number: int  # from 1 in each pass
    rows: int  # this rank's, since the sync before: its weight for Group.average
    window: int
    last: bool


class Schedule:
    """One pass. From Group.schedule."""

    def __init__(self, handle: Handle, guard: Guard) -> None:
        self._handle, self._guard = handle, guard
        self.stopped = False  # some rank's sync function has ended the pass early

    def _step(self, function: Callable[..., int], *arguments: int) -> bool:
        with self._guard.group, self._handle as schedule:
            self.stopped = not self._guard.check(function(schedule, *arguments))
        return not self.stopped

    def row(self) -> bool:
        """Call it after using each row. Runs the syncs that are due; False after an early stop."""
        return self._step(lib.coord_schedule_row)

    def window(self, window: int) -> bool:
        """With windows=True, also call this before using each row. Runs the syncs that are due, like `row`."""
        return self._step(lib.coord_schedule_window, integer(window, "a window", -(2**63), 2**63 - 1))


@contextmanager
def run_pass(
    group: Handle, function: Callable[[Sync], object], rule: int, amount: float, rows: int
) -> Iterator[Schedule]:
    def sync(_group: c_void_p, at: Any, _context: c_void_p) -> int:
        stop = function(Sync(at[0].number, at[0].rows, at[0].window, bool(at[0].last)))
        return Code.END if stop is True or stop is np.True_ else Code.OK

    def end(pointer: c_void_p) -> None:
        results.append(lib.coord_schedule_end(pointer))

    results: list[int] = []
    guard = Guard(group, Code.ABORTED, lambda error: error.code)
    callback, pointer = coord_sync_function(partial(guard.run, sync)), c_void_p()
    with group as owner:
        check(lib.coord_schedule_begin(owner, rule, amount, rows, callback, None, byref(pointer)))
        handle = Handle("schedule", pointer, end, None)
        group.hold()
    schedule = Schedule(handle, guard)
    try:
        yield schedule
    except BaseException as error:
        guard.fail(error)
        raise
    finally:
        with group.lock:
            handle.close()
        group.release()
    schedule.stopped = not guard.check(results[0])

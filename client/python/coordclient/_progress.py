"""What a commit may count as used, of all that a reader has given to the program.

The package fetches ahead of the program, so before each commit it tells the library each reader's position. That turns
off the library's own refusals of a commit in mid-batch and before a window's row, which are therefore made here.
"""

import threading
import weakref
from collections import deque
from enum import Enum, auto
from typing import Any

from . import _native
from ._batch import Batch, Delivery, Position
from ._library import Code, Error

SAY_CONSUMED = "call reader.consumed(batch) once each batch is used"
READ_ELSEWHERE = (
    "another thread iterates over the reader, so a commit may count records that were read and not yet used: pass "
    "reader.position() along with each record and call reader.consumed(position) once it is used, or loop over "
    "reader.batches(n, prepare=function)"
)


class Stage(Enum):
    """Of a worker's schedule."""

    NONE = auto()
    COUNTING = auto()
    SYNC_BEFORE_ROW = auto()
    SYNC_AFTER_ROW = auto()
    ENDING = auto()


class Progress:
    """A worker's schedules and commits."""

    def __init__(self) -> None:
        self.stage = Stage.NONE
        self.schedules: list[_native.Rows] = []  # that are running
        self.earlier_rows = 0
        self.counts_batches = False  # the last schedule has had a call of `rows`
        self.may_lose_records = False  # if a recovery goes back to the last commit
        self.has_warned = False
        self.passes_begun = 0  # by opening or rewinding a reader
        self.has_recovered = False  # something in the program makes the job's commits
        self.has_elastic = False  # a coordclient.torch.Elastic makes the commits

    @property
    def rows(self) -> int:
        """All that its schedules have counted."""
        return self.earlier_rows + sum(schedule._counted for schedule in self.schedules)


def _refusal(message: str) -> Error:
    return Error(message, Code.ARGUMENT)


class Reading:
    """What a reader has given since it was opened, rewound or recovered."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.opener = threading.current_thread()
        self.rows_at_start = self.rows_at_delivery = progress.rows
        self.record_threads: set[threading.Thread] = set()
        self.batch_threads: set[threading.Thread] = set()
        self.position_threads: set[threading.Thread] = set()
        self.delivery: Delivery | None = None  # the last batch
        self.given_with_delivery = 0
        self.given_in_batches = 0
        self.earlier: list[weakref.ref[Batch]] = []  # the batches before it, since the last commit
        self.has_loader_loop = False  # a loop over a ReaderLoader has begun
        self.in_loader: deque[Any] | None = None  # the batches that a ReaderLoader has read, and not given to its loop

    def note_delivery(self, delivery: Delivery, given: int) -> None:
        if self.delivery and self.delivery.batch:
            if len(self.earlier) % 64 == 63:  # seldom, since a program may keep all its batches
                self.earlier = [batch for batch in self.earlier if batch() is not None][-32:]
            self.earlier.append(self.delivery.batch)
        self.delivery, self.given_with_delivery, self.rows_at_delivery = delivery, given, self.progress.rows
        self.given_in_batches += len(delivery.records)
        self.batch_threads.add(threading.current_thread())

    def is_read_elsewhere(self) -> bool:
        return bool(self.record_threads - {threading.current_thread()})

    def may_have_positions(self) -> bool:
        return bool(self.batch_threads or self.position_threads) or self.is_read_elsewhere()

    def may_be_ahead(self, given: int, is_one_split: bool) -> bool:
        """Whether another thread may hold unused records. One that has a split to itself is usually waited for."""
        if not self.is_read_elsewhere():
            return False
        is_behind = self.progress.rows - self.rows_at_start < given
        if is_one_split:
            return is_behind and self.progress.stage is not Stage.NONE
        return is_behind or self.progress.stage not in (Stage.NONE, Stage.ENDING)

    def position_in_batch(self, given: int) -> Position | None:
        """Where a loop over the last batch stands, or None if all that was given is used. Raises if nobody can tell."""
        if self.progress.stage is Stage.SYNC_BEFORE_ROW:
            raise _refusal(
                "a sync between windows comes after a row was read and before it is used, so a commit there would lose "
                "it: commit in the pass's last sync, or call reader.consumed(reader.position()) after using each row"
            )
        if self.batch_threads - {threading.current_thread()}:
            raise _refusal(f"another thread fetches the batches, so a commit would lose those not used: {SAY_CONSUMED}")
        is_all_counted = self.progress.rows - self.rows_at_start == self.given_in_batches
        if not is_all_counted and any(batch() is not None for batch in self.earlier):
            raise _refusal(
                "the next batch was fetched while an earlier one is held, so a commit could lose it: if that one is "
                f"used, `del` its variable or keep the copy list(batch); otherwise {SAY_CONSUMED}"
            )
        delivery = self.delivery
        if not delivery or given != self.given_with_delivery:
            self._check_records_counted(given)
            return None
        counts = delivery.given_to_loops()
        if not counts:
            self._check_rows_counted(delivery)
            return None
        if self.progress.rows - self.rows_at_delivery == len(delivery.records):
            counts.add(len(delivery.records))
        if len(counts) > 1:
            raise _refusal(
                "an iterator stands in the middle of a batch that was also used in another way, so a commit cannot "
                f"tell how much of it is used: `del` the iterator, or {SAY_CONSUMED}"
            )
        (count,) = counts
        if count != len(delivery.records) and delivery.was_changed():
            raise _refusal("the batch was changed, so a commit cannot keep a place in it: commit after the whole batch")
        return delivery.position_after(count)

    def _check_records_counted(self, given: int) -> None:
        """For a program that makes its own batches. One that calls only `row` may leave records out unannounced."""
        progress = self.progress
        if (
            progress.stage is Stage.SYNC_AFTER_ROW
            and progress.counts_batches
            and progress.rows - self.rows_at_start < given
        ):
            raise _refusal(
                "schedule.rows has counted fewer rows than the reader has given, so a commit could lose records: if "
                "you read ahead or leave records out, take reader.position() after each batch, and pass it to "
                "reader.consumed before counting the batch"
            )

    def _check_rows_counted(self, delivery: Delivery) -> None:
        rows = self.progress.rows
        lacks_last = rows - self.rows_at_delivery < len(delivery.records)
        lacks_earlier = rows - self.rows_at_start < self.given_in_batches
        if self.progress.stage is Stage.SYNC_AFTER_ROW and (lacks_last or lacks_earlier):
            raise _refusal(
                "this sync came in the middle of a batch, or with one read ahead, so a commit would lose records: call "
                "schedule.rows(len(batch)) once all of it is used or, if you leave records out or read ahead, call "
                "reader.consumed(batch) before counting its rows"
            )

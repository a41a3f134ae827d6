"""Keeps an elastic job's ranks at one place in the program: commits, recoveries, and meeting at the start of a loop.

A newcomer runs the program from its first line. It passes over the loops that the last commit has behind it, and takes
that commit's state in the loop where it was made. On the way it sees the epochs and steps that the others saw there,
so a program that decides by them makes the same calls.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from .._group import Group
from .._library import RECOVERABLE, Code, Error
from ._misuse import difference
from ._state import Progress, State, progress_of
from ._values import allgather_bytes, broadcast_bytes

WORK_PER_COMMIT = 40  # times a commit's own duration, so that commits cost 2.5%
SAME_SETTINGS = "give the same arguments, or another --checkpoint-dir"
LONE_BREAK = (
    "If a rank left the loop over job.batches early: all must `break` in the same step, as by job.steps or job.loss"
)


class Commits:
    def __init__(self, group: Group, state: State) -> None:
        self._group, self._state = group, state
        self._due = 0.0
        hyperparameters = state.hyperparameters()
        self._keep(group.recover(state.save(Progress(hyperparameters=hyperparameters))))
        began_with = self._committed.hyperparameters
        # Another release of PyTorch may have other names.
        if found := difference(
            {name: each for name, each in hyperparameters.items() if name in began_with}, began_with
        ):
            raise Error(f"this worker and the job's start differ in {found}: {SAME_SETTINGS}", Code.MISMATCH)
        state.load_model(self._last)
        self.progress = Progress(hyperparameters=began_with)  # where this rank is

    def _keep(self, commit: bytes) -> None:
        self._last, self._committed = commit, progress_of(commit)

    def _go_back(self) -> None:
        self._state.load(self._last)
        self.progress = replace(self._committed)

    def fail_job(self, message: str) -> NoReturn:
        """For a mistake that a replacement would make again."""
        self._group.abort_job(message)
        raise Error(message, Code.MISMATCH)

    def recover(self, error: Error) -> None:
        """Collective. `meet` comes next."""
        try:
            if error.code not in RECOVERABLE:
                raise error
            self._keep(self._group.recover())
        except Error as final:
            if final.code == Code.LEFT or (final.code == Code.MISMATCH and self.progress.batch):
                raise Error(f"{final}. {LONE_BREAK}", final.code) from None
            raise

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def _state_of(self, root: int, progress: Progress) -> bytes:
        """Collective. One rank's bytes serve all: ranks differ in buffers, and perhaps in pickles of equal values."""
        return broadcast_bytes(self._group, self._state.save(progress) if self._group.rank == root else b"", root)

    def share_buffers(self, root: int) -> None:
        """Collective."""
        if next(self._state.model.buffers(), None) is not None:
            self._state.load_model(self._state_of(root, self.progress))

    def commit(self, root: int) -> None:
        """Collective."""
        digests = self._group.allgather(self._state.digest())
        if (digests != digests[0]).any():
            self.fail_job(
                "the optimizer's settings or the extras differ between ranks: change them alike on all ranks, and by "
                "global values such as job.loss"
            )
        start = time.monotonic()  # after the wait for the slowest rank
        self._commit(self._state_of(root, self.progress))
        end = time.monotonic()
        self._due = end + WORK_PER_COMMIT * (end - start)

    def _commit(self, commit: bytes) -> None:
        self._group.commit(commit)
        self._keep(commit)

    def is_past(self, loop: int) -> bool:
        return self._committed.loop > loop

    def skip(self, loop: int, settings: dict[str, Any], epochs: int) -> None:
        """Passes over a loop that the last commit has behind it."""
        end = self._committed.at_end_of(loop)
        self._check_resumable(end, settings, epochs)
        done = end.epoch - end.first_epoch
        if end.is_finished and not end.is_stopped and epochs != done:
            raise Error(
                f"this loop has {epochs} epochs, but the job went on to a later loop after {done}: {SAME_SETTINGS}",
                Code.MISMATCH,
            )
        self.progress = end

    def meet(self, loop: int, settings: dict[str, Any], epochs: int, rewind: Callable[[], None]) -> bool:
        """Collective, at the start of a loop and after a recovery. Takes the job's state; False if the loop is over."""
        while True:
            committed = self._committed
            if self.is_past(loop):
                self._state.load_model(self._last)
                self.skip(loop, settings, epochs)
                return False
            if committed.loop == loop:
                self._check_resumable(committed, settings, epochs)
                if committed.is_stopped or committed.epoch == committed.first_epoch + epochs:
                    self._go_back()
                    return False  # with no collective, since the others may have left
            try:
                if self._are_all_here(loop, settings, epochs, rewind):
                    self._go_back()
                    self.progress.is_finished = not epochs
                    return True
            except Error as error:
                self.recover(error)

    @staticmethod
    def _check_resumable(committed: Progress, settings: dict[str, Any], epochs: int) -> None:
        """Only this worker fails, since it may be a newcomer that the job can do without."""
        if found := difference(settings, committed.settings):
            raise Error(f"this loop and the job's last commit differ in {found}: {SAME_SETTINGS}", Code.MISMATCH)
        if (committed.epoch - committed.first_epoch, committed.batch) > (epochs, 0):
            raise Error(
                f"the job's last commit is past the {epochs} epochs of this loop: {SAME_SETTINGS}", Code.MISMATCH
            )

    def _are_all_here(self, loop: int, settings: dict[str, Any], epochs: int, rewind: Callable[[], None]) -> bool:
        """Collective. If a rank has come to a new loop, its state is committed, and those behind it skip ahead."""
        ours = json.dumps({"loop": loop, "epochs": epochs, **settings}).encode()
        arrivals = [json.loads(each) for each in allgather_bytes(self._group, ours)]
        loops: list[int] = [arrival["loop"] for arrival in arrivals]
        first = loops.index(max(loops))
        for rank, arrival in enumerate(arrivals):
            if loops[rank] == loops[first] and (found := difference(arrivals[first], arrival)):
                self.fail_job(f"ranks {first} and {rank} called job.batches with a difference in {found}")
        if loops[first] > self._committed.loop:
            if self._committed.settings.get("input") == "a reader" and not self._committed.is_finished:
                rewind()
            self._commit(self._state_of(first, self.progress.next_loop(settings)))
        return min(loops) == max(loops)

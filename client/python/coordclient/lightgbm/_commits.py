"""What `train` commits, and going back to it."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from .._frames import is_sparse
from .._group import Group
from .._library import RECOVERABLE, Code, Error, lib
from ._params import difference
from ._share import Share

FORMAT = "coordclient.lightgbm 1"
WORK_PER_COMMIT = 40  # times a commit's own duration, so that commits cost 2.5%


@dataclass
class State:
    settings: dict[str, str] = field(default_factory=dict)  # and a digest of the rows
    model: str = ""  # empty before the first round
    history: list[list[Any]] = field(default_factory=list)  # each round's metrics
    best_iteration: int = 0
    is_finished: bool = False


def digest_of_rows(group: Group, shares: list[Share]) -> str:
    """Collective. The same however the rows are shared out, and in whatever order."""
    sums = []
    for share in shares:
        values = share.matrix.data if is_sparse(share.matrix) else share.matrix
        arrays = [array for array in (values, share.labels, share.weights, share.queries) if array is not None]
        sums += [len(share), *(int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64)) for array in arrays)]
    totals = group.allgather(np.array(sums, np.uint64)).sum(axis=0, dtype=np.uint64)
    return f"{totals[0]} rows with the checksum {int(totals.sum(dtype=np.uint64)):016x}"


class Commits:
    """Only a job's first `train` commits, and only if the job has a use for commits and the program makes none."""

    def __init__(self, group: Group) -> None:
        self._group, self._size, self._due = group, group.size, 0.0
        self.state = State()
        self.are_made = not group._progress.has_recovered and bool(group._handle.call(lib.coord_is_recoverable))
        if self.are_made:
            for reader in group._readers():
                reader.close()  # a recovery would set it back, and it would give its records again
            self._go_back()

    def recover(self, error: Error) -> None:
        """Collective. Raises `error` if it is the end."""
        if not self.are_made or error.code not in RECOVERABLE:
            raise error
        self._go_back()

    def _go_back(self) -> None:
        commit = self._group.recover()
        if self._group.size != self._size:
            self._fail_job(
                f"the job went from {self._size} to {self._group.size} ranks, but each rank's rows were fixed when it "
                "called coordclient.lightgbm.train: use --on-failure replace, and no --max-size"
            )
        name, _, fields = commit.partition(b"\n")
        if commit and name != FORMAT.encode():
            self._fail_job("the last commit is not one of coordclient.lightgbm.train: give another --checkpoint-dir")
        self.state = State(**json.loads(fields)) if commit else State()

    def _fail_job(self, message: str) -> NoReturn:
        self._group.abort_job(message)
        raise Error(message, Code.MISMATCH)

    def begin(self, settings: dict[str, str], shares: list[Share]) -> None:
        """Collective. Refuses to go on from a commit of other rows or parameters."""
        if not self.are_made:
            return
        settings = {**settings, "the data": digest_of_rows(self._group, shares)}
        if not self.state.settings:
            self.state.settings = settings
            self.commit()
        elif found := difference({"in the last commit": self.state.settings, "now": settings}):
            self._fail_job(f"LightGBM cannot go on, since {found}: give the same, or another --checkpoint-dir")

    def is_due(self) -> bool:
        return self.are_made and time.monotonic() >= self._due

    def commit_round(self, model_text: Callable[[], str]) -> None:
        """Collective."""
        start = time.monotonic()
        self.state.model = model_text()
        self.commit()
        end = time.monotonic()
        self._due = end + WORK_PER_COMMIT * (end - start)

    def commit(self) -> None:
        """Collective."""
        if self.are_made:
            self._group.commit(f"{FORMAT}\n{json.dumps(vars(self.state))}".encode())

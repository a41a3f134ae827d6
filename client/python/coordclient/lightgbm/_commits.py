"""What `train` commits, and going back to it."""

import hashlib
import json
import secrets
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from .._agree import gather_json
from .._arrays import Array
from .._frames import is_sparse
from .._group import Group
from .._library import RECOVERABLE, Code, Error, lib
from ._params import difference
from ._share import Features, Share

FORMAT = "coordclient.lightgbm 1"
WORK_PER_COMMIT = 40  # times a commit's own duration, so that commits cost 2.5%
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction in 64 bits, the usual factor of multiplicative hashing
RESUMING = (
    "coordclient.lightgbm.train: resuming after round {rounds} from an earlier job's checkpoint. If anything that your "
    "functions depend on has changed since, give another --checkpoint-dir"
)


@dataclass
class State:
    settings: dict[str, str] = field(default_factory=dict)  # and a digest of the data
    model: str = ""  # empty before the first round
    history: list[list[Any]] = field(default_factory=list)  # each round's metrics
    best_iteration: int = 0
    is_finished: bool = False
    functions: dict[str, str] = field(default_factory=dict)  # from describe_functions
    job_mark: str = ""  # of the job that made the commit


def digest_of_data(group: Group, shares: list[Share], features: Features) -> str:
    """Collective. The same however each set's rows are shared out, and in whatever order."""
    own = np.array([[len(share), _row_hashes(share).sum()] for share in shares], np.uint64)
    totals = group.allgather(own).sum(axis=0, dtype=np.uint64)
    digest = hashlib.blake2b(totals.tobytes() + json.dumps(vars(features)).encode(), digest_size=8)
    return f"{totals[0, 0]} rows with the checksum {digest.hexdigest()}"


def _row_hashes(share: Share) -> Array:
    """Each depends on which column has which value, and on the row's label, weight and query."""
    matrix = share.matrix
    factors = _mix(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    if is_sparse(matrix):
        running = np.zeros(len(matrix.data) + 1, np.uint64)
        np.cumsum(_bits(matrix.data) * factors[matrix.indices], out=running[1:])
        hashes = np.diff(running[matrix.indptr])
    else:
        hashes = np.einsum("ij,j->i", _bits(matrix), factors)  # unlike @, it makes no wider copy of the matrix
    for values in share.labels, share.weights, share.queries:
        if values is not None:
            hashes = _mix(hashes) + _bits(values)
    return _mix(hashes)


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _mix(numbers: Array) -> Array:
    """Spreads each bit over the others, so that changes to two rows do not cancel in a sum."""
    for _ in range(2):
        numbers = (numbers ^ (numbers >> np.uint64(32))) * GOLDEN_RATIO
    return numbers


def _of_all_ranks(group: Group, functions: dict[str, str]) -> dict[str, str]:
    """Collective. Ranks may have different callbacks, and the next job another number of ranks."""
    ranks = gather_json(group, functions)
    names = sorted(set().union(*ranks))
    return {name: " and ".join(sorted({rank[name] for rank in ranks if name in rank})) for name in names}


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

    def begin(
        self, settings: dict[str, str], functions: dict[str, str], shares: list[Share], features: Features
    ) -> None:
        """Collective. Goes on from the last commit, starts anew, or refuses a commit of another training."""
        if not self.are_made:
            return
        settings = {**settings, "the data": digest_of_data(self._group, shares, features)}
        if self._is_of_this_job():
            self._require_same(self.state.settings, settings)
            return
        functions = _of_all_ranks(self._group, functions)
        # Functions cannot be compared in full, so an earlier job's finished model is never taken for this one's.
        if self.state.is_finished or not self.state.model:
            self.state = State(settings, functions=functions)
        else:
            self._require_same(self.state.settings | self.state.functions, settings | functions)
            if self._group.rank == 0:
                print(RESUMING.format(rounds=len(self.state.history)), file=sys.stderr, flush=True)
        self.state.job_mark = self._mark_job()
        self.commit()

    def _require_same(self, committed: dict[str, str], now: dict[str, str]) -> None:
        if found := difference({"in the last commit": committed, "now": now}):
            self._fail_job(f"LightGBM cannot go on, since {found}: give the same, or another --checkpoint-dir")

    def _mark_job(self) -> str:
        """Collective. Makes a table of ids with a new name, since such a table lasts exactly as long as the job.

        The job's id would not do: every private daemon gives out the same ones.
        """
        mark: str = gather_json(self._group, f"lightgbm-{secrets.token_hex(8)}")[0]
        self._group.dense_ids(mark, [0])
        return mark

    def _is_of_this_job(self) -> bool:
        return bool(self.state.job_mark) and self._group.id_count(self.state.job_mark) > 0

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

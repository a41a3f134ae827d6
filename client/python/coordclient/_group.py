"""Joining, leaving and recovering, and the group from which everything else is opened."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from ctypes import addressof, byref, c_char_p, c_int, c_size_t, c_void_p, sizeof
from typing import Final, overload

import numpy as np

from . import _signals, _source
from ._activity import READING, Activity
from ._arrays import Array, Buffer, address, raw, writable, write_back
from ._collectives import Collectives
from ._dataset import Dataset
from ._handle import Handle, abort
from ._library import Code, Error, check, coord_options, coord_rounds_options, copy_bytes, integer, lib, text
from ._messages import Messages
from ._progress import READ_ELSEWHERE, Progress, Stage
from ._reader import Reader
from ._rounds import Conductor, run_rounds
from ._schedule import Schedule, Sync, run_pass
from ._shared import SharedState

HOST: Final = -2  # the colour of the workers that can share memory with this one
_NO_COLOUR = -1


class Group(Collectives, Messages, SharedState):
    """This worker's membership of a job, or of a subgroup of it. Threads that use one group take turns.

    The end of a `with` block leaves the group. If an exception leaves the job's block, the worker aborts with it.
    """

    def __init__(self, handle: Handle, job: "Group | None" = None) -> None:
        self._handle = handle
        self._root: Handle = job._root if job else handle
        self._progress: Progress = job._progress if job else Progress()
        self._splitting: threading.Lock = job._splitting if job else threading.Lock()

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        succeeded = isinstance(error, SystemExit) and error.code in (None, 0)
        if error is not None and not succeeded and self._handle is self._root:
            abort(self._handle, error)
        self.leave()

    def leave(self) -> None:
        """Waits for no peer. Leaving the job also closes its subgroups and readers."""
        if self._handle is self._root:
            _source.cancel_reads()
        self._handle.close()

    def abort(self, message: str) -> None:
        """Gives up: the other workers' calls fail with `message`. Any thread may call it."""
        abort(self._root, message)

    def abort_job(self, message: str) -> None:
        """Like `abort`, but ends the job whatever its policy: for a mistake that a replacement would meet again."""
        abort(self._root, message, job=True)

    def interrupt(self) -> None:
        """Makes this worker's current wait, and all later ones, fail. Any thread may call it."""
        self._root.call(lib.coord_interrupt)

    @_signals.prompt_handler
    def retire(self, *_signal: object) -> None:
        """Asks to leave the job at its next commit, with no work lost: the `recover` after that raises Retired.

        Any thread may call it. As a handler, `signal.signal(signal.SIGTERM, group.retire)`, it acts also while the main
        thread waits in a call. After the group is left it does nothing.
        """
        self._root.call_if_open(lib.coord_retire)

    @property
    def reading(self) -> Activity:
        """For input that the program loads itself, so that the job's status shows that time as reading.

        Use it as `with group.reading:`, or around a loader, as in `for batch in group.reading(loader):`.
        """
        return Activity(self._root, READING)

    @property
    def job_id(self) -> int:
        return int(self._handle.call(lib.coord_job_id))

    @overload
    def split(self, colour: int) -> "Group": ...

    @overload
    def split(self, colour: int | None) -> "Group | None": ...

    def split(self, colour: int | None) -> "Group | None":
        """Collective. Ranks that pass the same colour (0 or more, or HOST) form a subgroup; None joins none."""
        if colour is not None and colour != HOST:
            integer(colour, "colour", 0)
        pointer = c_void_p()
        with self._handle as group, self._splitting:
            check(lib.coord_split(group, _NO_COLOUR if colour is None else int(colour), byref(pointer)))
            return Group(Handle("subgroup", pointer, lib.coord_leave, self._root), self) if pointer else None

    def subgroup(self, ranks: Sequence[int]) -> "Group":
        """`split` that only the members call, each with the same ranks, in the order that they get."""
        members, pointer = (c_int * len(ranks))(*(integer(rank, "a rank") for rank in ranks)), c_void_p()
        with self._handle as group, self._splitting:
            check(lib.coord_subgroup(group, members, len(members), byref(pointer)))
            return Group(Handle("subgroup", pointer, lib.coord_leave, self._root), self)

    @property
    def split_count(self) -> int:
        """The number of splits of the input that each rank has (--tasks); 0 if the job has no input."""
        return int(self._handle.call(lib.coord_split_count))

    def reader(self, split: int | None = None) -> Reader:
        """Opens all this rank's splits, or only the one numbered `split`."""
        pointer = c_void_p()
        with self._handle as group:
            if split is None:
                check(lib.coord_reader_open(group, byref(pointer)))
            else:
                check(lib.coord_reader_open_split(group, integer(split, "split"), byref(pointer)))
            handle = Handle("reader", pointer, lib.coord_reader_close, self._root)
            return Reader(handle, self._progress, split is not None, self.reading)

    def dataset(self) -> Dataset:
        """Begins a data set that the workers of each host will share."""
        pointer = c_void_p()
        with self._handle as group:
            check(lib.coord_dataset_open(group, byref(pointer)))
        return Dataset(Handle("data set", pointer, lib.coord_dataset_close, None), self._handle, self._splitting)

    def schedule(
        self,
        sync: Callable[[Sync], object],
        *,
        syncs: int | None = None,
        rows: int | None = None,
        every_rows: int | None = None,
        every_seconds: float | None = None,
        windows: bool = False,
    ) -> AbstractContextManager[Schedule]:
        """One pass, in which `sync` runs equally often on every rank; the end of the block runs the syncs that remain.

        Give at most one rule: `syncs` spaced evenly over this rank's `rows`, `every_rows`, `every_seconds` or
        `windows`. With none, the only sync is at the end. If `sync` returns True on any rank, the pass stops on all.
        """
        amounts = syncs, every_rows, every_seconds, 0 if windows else None  # in the order of coord_rule
        rules = [(rule, float(amount)) for rule, amount in enumerate(amounts, 1) if amount is not None] or [(0, 0.0)]
        if len(rules) > 1 or (syncs is None) != (rows is None):
            raise ValueError("give at most one of syncs (together with rows), every_rows, every_seconds and windows")
        return run_pass(self._handle, self._progress, sync, *rules[0], integer(rows or 0, "rows", 0, 2**64 - 1))

    def rounds(
        self,
        work: Callable[[int, bytes], Buffer] | None,
        conductor: Conductor | None,
        *,
        name: str = "rounds",
        max_rounds: int = 1000,
        share: float = 1.0,
        timeout: float = 0.0,
    ) -> bytes:
        """Takes part in rounds until there is an answer. `work(round, working_set)` gives this rank's result.

        A round closes when all have reported or, after `timeout` seconds, once `share` of them have.
        """
        options = coord_rounds_options(sizeof(coord_rounds_options), name=text(name), share=share, timeout=timeout)
        options.max_rounds = integer(max_rounds, "max_rounds", 1, 2**64 - 1)
        return run_rounds(self._handle, work, conductor, options)

    @contextmanager
    def _alone(self, *kinds: str) -> Iterator[c_void_p]:
        """The group, while no other thread is in a call on its objects of these kinds."""
        with self._handle as group, ExitStack() as locks:
            for handle in list(self._handle.children):
                if handle.kind in kinds:
                    locks.enter_context(handle.locked())
            yield group

    def _readers(self) -> list[Reader]:
        users = [handle.user() for handle in list(self._handle.children) if handle.user and handle.is_open]
        return [user for user in users if isinstance(user, Reader)]

    def commit(self, state: Buffer) -> None:
        """Collective. Keeps a copy of `state`, which must be the same on all ranks, and of the readers' positions."""
        data = raw(state)
        with self._alone("reader") as group:
            progress = self._progress
            try:
                may_lose_records = not all([reader._prepare_commit() for reader in self._readers()])
            except Error as error:
                # It would recur in every generation. Between windows, a sync may catch it and go on without a commit.
                if error.code == Code.ARGUMENT and progress.stage is not Stage.SYNC_BEFORE_ROW:
                    self.abort_job(str(error))
                raise
            if may_lose_records and not progress.has_warned:
                progress.has_warned = True
                warnings.warn(READ_ELSEWHERE, RuntimeWarning, stacklevel=2)
            status = lib.coord_commit(group, address(data), data.nbytes)
            if status in (Code.OK, Code.REGROUP):
                progress.may_lose_records = may_lose_records
            elif status != Code.ARGUMENT:  # the others may hold this commit or the one before
                progress.may_lose_records |= may_lose_records
            check(status)

    @contextmanager
    def _recovering(self) -> Iterator[c_void_p]:
        with self._alone("reader", "subgroup") as group:
            yield group
            self._progress.has_recovered = True
            for reader in self._readers():
                reader._start_again(is_recovery=True)
            if self._progress.may_lose_records:
                message = f"cannot go back to the last commit: {READ_ELSEWHERE}"
                self.abort_job(message)
                raise Error(message, Code.INPUT)

    def recover(self, initial: Buffer = b"") -> bytes:
        """Collective. Gives the newest commit, and sets the readers back to it. Rank and size may change.

        Call it first with the state that a fresh job starts from, and again after each Error. It raises Retired if this
        worker has retired.
        """
        data = raw(initial)
        state, size = c_void_p(address(data)), c_size_t(data.nbytes)
        with self._recovering() as group:
            check(lib.coord_recover_view(group, byref(state), byref(size)))
            return copy_bytes(state.value, size.value)

    def recover_into(self, state: Array) -> None:
        """`recover` for an array that is the whole state: it is overwritten in place."""
        if not isinstance(state, np.ndarray):
            raise TypeError("recover_into needs an array; for bytes, use recover")
        data = raw(writable(state))
        with self._recovering() as group:
            check(lib.coord_recover(group, address(data), data.nbytes))
        write_back(state, data)


class DefaultJob:
    """This process's membership of the job that its environment names, which coordclient.torch shares."""

    def __init__(self) -> None:
        self.group: Group | None = None
        self.advice = ""  # for a program that joins again, if it was not the program that joined

    def joined(self) -> Group | None:
        return self.group if self.group and self.group._handle.is_open else None


default_job = DefaultJob()


def join(
    job: str | int | None = None,
    *,
    size: int | None = None,
    rank: int | None = None,
    address: str | os.PathLike[str] | None = None,
    transport: str | None = None,
    key_file: str | os.PathLike[str] | None = None,
    join_timeout: float | None = None,
    timeout: float | None = None,
    host: str | None = None,
    advertise: str | None = None,
    ports: str | None = None,
    job_options: Sequence[str | os.PathLike[str]] | None = None,
    wire_format: str | None = None,
) -> Group:
    """Joins a job, and waits until all its workers have. What is left out comes from COORD_JOB, COORD_SIZE and so on.

    `job_options` are those of `coordctl create`, as in ["--input", "data/", "--format", "csv"].
    With `wire_format="bfloat16"`, large float32 sums cross between hosts in half the bytes, and are less precise.
    """
    if job is None and default_job.advice and default_job.joined():
        raise Error(default_job.advice, Code.REFUSED)
    options = coord_options(sizeof(coord_options), join_timeout=join_timeout or 0, timeout=timeout or 0)
    options.rank = -1 if rank is None else integer(rank, "rank", 0)
    options.size = 0 if size is None else integer(size, "size", 1)
    texts = dict(address=address, transport=transport, key_file=key_file, host=host, advertise=advertise, ports=ports)
    for name, value in texts.items():
        setattr(options, name, None if value is None else text(value))
    options.wire_format = None if wire_format is None else text(wire_format)
    options.job = None if job is None else text(str(job))
    if isinstance(job_options, str):
        raise TypeError("job_options must be a list of words, not one string")
    if job_options is not None:
        options.job_options = (c_char_p * (len(job_options) + 1))(*map(text, job_options))

    def leave(group: c_void_p) -> None:
        try:
            check(lib.coord_leave(group))
        finally:
            _source.release(source)
            _signals.close_alarm(options.interrupt_fd)

    pointer = c_void_p()
    options.interrupt_fd = _signals.open_alarm()
    source = _source.new_source(options.interrupt_fd)
    options.source = addressof(source)
    try:
        check(lib.coord_join(byref(options), byref(pointer)))
        group = Group(Handle("group", pointer, leave, None))
        if job is None:
            default_job.group, default_job.advice = group, ""
        return group
    except BaseException:
        lib.coord_abort(pointer, b"KeyboardInterrupt")  # nothing else can follow a join that succeeded
        leave(pointer)
        raise

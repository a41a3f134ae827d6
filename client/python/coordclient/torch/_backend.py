"""Registers the backend and the init_method, and decides which job stands behind PyTorch's default group.

A launcher's job can be joined only once, so the process stays in it until it exits, through destroy_process_group and
the next init_process_group. Where no launcher's job fits, the ranks make one that ends with the default group.
"""

import contextlib
import multiprocessing.util
import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import torch.distributed as dist

from .. import _group
from .._group import Group
from .._handle import abort
from .._library import Error
from ._process_group import NAME, ProcessGroup
from ._store import open_store

DEFAULT_TIMEOUT = 1800.0  # seconds: the library's, unless COORD_TIMEOUT gives another


def _chosen_seconds(timeout: timedelta) -> float | None:
    """None for PyTorch's default, which must not override COORD_TIMEOUT."""
    return None if timeout == dist.default_pg_timeout else timeout.total_seconds()


class Membership:
    """This process's place in a job, with the process groups that use it."""

    def __init__(self, job: Group, timeout: float | None) -> None:
        self.job = job
        self.timeout = timeout or float(os.environ.get("COORD_TIMEOUT") or DEFAULT_TIMEOUT)
        self.process_groups: list[ProcessGroup] = []
        # While a store lives, the next init_process_group on its port cannot connect to a server that is closing.
        self.store: dist.Store | None = None

    def process_group(self, group: Group, timeout: timedelta, is_kept: bool = False) -> ProcessGroup:
        seconds = _chosen_seconds(timeout)
        if seconds and seconds > self.timeout:
            warnings.warn(
                f"this process group's calls time out after the job's {self.timeout:g} s, not {seconds:g} s: give the "
                "longest timeout to the first init_process_group, or set COORD_TIMEOUT",
                RuntimeWarning,
                stacklevel=2,
            )
        time_limit = seconds if seconds and seconds < self.timeout else None

        def release() -> None:
            self.process_groups.remove(process_group)
            if not is_kept:
                group.leave()

        process_group = ProcessGroup(group, time_limit, release)
        self.process_groups.append(process_group)
        return process_group

    def end(self) -> None:
        error = sys.exc_info()[1]  # multiprocessing calls this while its process's exception passes
        if isinstance(error, SystemExit):  # mp.spawn turns the exception into an exit status
            error = (error.__context__ or error) if error.code else None
        if error:
            abort(self.job._root, error)
        with self.job, contextlib.suppress(Error):  # a failed job has already told every rank
            for process_group in self.process_groups:
                process_group.flush()


_launched: Membership | None = None  # of the launcher's job
_current: Membership | None = None  # behind the default group


def _join(timeout: timedelta, **options: Any) -> Membership:
    """Joins a job, which an uncaught exception aborts and the end of the process leaves."""
    seconds = _chosen_seconds(timeout)
    membership = Membership(_group.join(timeout=seconds, join_timeout=seconds, **options), seconds)
    former_hook = sys.excepthook

    def abort_and_report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        abort(membership.job._root, error)
        former_hook(kind, error, traceback)

    sys.excepthook = abort_and_report
    # Unlike atexit's functions, this also runs in a process that multiprocessing has forked, and in no child of ours.
    multiprocessing.util.Finalize(None, membership.end, exitpriority=0)
    return membership


def _launchers_job(rank: int | None, size: int | None, timeout: timedelta) -> Membership:
    global _launched
    job = _group.default_job.joined()
    if job is None:
        _check_place(rank, size, os.environ.get("COORD_RANK"), os.environ.get("COORD_SIZE"))
        # The library checks that a worker is meant to be alone only if the size is its launcher's.
        is_torchruns = dist.is_torchelastic_launched() and size == 1 and os.environ.get("WORLD_SIZE") == "1"
        _launched = _join(timeout, rank=rank, size=None if is_torchruns and not os.environ.get("COORD_JOB") else size)
        _group.default_job.advice = (
            "init_process_group has already joined this job: use coordclient.torch.group(), or call "
            "coordclient.join() before init_process_group"
        )
    elif _launched is None or _launched.job is not job:
        _launched = Membership(job, None)
    _check_place(rank, size, _launched.job.rank, _launched.job.size)
    return _launched


def _check_place(rank: int | None, size: int | None, our_rank: int | str | None, our_size: int | str | None) -> None:
    for name, given, ours in ("rank", rank, our_rank), ("world_size", size, our_size):
        if given is not None and ours not in (None, "") and str(given) != str(ours):
            raise ValueError(f"init_process_group has {name}={given}, but in this worker's job it is {ours}")


def _fits_launchers_job(size: int) -> bool:
    """Not if there is none, or if the group is of other processes, as when a launched worker calls mp.spawn."""
    if job := _group.default_job.joined():
        return job.size == size
    if os.environ.get("COORD_JOB"):
        return (os.environ.get("COORD_SIZE") or str(size)) == str(size)
    return dist.is_torchelastic_launched() and os.environ.get("WORLD_SIZE") == str(size)


def _new_job_name(store: dist.Store, size: int) -> str:
    """A store may outlive a default group and serve the next, so the name counts the groups that it has served."""
    token = store.compare_set("job", "", secrets.token_hex(8)).decode()
    return f"torch-{token}-{(store.add('arrivals', 1) - 1) // size}"


def _make_process_group(options: Any, _backend_options: object) -> ProcessGroup:
    global _current
    rank, size, timeout = options.group_rank, options.group_size, options.timeout
    if dist.is_initialized() and _current and isinstance(dist.group.WORLD, ProcessGroup):
        ranks = options.global_ranks_in_group or range(size)
        return _current.process_group(_current.job.subgroup(list(ranks)), timeout)
    if not dist.is_initialized() and _fits_launchers_job(size):
        _current = _launchers_job(rank, size, timeout)
        _current.store = options.store
        return _current.process_group(_current.job, timeout, is_kept=True)
    membership = _join(timeout, job=_new_job_name(options.store, size), rank=rank, size=size)
    if not dist.is_initialized():  # else this is a new_group beside a default group of another backend
        _current = membership
    return membership.process_group(membership.job, timeout)


def _rendezvous(
    url: str, timeout: timedelta = dist.default_pg_timeout, **_options: object
) -> Iterator[tuple[dist.Store, int, int]]:
    parts = urlsplit(url)
    if parts.netloc:
        raise ValueError(f'init_method="{NAME}://" takes no address: set COORD_ADDRESS to that of the daemon')
    given = {name: int(value) for name, value in parse_qsl(parts.query) if value != "-1"}
    job = _launchers_job(given.get("rank"), given.get("world_size"), timeout).job
    yield open_store(job, timeout), job.rank, job.size


def group(process_group: dist.ProcessGroup | None = None) -> Group:
    """The Group behind a process group of the backend "coord", or behind the default one. Do not leave it."""
    chosen = dist.group.WORLD if process_group is None else process_group
    if not isinstance(chosen, ProcessGroup):
        raise ValueError(f'there is no process group of the backend "{NAME}": call init_process_group("{NAME}") first')
    return chosen.group


dist.Backend.register_backend(NAME, _make_process_group, extended_api=True, devices=["cpu"])
dist.register_rendezvous_handler(NAME, _rendezvous)

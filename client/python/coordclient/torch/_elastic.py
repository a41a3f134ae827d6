"""A training loop whose model does not depend on how many workers there are, or on which of them die."""

import math
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from .._group import Group
from .._library import Error, integer
from .._reader import Reader
from ._batches import DatasetBatches, Loading, ReaderBatches, Share
from ._commits import Commits
from ._gradients import Gradients, Totals
from ._loss_watch import LossWatch
from ._misuse import BodyWatch, check_extras, check_objects
from ._randomness import ALL_RANKS, seed_torch, seeded
from ._state import State, optimized

SKIPPED_LOOP = (
    "this worker joined or resumed in a later call of job.batches, so it skips the earlier ones, and the code between "
    "them sees the later model: evaluate, save and stop early in job.batches(..., after_epoch=function)"
)


def _is_true(value: object) -> bool:
    """Also for a comparison of tensors, but not for whatever else a lambda happens to return."""
    if isinstance(value, torch.Tensor | np.generic | np.ndarray) and math.prod(value.shape) == 1:
        value = value.item()
    return value is True


@dataclass
class _Step:
    """The step that the loop's body is working on."""

    share: Share
    rows: int = 0  # of the part that the body has
    parts_given: int = 0
    parts_done: int = 0
    weight: float = 0.0  # this and the loss are sums over the parts, divided by the global rows
    loss: float = 0.0
    losses: int = 0
    is_commit_agreed: bool = False
    failure: Error | None = None


class Elastic:
    """Collective. Trains `model` on all of the group's workers, through their deaths, arrivals and retirements.

        job = Elastic(group, model, optimizer)
        for inputs, targets in job.batches(dataset, batch_size=50, epochs=4, seed=3):
            optimizer.zero_grad()
            loss_fn(model(inputs), targets).backward()
            job.step()

    The model takes rank 0's values, or those of the job's last commit or checkpoint. A failure sets back the model, the
    optimizer and `extras`, which are dictionaries or have state_dict and load_state_dict. The loop then repeats the
    steps since that commit. Elastic makes all the group's commits and recoveries.
    """

    def __init__(
        self, group: Group, model: torch.nn.Module, optimizer: torch.optim.Optimizer, *, extras: Sequence[Any] = ()
    ) -> None:
        check_objects(model, optimizer, extras)
        if group._progress.has_elastic:
            raise RuntimeError("a job has one Elastic, which holds its commits: call job.batches again to train on")
        self._group, self._model, self._optimizer, self._extras = group, model, optimizer, extras
        self._commits = Commits(group, State(model, optimizer, extras))
        group._progress.has_elastic = True
        self._passes_begun = group._progress.passes_begun - len(group._readers())
        self._reader: Reader | None = None
        self._loops = 0
        self._watch, self._loss_watch = BodyWatch(), LossWatch(model)
        self._scaler = next((each for each in extras if isinstance(each, torch.amp.GradScaler)), None)
        self._gradients = Gradients(model, [])
        self._step: _Step | None = None

    @property
    def epoch(self) -> int:
        """The number of epochs that are done, in all loops up to this place in the program."""
        return self._commits.progress.epoch

    @property
    def steps(self) -> int:
        """The number of the optimizer's steps that the model has had. A recovery sets it back."""
        return self._commits.progress.steps

    @property
    def loss(self) -> float:
        """The mean over the last step's global batch of what `step` was given; NaN if it was given none."""
        loss = self._commits.progress.loss
        return math.nan if loss is None else loss

    @property
    def rows(self) -> int:
        """The rows in the batch that the loop's body has: 0 for a stand-in, whose gradient is not used."""
        return self._step.rows if self._step else 0

    def batches(
        self,
        dataset: Any,
        batch_size: int,
        *,
        epochs: int = 1,
        seed: int | None = None,
        drop_last: bool = False,
        micro_batches: int = 1,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        columns: list[str] | None = None,
        after_epoch: Callable[[], object] | None = None,
    ) -> Iterator[Any]:
        """Collective. Yields this rank's share of each global batch of `batch_size` rows; call `step` once for each.

        `dataset` is a map-style data set, which `seed` shuffles anew in each epoch, or a reader, whose batches go to
        `collate_fn` as `reader.batches(n, columns=columns)` gives them. A share comes in `micro_batches` parts, whose
        gradients accumulate. `after_epoch` runs on all ranks, may make collectives, and is run again if a worker dies
        before its epoch is committed. If it returns True on any rank, the loop ends.
        """
        loading = Loading(
            integer(batch_size, "batch_size", 1),
            integer(micro_batches, "micro_batches", 1),
            collate_fn,
            integer(num_workers, "num_workers", 0),
        )
        source: DatasetBatches | ReaderBatches
        if isinstance(dataset, Reader):
            if seed is not None or drop_last:
                raise ValueError("seed and drop_last are for a data set: a reader is shuffled by --shuffle SEED")
            self._adopt(dataset)
            source = ReaderBatches(dataset, loading, columns)
        elif isinstance(dataset, DataLoader | IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise TypeError(f"job.batches needs a map-style data set or a reader, not {type(dataset).__name__}")
        elif columns is not None:
            raise ValueError("a choice of columns needs a reader of --format parquet")
        else:
            seed = None if seed is None else integer(seed, "seed", 0, 2**63 - 1)
            source = DatasetBatches(dataset, loading, seed, drop_last)
        return _Loop(self._run(source, integer(epochs, "epochs", 0), after_epoch))

    def _adopt(self, reader: Reader) -> None:
        """A newcomer that read, rewound or closed a reader would lose the position that it has from the commit."""
        if reader is self._reader:
            return
        if self._reader or reader._count_given() or self._group._progress.passes_begun > self._passes_begun + 1:
            raise ValueError(
                "Elastic needs one reader for all its loops, at the start of a pass: open it once, and do any other "
                "reading, with reader.rewind(), before making Elastic"
            )
        self._reader = reader

    def _rewind(self) -> None:
        if self._reader:
            self._reader.rewind()

    def _run(
        self, source: DatasetBatches | ReaderBatches, epochs: int, after_epoch: Callable[[], object] | None
    ) -> Generator[Any, None, None]:
        commits, loop = self._commits, self._loops
        self._loops += 1
        settings = source.settings()
        if commits.is_past(loop):
            commits.skip(loop, settings, epochs)
            warnings.warn(SKIPPED_LOOP, RuntimeWarning, stacklevel=3)
            return
        if self._step:
            raise RuntimeError("another loop over job.batches is still open: end it, or `del` its variable")
        check_extras(self._model, self._optimizer, self._extras)
        self._loss_watch.begin_loop()
        with self._watch.watching():
            while commits.meet(loop, settings, epochs, self._rewind):
                try:
                    while not commits.progress.is_finished:
                        root = yield from self._run_epoch(source)
                        self._end_epoch(source, epochs, after_epoch, root)
                    return
                except Error as error:
                    commits.recover(error)

    def _run_epoch(self, source: DatasetBatches | ReaderBatches) -> Generator[Any, None, int]:
        """Returns the rank whose buffers are to be kept."""
        progress, root = self._commits.progress, 0
        self._gradients.has_statistics = False
        with seeded(progress.random_seed, self._group.rank, progress.steps):
            for share in self._group.reading(source.shares(self._group, progress.epoch, progress.batch)):
                root = share.busiest_rank
                step = _Step(share)
                yield from self._run_step(step)
                if step.failure:
                    raise step.failure
                if step.is_commit_agreed:  # here the body has also stepped its scheduler
                    self._commits.commit(root)
                seed_torch(progress.random_seed, self._group.rank, progress.steps)
        return root

    def _run_step(self, step: _Step) -> Generator[Any, None, None]:
        self._gradients.forget_sums()
        self._step = step
        try:
            for part in step.share.parts:
                self._watch.watch(self._trained())
                for parameter in optimized(self._optimizer):
                    parameter.grad = None
                step.rows = part.kept_rows
                step.parts_given += 1
                self._watch.is_in_body = True
                self._loss_watch.begin_batch()
                yield part.batch
                self._loss_watch.end_batch()
                if step.parts_done < step.parts_given:
                    raise RuntimeError(
                        "call job.step() once for each batch; to accumulate, pass micro_batches to job.batches"
                    )
        except GeneratorExit:
            if step.failure:  # nothing can be raised into a `break`
                self._group.abort_job(
                    "the loop was left in a step that had failed: `break` only if job.step() returned True, and make "
                    f"collectives of your own in after_epoch. The failure was: {step.failure}"
                )
            self._gradients.take_statistics()
            raise
        finally:
            self._loss_watch.end_batch()
            self._step, self._watch.is_in_body = None, False

    def _end_epoch(
        self, source: DatasetBatches | ReaderBatches, epochs: int, after_epoch: Callable[[], object] | None, root: int
    ) -> None:
        progress = self._commits.progress
        progress.epoch, progress.batch = progress.epoch + 1, 0
        self._commits.share_buffers(root)
        if after_epoch:
            modes = [(module, module.training) for module in self._model.modules()]
            try:
                wants_stop = _is_true(after_epoch())
            finally:
                for module, mode in modes:
                    module.training = mode
            progress.is_stopped = bool(self._group.allreduce(int(wants_stop)))
        progress.is_finished = progress.is_stopped or progress.epoch == progress.first_epoch + epochs
        source.end_epoch()
        self._commits.commit(root)

    def _trained(self) -> list[torch.Tensor]:
        return [parameter for parameter in optimized(self._optimizer) if parameter.requires_grad]

    def step(
        self,
        loss: torch.Tensor | float | None = None,
        *,
        clip: float | Callable[[], object] | None = None,
        weight: float | None = None,
    ) -> bool:
        """Collective. Averages the ranks' gradients and steps the optimizer. Returns whether it did: not before a
        batch's last micro-batch, and not if a worker has died, after which the loop goes on from the last commit.

        The gradient must be that of a mean over the batch's rows, or else over `weight` things, such as tokens. `loss`
        is averaged into `job.loss`. `clip` is the global gradient's largest norm, or a function that changes it. With a
        GradScaler among the extras, it also makes the scaler's calls of unscale_, step and update.
        """
        step = self._step
        if not step or step.parts_done == step.parts_given:
            raise RuntimeError("call job.step() once for each batch, inside the loop over job.batches")
        if weight is not None and not 0 <= float(weight) < math.inf:
            raise ValueError(f"weight must be 0 or more, not {weight}")
        weight = None if weight is None else float(weight)
        self._check_loss(step, weight)
        self._add_part(step, loss, step.rows if weight is None or not step.rows else weight)
        if step.parts_done < len(step.share.parts):
            return False
        try:
            ours = Totals(step.weight, step.loss, step.losses, self._commits.is_due())
            totals = self._gradients.reduce(self._group, ours, step.share.busiest_rank)
        except Error as error:
            step.failure = error
            return False
        if totals.weight and all(parameter.grad is None for parameter in self._gradients.parameters):
            raise RuntimeError("no rank has a gradient: call backward() before job.step(), and zero_grad() before that")
        progress = self._commits.progress
        seed_torch(progress.random_seed, ALL_RANKS, progress.steps)  # noise in an update must be the same everywhere
        self._update(clip, self._scaler if totals.weight else None)
        progress.steps, progress.batch = progress.steps + 1, progress.batch + 1
        progress.loss = totals.loss / totals.weight if totals.losses else None
        step.is_commit_agreed = totals.commit_votes > 0
        return True

    def _check_loss(self, step: _Step, weight: float | None) -> None:
        if mistake := self._loss_watch.mistake(step.rows, step.share.global_rows, weight, len(step.share.parts)):
            self._commits.fail_job(mistake)

    def _add_part(self, step: _Step, loss: torch.Tensor | float | None, weight: float) -> None:
        trained = self._trained()
        self._watch.check_gradients(trained)
        if not step.parts_done and not self._gradients.is_for(trained):
            self._gradients = Gradients(self._model, trained)
        step.parts_done += 1
        if not weight:  # it adds nothing, not even a NaN
            return
        weight /= step.share.global_rows
        self._gradients.add(weight)
        step.weight += weight
        if loss is not None:
            step.loss += weight * float(loss.detach() if isinstance(loss, torch.Tensor) else loss)
            step.losses += 1

    def _update(self, clip: float | Callable[[], object] | None, scaler: torch.amp.GradScaler | None) -> None:
        self._watch.is_in_body = False
        if scaler:
            scaler.unscale_(self._optimizer)
        if callable(clip):
            clip()
        elif clip is not None:
            torch.nn.utils.clip_grad_norm_(self._gradients.parameters, clip)
        if scaler:
            scaler.step(self._optimizer)
            scaler.update()
        else:
            self._optimizer.step()
        self._watch.is_in_body = True


class _Loop:
    """Unlike a generator, it is not silently empty in a second `for`."""

    def __init__(self, batches: Generator[Any, None, None]) -> None:
        self._batches, self._has_ended = batches, False

    def __iter__(self) -> "_Loop":
        if self._has_ended:
            raise RuntimeError("these batches are used up: call job.batches for each loop, or give it epochs")
        return self

    def __next__(self) -> Any:
        try:
            return next(self._batches)
        except StopIteration:
            self._has_ended = True
            raise

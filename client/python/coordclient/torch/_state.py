"""An elastic job's commit: a line that names the format, the progress as a line of JSON, and torch.save's file."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .._library import Code, Error
from ._values import decode, encode, leaves, storable

MAGIC = b"coordclient.torch.Elastic "
FORMAT = 1


@dataclass
class Progress:
    """The job's place in one loop."""

    loop: int = -1  # the calls of Elastic.batches are numbered from 0
    settings: dict[str, Any] = field(default_factory=dict)  # that decide this loop's batches
    first_epoch: int = 0  # of this loop
    epoch: int = 0
    batch: int = 0  # the steps that are done in this epoch
    steps: int = 0
    loss: float | None = None
    is_finished: bool = False  # the loop ran to its end, with no `break`
    is_stopped: bool = False  # by after_epoch
    random_seed: int = 0  # of the numbers that the loop's body draws
    hyperparameters: dict[str, str] = field(default_factory=dict)  # that the job began with
    earlier: list[dict[str, Any]] = field(default_factory=list)  # for each earlier loop, the fields that it changed

    def at_end_of(self, loop: int) -> "Progress":
        """The progress as an earlier loop left it."""
        fields: dict[str, Any] = {}
        for changes in self.earlier[: loop + 1]:
            fields.update(changes)
        return Progress(**fields, earlier=self.earlier[:loop])

    def next_loop(self, settings: dict[str, Any]) -> "Progress":
        before = vars(self.at_end_of(self.loop - 1))
        changes = {name: value for name, value in vars(self).items() if name != "earlier" and value != before[name]}
        epoch = self.epoch + (self.batch > 0)  # a `break` ends its epoch
        return replace(
            self,
            loop=self.loop + 1,
            settings=settings,
            first_epoch=epoch,
            epoch=epoch,
            batch=0,
            is_finished=False,
            is_stopped=False,
            random_seed=torch.initial_seed(),
            earlier=[*self.earlier, changes] if self.loop >= 0 else [],
        )


def _sections(commit: bytes) -> tuple[bytes, bytes]:
    if not commit.startswith(MAGIC):
        raise Error("the job's last commit was not made by Elastic: name another --checkpoint-dir", Code.CHECKPOINT)
    title, progress, tensors = commit.split(b"\n", 2)
    if title != MAGIC + b"%d" % FORMAT:
        raise Error("the job's last commit was made by a later release of Elastic: upgrade this one", Code.CHECKPOINT)
    return progress, tensors


def progress_of(commit: bytes) -> Progress:
    return Progress(**json.loads(_sections(commit)[0]))


def optimized(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _named_values(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Omits tensors and sets, which may differ between equal programs."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        for key, item in value.items():
            yield from _named_values(f"{name}[{key!r}]", item)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for number, item in enumerate(value):
            yield from _named_values(f"{name}[{number}]", item)
    elif not any(isinstance(leaf, torch.Tensor | set) for leaf in leaves(value)):
        yield name, repr(value)


class State:
    """The user's objects, which are the same on all ranks but for the model's buffers."""

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, extras: Sequence[Any]) -> None:
        self.model, self.optimizer, self.extras = model, optimizer, extras

    def _outside_model(self) -> list[torch.Tensor]:
        """Such as a loss function's own parameters."""
        inside = set(self.model.parameters())
        return [parameter for parameter in optimized(self.optimizer) if parameter not in inside]

    def _extra_states(self) -> list[Any]:
        states = [extra if isinstance(extra, dict) else extra.state_dict() for extra in self.extras]
        return [storable(state, f"extras[{number}]") for number, state in enumerate(states)]

    def hyperparameters(self) -> dict[str, str]:
        """By name. A dictionary among the extras has none: it holds the program's own variables."""
        found = {"the optimizer": type(self.optimizer).__name__, "the number of extras": str(len(self.extras))}
        for number, group in enumerate(self.optimizer.param_groups):
            values = {key: each.tolist() if isinstance(each, torch.Tensor) else each for key, each in group.items()}
            found.update(_named_values(f"param_groups[{number}]", storable(values, "param_groups")))
        for number, (extra, state) in enumerate(zip(self.extras, self._extra_states(), strict=True)):
            if not isinstance(extra, dict):
                found[f"extras[{number}]"] = type(extra).__name__
                found.update(_named_values(f"extras[{number}]", state))
        return found

    def _groups(self) -> list[list[int | None]]:
        """The optimizer's parameters, by their numbers in the model."""
        numbers: dict[torch.Tensor, int] = {each: number for number, each in enumerate(self.model.parameters())}
        return [[numbers.get(parameter) for parameter in group["params"]] for group in self.optimizer.param_groups]

    def digest(self) -> int:
        """Of the optimizer's settings and the extras. It omits tensors, whose last bits may depend on the processor."""
        values = leaves([storable(self.optimizer.param_groups, "param_groups"), self._extra_states()])
        return zlib.crc32(repr([value for value in values if not isinstance(value, torch.Tensor | set)]).encode())

    def save(self, progress: Progress) -> bytes:
        content = {
            "model": self.model.state_dict(),
            "outside_model": [parameter.detach() for parameter in self._outside_model()],
            "requires_grad": [parameter.requires_grad for parameter in optimized(self.optimizer)],
            "optimizer": storable(self.optimizer.state_dict(), "the optimizer's state"),
            "groups": self._groups(),
            "extras": self._extra_states(),
        }
        return b"\n".join([MAGIC + b"%d" % FORMAT, json.dumps(vars(progress)).encode(), encode(content)])

    def load_model(self, commit: bytes) -> None:
        self.model.load_state_dict(decode(_sections(commit)[1])["model"])

    def load(self, commit: bytes) -> None:
        content = decode(_sections(commit)[1])
        self._load_groups(content["groups"])
        self.model.load_state_dict(content["model"])
        for extra, state in zip(self.extras, content["extras"], strict=True):
            if isinstance(extra, dict):
                extra.clear()
                extra.update(state)
            else:
                extra.load_state_dict(state)
        self._load_optimizer(content["optimizer"])
        for parameter, value in zip(self._outside_model(), content["outside_model"], strict=True):
            parameter.detach().copy_(value)
        for parameter, requires_grad in zip(optimized(self.optimizer), content["requires_grad"], strict=True):
            parameter.requires_grad_(requires_grad)

    def _load_groups(self, saved: list[list[int | None]]) -> None:
        """Undoes or repeats the calls of add_param_group."""
        groups, parameters = self.optimizer.param_groups, list(self.model.parameters())
        del groups[len(saved) :]
        for numbers in saved[len(groups) :]:
            groups.append({"params": [parameters[number] for number in numbers if number is not None]})
        if self._groups() != saved:
            raise Error(
                "the optimizer has other parameters than in the job's last commit: give it the same ones, and keep "
                "those for add_param_group in the model",
                Code.MISMATCH,
            )

    def _load_optimizer(self, saved: dict[str, Any]) -> None:
        optimizer = self.optimizer
        groups = optimizer.param_groups
        optimizer.load_state_dict(saved)
        # load_state_dict makes new groups, but the program may hold the old ones.
        for group, loaded in zip(groups, optimizer.param_groups, strict=True):
            group.update(loaded)
        optimizer.param_groups = groups
        # It also converts the state to each parameter's type, which would change the later steps of NAdam and ASGD.
        for number, parameter in enumerate(optimized(optimizer)):
            for name, value in saved["state"].get(number, {}).items():
                if isinstance(value, torch.Tensor):
                    optimizer.state[parameter][name] = value

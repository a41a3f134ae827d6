"""An elastic job's commit: a line that names the format, the progress as a line of JSON, and torch.save's file."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from .._library import Code, Error
from ._values import decode, encode, leaves, storable

MAGIC = b"coordclient.torch.Elastic "
FORMAT = 1


@dataclass
class Progress:
    loop: int = -1  # the calls of Elastic.batches are numbered from 0
    settings: dict[str, Any] = field(default_factory=dict)  # that decide this loop's batches
    first_epoch: int = 0  # of this loop
    epoch: int = 0
    batch: int = 0  # the steps that are done in this epoch
    steps: int = 0
    loss: float | None = None
    is_finished: bool = False  # the loop ran to its end, with no `break`
    is_stopped: bool = False  # by after_epoch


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
            "optimizer_type": type(self.optimizer).__name__,
            "extras": self._extra_states(),
        }
        return b"\n".join([MAGIC + b"%d" % FORMAT, json.dumps(asdict(progress)).encode(), encode(content)])

    def load_model(self, commit: bytes) -> None:
        self.model.load_state_dict(decode(_sections(commit)[1])["model"])

    def load(self, commit: bytes) -> None:
        content = decode(_sections(commit)[1])
        theirs = content["optimizer_type"], len(content["extras"])
        ours = type(self.optimizer).__name__, len(self.extras)
        if theirs != ours:
            raise Error(f"the job's optimizer and number of extras are {theirs}, but ours are {ours}", Code.MISMATCH)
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

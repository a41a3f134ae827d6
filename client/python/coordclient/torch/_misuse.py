"""Finds the habits of other training loops that would give an elastic one a wrong model."""

import gc
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.optim.swa_utils import AveragedModel

from ._state import optimized

SAMPLE_TOLERANCE = 1e-4  # hosts may round differently as they make a row


def check_objects(model: torch.nn.Module, optimizer: torch.optim.Optimizer, extras: Sequence[Any]) -> None:
    if not isinstance(model, torch.nn.Module) or not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError("Elastic needs a torch.nn.Module and then a torch.optim.Optimizer")
    if any(isinstance(module, torch.nn.parallel.DistributedDataParallel) for module in model.modules()):
        raise TypeError("Elastic averages the gradients itself: give it the model without DistributedDataParallel")
    tensors = [*model.parameters(), *model.buffers(), *optimized(optimizer)]
    if hasattr(optimizer, "consolidate_state_dict") or any(hasattr(each, "device_mesh") for each in tensors):
        raise TypeError("Elastic needs the whole model and optimizer on each rank, so that any may die: shard neither")
    for tensor in tensors:
        if torch.nn.parameter.is_lazy(tensor):
            raise ValueError("the model has lazy parameters: run it on one batch before making Elastic")
        if tensor.device.type != "cpu":
            raise ValueError(f"Elastic trains on the CPU, but the model has a tensor on {tensor.device}")
    if not set(model.parameters()) & set(optimized(optimizer)):
        raise ValueError("the optimizer has none of the model's parameters")
    if not isinstance(extras, list | tuple):
        raise TypeError("extras must be a list, as in extras=[scheduler]")
    for extra in extras:
        if not isinstance(extra, dict) and not (hasattr(extra, "state_dict") and hasattr(extra, "load_state_dict")):
            raise TypeError(f"an extra must be a dict, or have state_dict and load_state_dict: {type(extra).__name__}")


def _with_inner_schedulers(extras: Sequence[Any]) -> Iterator[Any]:
    for extra in extras:
        yield extra
        yield from _with_inner_schedulers(getattr(extra, "_schedulers", ()))


def _has_unknown_scheduler(optimizer: torch.optim.Optimizer, extras: Sequence[Any]) -> bool:
    """An optimizer does not know its schedulers, but each refers to it: itself, or through its __dict__."""
    known = [vars(extra) for extra in _with_inner_schedulers(extras) if hasattr(extra, "__dict__")]
    for holder in gc.get_referrers(optimizer):
        fields = vars(holder) if isinstance(holder, torch.optim.lr_scheduler.LRScheduler) else holder
        is_scheduler = isinstance(fields, dict) and fields.get("optimizer") is optimizer and "last_epoch" in fields
        if is_scheduler and not any(fields is each for each in known):
            return True
    return False


def _with_subclasses(kind: type) -> list[type]:
    return [kind, *(each for subclass in kind.__subclasses__() for each in _with_subclasses(subclass))]


def _unknown_helper(model: torch.nn.Module, extras: Sequence[Any]) -> str | None:
    """The type of a gradient scaler or an averaged model that no commit holds. Each object refers to its class."""
    kinds = [*_with_subclasses(torch.amp.GradScaler), *_with_subclasses(AveragedModel)]
    held = [model, *extras, *(each for extra in extras for each in getattr(extra, "__dict__", {}).values())]
    modules = [module for each in held if isinstance(each, torch.nn.Module) for module in each.modules()]
    for found in gc.get_referrers(*kinds):
        if type(found) not in kinds or any(found is extra for extra in extras):
            continue
        is_harmless = not found.is_enabled() if isinstance(found, torch.amp.GradScaler) else found in modules
        if not is_harmless:
            return type(found).__name__
    return None


def check_extras(model: torch.nn.Module, optimizer: torch.optim.Optimizer, extras: Sequence[Any]) -> None:
    if _unknown_helper(model, extras):
        gc.collect()  # it may be one that the program has dropped
        if kind := _unknown_helper(model, extras):
            raise ValueError(
                f"the program's {kind} is not among the extras, so the model would come out wrong: make it first, and "
                "pass it in Elastic(group, model, optimizer, extras=[...])"
            )
    if _has_unknown_scheduler(optimizer, extras):
        gc.collect()  # it may be one that the program has dropped
        if _has_unknown_scheduler(optimizer, extras):
            raise ValueError(
                "the optimizer has a scheduler that a recovery would not set back: make it first, and pass it as in "
                "Elastic(group, model, optimizer, extras=[scheduler])"
            )


def difference(ours: dict[str, Any], theirs: dict[str, Any]) -> str | None:
    """The first setting in which two loops differ."""
    for name, value in ours.items():
        other = theirs.get(name)
        if name != "sample":
            if value != other:
                return f"{name} ({value} and {other})"
        elif value and other:
            if not all(math.isclose(*pair, rel_tol=SAMPLE_TOLERANCE) for pair in zip(value, other, strict=True)):
                return "the data set's rows (a random split or random data needs the same seed everywhere)"
    return None


def _version(gradient: torch.Tensor) -> tuple[int, int]:
    return id(gradient), gradient._version


class BodyWatch:
    """Watches the body of the loop for the use of a gradient that is only this rank's."""

    def __init__(self) -> None:
        self.is_in_body = False
        self._hooks: dict[torch.Tensor, Any] = {}
        self._versions: dict[torch.Tensor, tuple[int, int]] = {}  # of each gradient as backward left it

    @contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.current_thread()

        def refuse_step(*_: object) -> None:
            if self.is_in_body and threading.current_thread() is thread:
                raise RuntimeError(
                    "optimizer.step() would use only this rank's gradient: call job.step() in its place, and give "
                    "Elastic one optimizer for all parameters"
                )

        step_hook = register_optimizer_step_pre_hook(refuse_step)
        try:
            yield
        finally:
            self.is_in_body = False
            step_hook.remove()
            while self._hooks:
                self._hooks.popitem()[1].remove()

    def watch(self, parameters: list[torch.Tensor]) -> None:
        for parameter in parameters:
            if parameter not in self._hooks:
                self._hooks[parameter] = parameter.register_post_accumulate_grad_hook(self._note_version)

    def _note_version(self, parameter: torch.Tensor) -> None:
        if parameter.grad is not None:
            self._versions[parameter] = _version(parameter.grad)

    def check_gradients(self, parameters: list[torch.Tensor]) -> None:
        versions, self._versions = self._versions, {}
        for parameter in parameters:
            version = versions.get(parameter)
            if version is not None and parameter.grad is not None and _version(parameter.grad) != version:
                raise RuntimeError(
                    "a gradient was changed after backward(), while it was only this rank's: clip or change the global "
                    "one, with job.step(clip=max_norm) or job.step(clip=function)"
                )

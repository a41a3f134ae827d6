"""Checks that the loss is a mean over what its gradient is weighted by, or else the model would depend on the ranks."""

import math
import threading
import warnings
from typing import Any

import torch

from ._loss_terms import Term, outer_divisors, terms, uses_data

FIRST_BATCHES = 8  # are all checked
INTERVAL = 101  # between later checks, so that they cost nothing to speak of; prime, to fall on all micro-batches
WEIGHT_TOLERANCE = 0.01  # a total weight may have been summed in 16 bits

NO_MEAN = (
    "the loss sums over this rank's rows, so the model would depend on the number of workers: take the mean, as with "
    "reduction='mean', or divide the sum by len(targets). If it is a mean already, say over how many things with "
    "job.step(weight=...)"
)
WEIGHTED = (
    "the loss has class weights or ignored targets, so it is no mean over rows, and the model would depend on the "
    "number of workers: pass job.step(weight=class_weights[targets].sum()) or job.step(weight=(targets != "
    "ignore_index).sum()), which is {count:g} here"
)
OTHER_COUNT = (
    "the loss, or a term of it, is a sum divided by {count:g}, but the batch's weight is {weight:g}, so the model "
    "would depend on the number of workers: take a mean over the batch's rows, or pass what it is a mean over as "
    "job.step(weight=...)"
)
MIXED = (
    "a term of the loss is not a mean over the batch's rows, or over the weight given to job.step, so the model "
    "depends on the number of workers: divide all its sums by one number, and pass that as job.step(weight=...)"
)
DIVIDED = (
    "the loss is divided by micro_batches, but job.step averages the micro-batches itself: leave out `/ {0}`. If the "
    "division has another purpose, write it as `* (1 / {0})`"
)


def _is_multiple(number: float, unit: float, tolerance: float = 1e-6) -> bool:
    return unit > 0 and number > 0 and math.isclose(number / unit, round(number / unit), rel_tol=tolerance)


def _is_mean_over_rows(term: Term, rows: int, global_rows: int) -> bool:
    is_by_batch_size = term.mean_of == global_rows and not _is_multiple(math.prod(term.shape or ()), global_rows)
    if term.is_weighted or (is_by_batch_size and rows != global_rows):
        return False
    return any(_is_multiple(each, rows) for each in (*term.divisors, math.prod(term.divisors)))


def _is_mean_over(term: Term, weight: float) -> bool:
    return any(
        _is_multiple(each, weight, WEIGHT_TOLERANCE) or (each == term.mean_of and _is_multiple(weight, each))
        for each in term.divisors
    )


class LossWatch:
    """PyTorch has no hook for the start of a backward pass, so torch.autograd.backward is wrapped for some batches."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._batches = 0
        self._backward: Any = None  # PyTorch's own, while it is wrapped
        self._terms: list[Term] = []
        self._outer_divisors: list[float] = []

    def begin_loop(self) -> None:
        self._batches = 0

    def begin_batch(self) -> None:
        self._batches += 1
        if self._batches > FIRST_BATCHES and self._batches % INTERVAL:
            return
        original, thread = torch.autograd.backward, threading.current_thread()
        is_running = False  # activation checkpointing makes backward passes inside the loss's

        def backward(tensors: Any, grad_tensors: Any = None, *more: Any, **options: Any) -> Any:
            nonlocal is_running
            if is_running or threading.current_thread() is not thread:
                return original(tensors, grad_tensors, *more, **options)
            if isinstance(tensors, torch.Tensor) and tensors.grad_fn and grad_tensors is None:
                self._read(tensors.grad_fn)
            is_running = True
            try:
                return original(tensors, grad_tensors, *more, **options)
            finally:
                is_running = False

        self._backward, torch.autograd.backward = original, backward

    def _read(self, root: Any) -> None:
        """Before the backward pass, which frees what the graph has saved."""
        shapes = {parameter.shape for parameter in self._model.parameters()}
        self._terms += [term._replace(node=None) for term in terms(root) if uses_data(term, shapes)]
        self._outer_divisors += outer_divisors(root)

    def end_batch(self) -> None:
        if self._backward:
            torch.autograd.backward, self._backward = self._backward, None
            self._terms, self._outer_divisors = [], []

    def mistake(self, rows: int, global_rows: int, weight: float | None, micro_batches: int) -> str | None:
        """What is wrong with this batch's loss. It only warns where the program may be right, or have no remedy."""
        if not self._terms or not rows or weight == 0:
            return None
        if micro_batches > 1 and micro_batches in self._outer_divisors and micro_batches not in (rows, weight):
            return DIVIDED.format(micro_batches)
        if weight is None:
            wrong = [term for term in self._terms if not _is_mean_over_rows(term, rows, global_rows)]
        else:
            wrong = [term for term in self._terms if not _is_mean_over(term, weight)]
        for term in wrong if weight is None else []:
            if term.is_weighted:
                return WEIGHTED.format(count=term.mean_of)
            if term.mean_of is None and any(_is_multiple(size, rows) for size in term.shape or ()):
                return NO_MEAN
            if term.mean_of is not None and len(wrong) == len(self._terms):
                return OTHER_COUNT.format(count=term.mean_of, weight=rows)
        if wrong:
            warnings.warn(MIXED, RuntimeWarning, stacklevel=4)
        return None

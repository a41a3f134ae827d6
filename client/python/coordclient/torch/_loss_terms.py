"""Reads from a loss's autograd graph what it sums, and what it divides those sums by.

The graph is followed down from the loss through sums, means and constant factors, as far as the first other operation.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

MEAN, SUM = 1, 2  # a loss function's `_saved_reduction`
PASSED_THROUGH = {"Neg", "ToCopy", "Clone", "View", "Squeeze", "Unsqueeze"}


class Term(NamedTuple):
    """One of the sums that a loss adds up."""

    node: Any  # of the autograd graph: it makes what is summed
    shape: tuple[int, ...] | None = None  # of what is summed; None above the first sum
    divisors: tuple[float, ...] = ()  # a mean's count is one, and so is a constant factor's inverse
    mean_of: float | None = None  # the innermost mean's count, or the divisor written after a sum
    is_weighted: bool = False  # `mean_of` is a total of class weights, or leaves out ignored targets


def _kind(node: Any) -> str:
    return str(node.name().partition("Backward")[0])


def _inputs(node: Any) -> list[Any]:
    return [each for each, _ in node.next_functions if each is not None]


def _is_packed(node: Any, name: str) -> bool:
    """By activation checkpointing, which would run the model again to give the tensor."""
    return getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", None) is not None


def _constant(node: Any) -> float | None:
    """The number that a product or quotient has beside its one variable."""
    if _kind(node) not in ("Mul", "Div") or len(_inputs(node)) != 1:
        return None
    name = "self" if node.next_functions[0][0] is None else "other"
    if (name == "self" and _kind(node) == "Div") or _is_packed(node, name):
        return None
    value = getattr(node, f"_saved_{name}", None)
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.item()
    return value if isinstance(value, int | float) and 0 < abs(value) < math.inf else None


def outer_divisors(node: Any) -> Iterator[float]:
    """What the whole loss was divided by."""
    while constant := _constant(node):
        if _kind(node) == "Div":
            yield constant
        node = _inputs(node)[0]


def _loss_function(term: Term) -> Term:
    """For a node such as that of mse_loss, which ends with a mean or a sum of its own."""
    node = term.node
    target = node._saved_target
    term = term._replace(shape=tuple(target.shape))
    if node._saved_reduction == SUM:
        return term
    count, is_weighted = target.numel(), False
    if hasattr(node, "_saved_total_weight"):
        ignored = (node._saved_ignore_index + 2**63) % 2**64 - 2**63  # it comes without its sign
        is_weighted = node._saved_weight is not None or bool((target == ignored).any())
        count = node._saved_total_weight.item() if is_weighted else count
    return term._replace(divisors=(*term.divisors, count), mean_of=count, is_weighted=is_weighted)


def _reduction(term: Term) -> Term:
    node = term.node
    shape = tuple(node._saved_self_sym_sizes)
    term = term._replace(node=_inputs(node)[0], shape=shape)
    if _kind(node) == "Sum":
        return term
    dimensions = [(each + 2**63) % 2**64 - 2**63 for each in getattr(node, "_saved_dim", None) or ()]
    count = math.prod([shape[each] for each in dimensions] if dimensions and shape else shape)
    return term._replace(divisors=(*term.divisors, count), mean_of=count)


def terms(root: Any) -> Iterator[Term]:
    pending, seen = [Term(root)], set()
    while pending:
        term = pending.pop()
        node, kind = term.node, _kind(term.node)
        if node in seen:
            continue
        seen.add(node)
        if constant := _constant(node):
            divisor = abs(constant if kind == "Div" else 1 / constant)
            count = divisor if kind == "Div" and term.shape is None else term.mean_of
            pending.append(term._replace(node=_inputs(node)[0], divisors=(*term.divisors, divisor), mean_of=count))
        elif kind in PASSED_THROUGH:
            pending.append(term._replace(node=_inputs(node)[0]))
        elif kind in ("Sum", "Mean"):
            pending.append(_reduction(term))
        elif (kind in ("Add", "Sub", "Rsub") and not term.shape) or (kind == "Stack" and len(term.shape or ()) == 1):
            pending += [term._replace(node=each, shape=None) for each in _inputs(node)]
        elif getattr(node, "_saved_reduction", None) in (MEAN, SUM) and hasattr(node, "_raw_saved_target"):
            if not _is_packed(node, "target"):
                yield _loss_function(term)
        elif term.shape:
            yield term


def uses_data(term: Term, parameter_shapes: set[torch.Size]) -> bool:
    """Unlike a penalty on the parameters. The graph has no node for data, but keeps it for the backward pass."""
    is_like_parameter = term.shape in parameter_shapes
    pending, seen = [term.node], {term.node}
    while pending:
        node = pending.pop()
        if isinstance(node, torch.autograd.function.BackwardCFunction):  # such as a compiled model
            return not is_like_parameter
        for name in (each.removeprefix("_raw_saved_") for each in dir(node) if each.startswith("_raw_saved_")):
            if _is_packed(node, name):
                return True
            saved = getattr(node, f"_saved_{name}")
            for value in saved if isinstance(saved, tuple) else [saved]:
                is_constant = isinstance(value, torch.Tensor) and not value.requires_grad
                # A penalty may weight each element of a parameter.
                if is_constant and value.numel() > 1 and not (value.shape == term.shape and is_like_parameter):
                    return True
        pending += [each for each in _inputs(node) if each not in seen]
        seen.update(_inputs(node))
    return False

"""The parts of LightGBM's objectives that it computes on each rank and then averages: first score, and percentiles."""

import re
from typing import Any

import numpy as np

from .._arrays import Array
from .._group import Group
from ._order import percentiles
from ._params import MEAN_OBJECTIVES, PERCENTILE_OBJECTIVES, boosting_of, is_on, objective_of
from ._share import Share

EPSILON = 1e-15  # LightGBM's bound on a probability


def check_labels(labels: Array, settings: dict[str, Any]) -> None:
    """LightGBM would fail only on the rank that has the label, and does not look at validation labels."""
    objective = objective_of(settings)
    if objective == "multiclass" and "num_class" in settings:
        highest = float(settings["num_class"]) - 1
    elif objective in ("cross_entropy", "cross_entropy_lambda"):
        highest = 1
    elif objective in ("poisson", "gamma", "tweedie"):
        highest = np.inf
    else:
        return
    if len(outside := labels[(labels < 0) | (labels > highest)]):
        raise ValueError(f"{objective} needs labels from 0 to {highest:g}, not {outside[0]:g}")


def first_score(group: Group, share: Share, settings: dict[str, Any]) -> float | None:
    """Collective. What boost_from_average gives in one process. None where LightGBM itself sums over the ranks."""
    objective = objective_of(settings)
    if not is_on(settings, "boost_from_average", True) or boosting_of(settings) == "rf":
        return None
    if objective in PERCENTILE_OBJECTIVES:
        weights, one_set = _percentile_weights(share, objective), np.zeros(len(share), np.intp)
        return float(percentiles(group, share.labels, weights, one_set, 1, _alpha(settings))[0])
    if objective not in MEAN_OBJECTIVES:
        return None
    labels, weights = share.labels, share.weights_or_ones()
    if objective in ("regression", "fair") and is_on(settings, "reg_sqrt"):
        labels = np.sign(labels) * np.sqrt(np.abs(labels))
    total, weight = group.allreduce(np.array([(labels * weights).sum(), weights.sum()]))
    mean = total / weight
    if objective == "cross_entropy":
        mean = np.clip(mean, EPSILON, 1 - EPSILON)
        return float(np.log(mean / (1 - mean)))
    if objective == "cross_entropy_lambda":
        return float(np.log(np.expm1(max(mean, EPSILON))))
    return float(np.log(max(mean, EPSILON)) if objective in ("poisson", "gamma", "tweedie") else mean)


def add_to_first_tree(booster: Any, score: float) -> None:
    """The Dataset's init_score is no part of the model, which keeps its first score in the first tree's leaves."""
    for leaf in range(_leaves_and_shrinkage(booster, 0)[0]):
        booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + score)


def _leaves_and_shrinkage(booster: Any, tree: int) -> tuple[int, float]:
    text = booster.model_to_string(start_iteration=tree, num_iteration=1)
    fields = dict(re.findall(r"^(num_leaves|shrinkage)=(.*)$", text, re.MULTILINE))
    return int(fields["num_leaves"]), float(fields["shrinkage"])


def _alpha(settings: dict[str, Any]) -> float:
    return float(settings.get("alpha", 0.9)) if objective_of(settings) == "quantile" else 0.5


def _percentile_weights(share: Share, objective: str) -> Array:
    return share.weights_or_ones() / (np.maximum(1, np.abs(share.labels)) if objective == "mape" else 1)


class PercentileBoosting:
    """l1, quantile and mape. LightGBM grows each tree from our gradients, and we set its leaves.

    LightGBM's own scores do not follow a changed leaf, so `scores` has those of each of `shares`, training rows first.
    """

    def __init__(self, group: Group, shares: list[Share], scores: list[Array], settings: dict[str, Any]) -> None:
        self._group, self._shares, self.scores = group, shares, scores
        self._objective, self._alpha = objective_of(settings), _alpha(settings)
        self._weights = _percentile_weights(shares[0], self._objective)
        self._threads = {"num_threads": settings.get("num_threads", 0)}

    def update(self, booster: Any) -> None:
        """Collective. One round."""
        residuals = self._shares[0].labels - self.scores[0]
        if self._objective == "quantile":
            slopes = np.where(residuals > 0, -self._alpha, 1 - self._alpha)
        else:
            slopes = -np.sign(residuals)
        derivatives = (slopes * self._weights).astype(np.float32), self._shares[0].weights_or_ones().astype(np.float32)
        found_no_split = booster.update(fobj=lambda *_: derivatives)
        if found_no_split:
            return
        tree = booster.num_trees() - 1
        count, shrinkage = _leaves_and_shrinkage(booster, tree)
        leaves = [
            booster.predict(share.matrix, tree, 1, pred_leaf=True, **self._threads).ravel().astype(np.intp)
            for share in self._shares
        ]
        outputs = shrinkage * percentiles(self._group, residuals, self._weights, leaves[0], count, self._alpha)
        for leaf, output in enumerate(outputs):
            booster.set_leaf_output(tree, leaf, output)
        for scores, leaf_of_row in zip(self.scores, leaves, strict=True):
            scores += outputs[leaf_of_row]

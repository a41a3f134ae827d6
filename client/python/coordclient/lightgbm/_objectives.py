"""The parts of LightGBM's objectives that it computes on each rank and then averages: first score, and percentiles."""

import re
from typing import Any

import numpy as np

from .._arrays import Array
from .._group import Group
from ._order import percentiles
from ._params import MEAN_OBJECTIVES, PERCENTILE_OBJECTIVES, boosting_of, is_on, metrics_of, objective_of, words
from ._share import Share

EPSILON = 1e-15  # LightGBM's bound on a probability
DEFAULT_GAINS = 31  # the length of LightGBM's default label_gain


def check_labels(labels: Array, settings: dict[str, Any]) -> None:
    """LightGBM would fail only on the rank that has the label, and its objectives do not look at validation labels."""
    objective, metrics = objective_of(settings), metrics_of(settings)
    if metrics is None:
        metrics = metrics_of({"metric": objective}) or []

    def require(name: str, is_valid: Array, wanted: str) -> None:
        if not is_valid.all():
            raise ValueError(f"{name} needs {wanted}, not {labels[~is_valid][0]:g}")

    if objective in ("multiclass", "multiclassova") and "num_class" in settings:
        highest = int(settings["num_class"]) - 1
        require(objective, (labels >= 0) & (labels <= highest), f"labels from 0 to {highest}")
    if objective in ("poisson", "gamma", "tweedie"):
        require(objective, labels >= 0, "labels from 0 upwards")
    for name in objective, *metrics:
        if name in ("cross_entropy", "cross_entropy_lambda", "kullback_leibler"):
            require(name, (labels >= 0) & (labels <= 1), "labels from 0 to 1")
        elif name in ("lambdarank", "ndcg"):
            gains = len(words(settings.get("label_gain", ""))) or DEFAULT_GAINS
            wanted = f"whole labels from 0 to {gains - 1}, one for each entry of label_gain"
            require(name, np.isin(labels, np.arange(gains)), wanted)
    for name in metrics:
        if name in ("gamma", "gamma_deviance"):
            require(f"the metric {name}", labels > 0, "labels above 0")


def check_classes(group: Group, labels: Array, settings: dict[str, Any]) -> None:
    """Collective. Of a single class LightGBM grows no tree."""
    objective = objective_of(settings)
    if objective not in ("binary", "multiclass", "multiclassova"):
        return
    lowest = group.allreduce(float(labels.min(initial=np.inf)), "min")
    highest = group.allreduce(float(labels.max(initial=-np.inf)), "max")
    if lowest == highest:
        raise ValueError(f"{objective} needs two classes, but every training label is {lowest:g}")
    if objective == "binary" and lowest < highest and (lowest > 0) == (highest > 0):
        raise ValueError(
            f"binary needs two classes, but the training labels run from {lowest:g} to {highest:g}, and LightGBM only "
            "asks whether a label is above 0: map them to 0 and 1"
        )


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

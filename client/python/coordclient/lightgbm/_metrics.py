"""Each validation set's metrics over all ranks' rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Array
from .._group import Group
from ._moving import join_queries
from ._order import GatheredAuc, ranking_quality
from ._params import PERCENTILE_OBJECTIVES, metrics_of, objective_of
from ._share import Share

Result = tuple[str, str, float, bool]  # as LightGBM's: the set, the metric, its value, and whether higher is better

FEVAL_SCORES = 2**22  # that every rank gathers for a custom metric: 32 MB
_BY_ORDER = ("auc", "average_precision")
# The metrics that LightGBM computes on a rank's rows, by what that rank's value counts for.
_MASSES = {
    **dict.fromkeys(("l1", "l2", "rmse", "quantile", "huber", "fair", "poisson", "mape", "gamma", "tweedie"), "weight"),
    **dict.fromkeys(("binary_logloss", "binary_error", "multi_logloss", "multi_error"), "weight"),
    **dict.fromkeys(("cross_entropy", "kullback_leibler"), "weight"),
    **dict.fromkeys(("ndcg", "map"), "queries"),
    "cross_entropy_lambda": "rows",
    "gamma_deviance": "sum",
}
# Of the residuals, the labels and alpha. For the objectives whose scores LightGBM does not have.
_LOSSES: dict[str, Callable[[Array, Array, float], Any]] = {
    "l1": lambda residuals, labels, alpha: np.abs(residuals),
    "l2": lambda residuals, labels, alpha: residuals**2,
    "rmse": lambda residuals, labels, alpha: residuals**2,
    "mape": lambda residuals, labels, alpha: np.abs(residuals) / np.maximum(1, np.abs(labels)),
    "quantile": lambda residuals, labels, alpha: residuals * np.where(residuals < 0, alpha - 1, alpha),
}


def metrics_for_lightgbm(settings: dict[str, Any]) -> dict[str, Any]:
    """The parameter that leaves out the metrics which are computed here."""
    names = [] if objective_of(settings) in PERCENTILE_OBJECTIVES else metrics_of(settings)
    return {} if names is None else {"metric": [name for name in names if name not in _BY_ORDER] or "None"}


class Validation:
    """One validation set. A rank with no rows of it evaluates a stand-in, since LightGBM needs one; it counts for 0."""

    def __init__(
        self, group: Group, name: str, share: Share, training: Share, settings: dict[str, Any], fevals: list[Any]
    ) -> None:
        self._group, self.name, self._fevals = group, name, fevals
        self._alpha = float(settings.get("alpha", 0.9))
        objective = objective_of(settings)
        self._names = metrics_of(settings)
        if self._names is None and objective in PERCENTILE_OBJECTIVES:
            self._names = [PERCENTILE_OBJECTIVES[objective]]
        for metric in (self._names or []) if objective in PERCENTILE_OBJECTIVES else []:
            if metric not in _LOSSES:
                raise ValueError(f"with {objective}, train has the metrics {', '.join(_LOSSES)}, but not {metric}")
        self._own = share = share if share.queries is None else join_queries(group, share)
        self._weights = share.weights_or_ones()
        self._masses = {"weight": self._weights.sum(), "rows": len(share), "sum": min(len(share), 1), "queries": 0}
        if not group.allreduce(float(self._masses["weight"])):
            raise ValueError(f"no rank has any rows of the validation set {name}, or all their weights are 0")
        if len(share) and (sizes := share.query_sizes()) is not None:
            self._masses["queries"] = (np.add.reduceat(self._weights, np.cumsum(sizes) - sizes) / sizes).sum()
        self.share = share if len(share) else _stand_in(training, has_queries=share.queries is not None)
        self._by_order = [name for name in self._names or [] if name in _BY_ORDER]
        self._auc = None
        if self._by_order == ["auc"] and group.allreduce(int((share.labels > 0).sum())) <= GatheredAuc.MOST_POSITIVES:
            self._auc = GatheredAuc(group, share.labels > 0, share.weights)
        self._whole = self._gather_labels(int(settings.get("num_class", 1))) if fevals else None

    def _gather_labels(self, classes: int) -> Any:
        """Nothing says how a custom metric's parts combine, so it is given all ranks' rows."""
        import lightgbm

        group, share = self._group, self._own
        rows = group.allreduce(len(share))
        if rows * classes > FEVAL_SCORES:
            raise ValueError(
                f"feval needs all ranks' scores in one place, and {self.name} has {rows * classes:,}, over the limit "
                f"of {FEVAL_SCORES:,}: use a built-in metric, or fewer validation rows"
            )
        weights, queries = (None if a is None else group.allgatherv(a) for a in (share.weights, share.queries))
        whole = Share(np.zeros((rows, 1), np.float32), group.allgatherv(share.labels), weights, queries)
        options = {"weight": weights, "group": whole.query_sizes(), "params": {"verbosity": -1}}
        return lightgbm.Dataset(whole.matrix, whole.labels, **options).construct()

    def evaluate(self, booster: Any, dataset: Any, own_scores: Array | None) -> list[Result]:
        """Collective. `own_scores` take the place of LightGBM's."""
        kept: list[Array] = []

        def keep_scores(scores: Array, _dataset: Any) -> list[Any]:
            kept.append(scores)
            return []

        if own_scores is None:
            local = booster.eval(dataset, self.name, keep_scores if self._by_order or self._fevals else None)
        else:
            kept.append(own_scores)
            local = [(self.name, name, self._mean_loss(name, own_scores), False) for name in self._names or []]
        results = self._combine(local)
        scores = kept[0][: len(self._own)] if kept else np.empty(0)
        if self._by_order:
            results = self._with_ranking_quality(results, scores)
        return results + self._custom_results(scores)

    def _mean_loss(self, name: str, scores: Array) -> float:
        if not self._masses["weight"]:
            return 0.0
        losses = _LOSSES[name](self._own.labels - scores, self._own.labels, self._alpha)
        return float(np.average(losses, weights=self._weights) ** (0.5 if name == "rmse" else 1))

    def _combine(self, local: list[Result]) -> list[Result]:
        if not local:
            return []
        sums = np.zeros((len(local), 2))
        for row, (_, name, value, _) in zip(sums, local, strict=True):
            if (kind := _MASSES.get(name.partition("@")[0])) is None:
                raise ValueError(f"train cannot compute the metric {name} over all ranks' rows: give it as feval")
            if mass := self._masses[kind]:
                row[:] = mass * (value**2 if name == "rmse" else value), mass
        results = []
        for (total, mass), (_, name, _, is_higher_better) in zip(self._group.allreduce(sums), local, strict=True):
            value = total if _MASSES.get(name) == "sum" else total / mass
            results.append((self.name, name, float(value**0.5 if name == "rmse" else value), is_higher_better))
        return results

    def _with_ranking_quality(self, results: list[Result], scores: Array) -> list[Result]:
        """In the order that the metrics were asked for, on which first_metric_only and min_delta depend."""
        if scores.ndim > 1:
            raise ValueError("auc and average_precision are for two classes, not for a multiclass objective")
        if self._auc:
            quality = {"auc": self._auc(scores)}
        else:
            quality = ranking_quality(self._group, scores, self._own.labels > 0, self._weights)
        ordered, others = [], list(results)
        for name in self._names or []:
            if name in _BY_ORDER:
                ordered.append((self.name, name, float(quality[name]), True))
            elif others:
                family = others[0][1].partition("@")[0]
                while others and others[0][1].partition("@")[0] == family:
                    ordered.append(others.pop(0))
        return ordered + others

    def _custom_results(self, scores: Array) -> list[Result]:
        if not self._fevals:
            return []
        whole, found = self._group.allgatherv(np.ascontiguousarray(scores)), []
        for feval in self._fevals:
            answer = feval(whole, self._whole)
            found += answer if isinstance(answer, list) else [answer]
        values = self._group.allgather(np.array([value for _, value, _ in found], np.float64))
        results = []
        for (name, _, is_higher_better), by_rank in zip(found, values.T, strict=True):
            if not np.allclose(by_rank, by_rank[0], rtol=1e-6, atol=0, equal_nan=True):
                raise ValueError(f"feval's {name} differs between ranks: compute it from feval's two arguments alone")
            results.append((self.name, name, float(by_rank[0]), bool(is_higher_better)))
        return results


def _stand_in(training: Share, has_queries: bool) -> Share:
    row = training.take(np.array([training.labels.argmax()]))
    return Share(row.matrix, row.labels, None, np.zeros(1, np.uint64) if has_queries else None)

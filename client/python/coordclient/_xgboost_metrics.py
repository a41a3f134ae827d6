"""XGBoost's metrics over all ranks' validation rows.

Most are sums over rows or queries, which XGBoost reduces rightly. But its AUC compares only rows of one rank, and it
averages the ranks' values of a custom metric. For those, rank 0 gathers the predictions, and gives them to XGBoost as
the base margin of a model without trees. So each metric keeps XGBoost's own definition.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._agree import checked_together, gather_json
from ._group import Group
from ._xgboost_links import Links
from ._xgboost_rows import Share, as_matrix

GATHERED = {"auc", "aucpr", "ams"}
OUTPUT_PARAMS = ("objective", "num_class", "quantile_alpha", "expectile_alpha")  # these turn margins into predictions


def metric_names(params: dict[str, Any]) -> list[str]:
    names = params.get("eval_metric") or []
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def summed_metrics(params: dict[str, Any]) -> list[str]:
    return [name for name in metric_names(params) if name.partition("@")[0] not in GATHERED]


def _scores(line: str) -> list[tuple[str, float]]:
    """From XGBoost's "[0] valid-rmse:0.5 valid-mae:0.4", which has tabs between the words."""
    pairs = [word.removeprefix("valid-").rpartition(":") for word in line.split("\t")[1:]]
    return [(name, float(score)) for name, _, score in pairs]


def _gather(group: Group, values: Any) -> Any:
    """Collective. All ranks' values, flat and end to end, on rank 0; none on the others."""
    flat = np.ravel(values)
    return group.all_to_all(flat, [flat.size] + [0] * (group.size - 1))


def _gather_rows(group: Group, share: Share) -> Any:
    """Collective. On rank 0, a DMatrix of all ranks' rows without their features."""
    import xgboost
    from scipy.sparse import csr_matrix

    rows, queries = group.allreduce(share.rows), _gather(group, np.asarray(share.fields.get("group", []), np.int64))
    labels, weights = (
        _gather(group, np.asarray(share.fields.get(name, []), np.float32)) for name in ("label", "weight")
    )
    matrix = None
    with checked_together(group):
        if group.rank == 0:
            fields = {"label": labels.reshape(rows, -1), "weight": weights, "group": queries}
            matrix = xgboost.DMatrix(
                csr_matrix((rows, 1)), **{name: each for name, each in fields.items() if len(each)}
            )
    return matrix


class Metrics:
    def __init__(
        self, group: Group, params: dict[str, Any], share: Share, custom: Callable[..., Any] | None, wants_margin: bool
    ) -> None:
        """Collective. `share` has this rank's validation rows."""
        self.matrix = as_matrix(group, share, for_training=False)
        self._group, self._rows, self._custom, self._wants_margin = group, share.rows, custom, wants_margin
        self._names, self._summed = metric_names(params), summed_metrics(params)
        self._gathers = self._names != self._summed or custom is not None
        self._all_rows = _gather_rows(group, share) if self._gathers else None
        self._treeless_params = {name: params[name] for name in OUTPUT_PARAMS if name in params} | {
            "eval_metric": [name for name in self._names if name not in self._summed],
            "disable_default_eval_metric": True,
        }

    def _gathered_scores(self, booster: Any) -> list[tuple[str, float]]:
        """Collective."""
        import xgboost

        own = booster.predict(self.matrix, output_margin=True)[: self._rows]
        margins, line = _gather(self._group, own), None
        with checked_together(self._group):
            if self._group.rank == 0:
                self._all_rows.set_base_margin(margins.reshape(self._all_rows.num_row(), -1))
                treeless = xgboost.Booster(self._treeless_params, [self._all_rows])
                line = treeless.eval_set([(self._all_rows, "valid")], 0, self._custom, self._wants_margin)
        return _scores(gather_json(self._group, line)[0])

    def evaluate(self, links: Links, booster: Any) -> dict[str, float]:
        """Collective. In the order of eval_metric, with the custom ones last: early stopping follows the last."""
        summed = _scores(links.run(partial(booster.eval_set, [(self.matrix, "valid")])))
        gathered = self._gathered_scores(booster) if self._gathers else []
        named = [(summed if name in self._summed else gathered).pop(0) for name in self._names]
        return dict(named + summed + gathered)

"""Has XGBoost judge a rank's labels before the ranks are linked.

In training it would fail only on the rank that has the label, and the others would see a broken link.
"""

import re
from typing import Any

import numpy as np

from ._agree import checked_together
from ._group import Group
from ._xgboost_metrics import OUTPUT_PARAMS
from ._xgboost_rows import Share

LABEL_PARAMS = (*OUTPUT_PARAMS, "ndcg_exp_gain", "eval_metric", "disable_default_eval_metric")
MOST_LABELS = 1000  # distinct ones that are tried, besides the highest; only a class can be wrong between the ends


def check_labels(group: Group, params: dict[str, Any], share: Share, for_training: bool) -> None:
    """Collective. The objective judges training labels and the metrics the others, on rows without features."""
    import xgboost

    with checked_together(group):
        if not share.rows:
            return
        distinct = np.unique(share.fields["label"])
        labels = np.append(distinct[:MOST_LABELS], distinct[-1])
        queries = [len(labels)] if "group" in share.fields else None
        matrix = xgboost.DMatrix(np.zeros((len(labels), 1)), labels, group=queries, nthread=1)
        # With a base score given, XGBoost makes no estimate, which one rank's single class would spoil.
        trial = {name: params[name] for name in LABEL_PARAMS if name in params} | {"base_score": 0.5, "nthread": 1}
        try:
            booster = xgboost.Booster(trial, [matrix])
            if for_training:
                booster.update(matrix, 0)
            else:
                booster.eval(matrix)
        except xgboost.core.XGBoostError as error:
            reason = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error).partition("Stack trace:")[0]).strip()
            what = "training" if for_training else "validation"
            raise ValueError(
                f"XGBoost refuses the {what} labels, which run from {labels[0]:g} to {labels[-1]:g}: {reason}"
            ) from error

"""Distributed XGBoost, with no tracker to start. XGBoost is imported on first use."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ._agree import checked_together, gather_json
from ._frames import align
from ._group import Group
from ._xgboost_labels import check_labels
from ._xgboost_links import Links, linked
from ._xgboost_metrics import Metrics, metric_names, summed_metrics
from ._xgboost_rows import as_matrix, checked_share, label_quantiles, take_named_columns

__all__ = ["train"]

# Under 3.2, reg:absoluteerror gives the ranks different models. Before 3.1, a model misreads a frame's category codes.
OLDEST = (3, 4)
OWN_PARAMS = {"nthread", "n_jobs", "verbosity", "device"}  # these may differ by rank


def train(
    group: Group,
    params: Mapping[str, Any],
    data: Any,
    label: Any,
    *,
    weight: Any = None,
    groups: Any = None,
    valid: Sequence[Any] | None = None,
    num_boost_round: int = 10,
    callbacks: Sequence[Any] = (),
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    evals_result: dict[str, Any] | None = None,
) -> Any:
    """Collective. Trains on all ranks' rows, and returns the same xgboost.Booster on every rank.

    `data` is this rank's rows, perhaps none: NumPy, SciPy, pandas or Arrow data. `label`, `weight` and `groups` (query
    ids) each have a value for each row, or name a column, which is then no feature. `valid` is (data, label[, weight[,
    groups]]); the metrics, under "valid_0", are those of all ranks' rows. The other arguments are xgboost.train's.
    """
    import xgboost

    with checked_together(group):
        if not isinstance(params, Mapping):  # a list of pairs may repeat eval_metric, and a dict would keep only one
            raise TypeError("params must be a dict; give several metrics as a list under eval_metric")
        params, callbacks = dict(params), list(callbacks or ())
        _refuse_unsupported(params)
        if valid is not None and not (isinstance(valid, (tuple, list)) and 2 <= len(valid) <= 4):
            raise ValueError("valid must be (data, label), optionally followed by weight and groups")
        objective = str(params.get("objective", ""))
        uses_queries = objective.startswith("rank:") or obj is not None
        table, given = take_named_columns(data, label, weight, groups)
        if not uses_queries:  # with queries, XGBoost would want a weight for each of them and none for a row
            given.pop("groups", None)
        valid_table, valid_given = (None, {}) if valid is None else take_named_columns(*valid)
        if not all(isinstance(callback, xgboost.callback.TrainingCallback) for callback in callbacks):
            raise TypeError("each callback must be an xgboost.callback.TrainingCallback")
    settings = {name: value for name, value in params.items() if name not in OWN_PARAMS}
    settings |= {"num_boost_round": num_boost_round, "XGBoost's version": xgboost.__version__}
    settings |= {"the use of obj": obj is not None, "the use of custom_metric": custom_metric is not None}
    _require_same(group, settings)

    tables = align(group, table, *([] if valid is None else [valid_table]))
    share = checked_share(group, "training data", tables[0], given)
    matrix, metrics = as_matrix(group, share, for_training=True), None
    if valid is not None:
        valid_share = checked_share(group, "validation data", tables[1], valid_given)
        metrics = Metrics(group, params, valid_share, custom_metric, wants_margin=obj is not None)
    if obj is not None and not share.rows:
        obj = _no_gradient
    if objective == "reg:quantileerror" and "quantile_alpha" in params and "base_score" not in params:
        # XGBoost would start from the mean of the ranks' quantiles.
        params["base_score"] = label_quantiles(group, matrix, params["quantile_alpha"])
    if metric_names(params):
        params |= {"eval_metric": summed_metrics(params), "disable_default_eval_metric": True}
    with checked_together(group):
        xgboost.Booster(params, [matrix]).save_config()  # this checks the parameters
    if obj is None:
        check_labels(group, params, share, for_training=True)
    if metrics:
        check_labels(group, params, valid_share, for_training=False)

    history: dict[str, Any] = {}
    with linked(group) as links:
        booster = links.run(partial(xgboost.Booster, params, [matrix, metrics.matrix] if metrics else [matrix]))
        booster = _boost(group, links, booster, matrix, obj, metrics, callbacks, num_boost_round, history)
    if evals_result is not None:
        evals_result.update(history)
    _require_same_model(group, booster)
    return booster.reset()


def _refuse_unsupported(params: dict[str, Any]) -> None:
    import xgboost

    if tuple(int(part) for part in xgboost.__version__.split(".")[:2]) < OLDEST:
        raise ValueError(f"XGBoost {OLDEST[0]}.{OLDEST[1]} or later is needed, not {xgboost.__version__}")
    if params.get("booster") == "gblinear":
        raise ValueError("booster=gblinear cannot be distributed: XGBoost fits it to each rank's rows alone")
    if params.get("tree_method") == "exact":
        raise ValueError("tree_method=exact cannot be distributed: use hist or approx")
    if params.get("objective") == "survival:cox":
        raise ValueError("survival:cox cannot be distributed: XGBoost compares a row only with those of its own rank")


def _require_same(group: Group, settings: dict[str, Any]) -> None:
    gathered = gather_json(group, {name: str(value) for name, value in settings.items()})
    for rank, theirs in enumerate(gathered):
        for name in [*gathered[0], *theirs]:
            here, there = gathered[0].get(name, "not set"), theirs.get(name, "not set")
            if here != there:
                raise ValueError(f"{name} is {there} on rank {rank}, but {here} on rank 0: give all ranks the same")


def _no_gradient(predictions: Any, _matrix: Any) -> tuple[Any, Any]:
    return np.zeros_like(predictions), np.zeros_like(predictions)


def _boost(
    group: Group,
    links: Links,
    booster: Any,
    matrix: Any,
    obj: Callable[..., Any] | None,
    metrics: Metrics | None,
    callbacks: list[Any],
    rounds: int,
    history: dict[str, Any],
) -> Any:
    from xgboost.callback import EvaluationMonitor, TrainingCheckPoint

    if group.rank:  # these act where XGBoost's rank is 0, as it is in every caller's thread
        callbacks = [each for each in callbacks if not isinstance(each, (EvaluationMonitor, TrainingCheckPoint))]
    for callback in callbacks:
        booster = callback.before_training(booster)
    for number in range(rounds):
        if group.allreduce(any(each.before_iteration(booster, number, history) for each in callbacks), "or"):
            break
        links.run(partial(booster.update, matrix, number, obj))
        if metrics:
            for name, score in metrics.evaluate(links, booster).items():
                history.setdefault("valid_0", {}).setdefault(name, []).append(score)
        if group.allreduce(any(each.after_iteration(booster, number, history) for each in callbacks), "or"):
            break
    for callback in callbacks:
        booster = callback.after_training(booster)
    return booster


def _require_same_model(group: Group, booster: Any) -> None:
    digests = gather_json(group, hashlib.sha256(booster.save_raw()).hexdigest())
    for rank, digest in enumerate(digests):
        if digest != digests[0]:
            raise ValueError(f"rank {rank}'s model is not rank 0's: does a callback change it on some ranks only?")

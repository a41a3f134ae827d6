"""LightGBM's parameters: their main names, those that cannot work across ranks, and how the ranks' differ."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

# These change only the speed or the log.
PER_RANK = {"num_threads", "verbosity", "force_col_wise", "force_row_wise", "gpu_platform_id", "gpu_device_id"}
LINEAR_TREE = (
    "linear_tree cannot work on several ranks: LightGBM has it only in its serial learner, which would fit a separate "
    "model to each rank's rows"
)
# The objectives whose leaves are percentiles of the residuals, each with its default metric.
PERCENTILE_OBJECTIVES = {"regression_l1": "l1", "quantile": "quantile", "mape": "mape"}
# The objectives that start from a function of the labels' mean, which LightGBM takes from each rank's own rows.
MEAN_OBJECTIVES = {
    *("regression", "huber", "fair", "poisson", "gamma", "tweedie"),
    *("cross_entropy", "cross_entropy_lambda"),
}
_L2_NAMES = "regression_l2", "l2", "mean_squared_error", "mse"
_RMSE_NAMES = "l2_root", "root_mean_squared_error", "rmse"
_L1_NAMES = "regression_l1", "l1", "mean_absolute_error", "mae"
_OBJECTIVE_NAMES = {
    **dict.fromkeys(_L2_NAMES + _RMSE_NAMES, "regression"),
    **dict.fromkeys(_L1_NAMES, "regression_l1"),
    "mean_absolute_percentage_error": "mape",
    "softmax": "multiclass",
    **dict.fromkeys(("multiclass_ova", "ova", "ovr"), "multiclassova"),
    "xentropy": "cross_entropy",
    "xentlambda": "cross_entropy_lambda",
}
_METRIC_NAMES = {
    **dict.fromkeys(("regression", *_L2_NAMES), "l2"),
    **dict.fromkeys(_RMSE_NAMES, "rmse"),
    **dict.fromkeys(_L1_NAMES, "l1"),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "xendcg", "xe_ndcg", "xe_ndcg_mart", "xendcg_mart"), "ndcg"),
    "mean_absolute_percentage_error": "mape",
    "mean_average_precision": "map",
    "xentropy": "cross_entropy",
    "xentlambda": "cross_entropy_lambda",
    "kldiv": "kullback_leibler",
}
_NO_METRIC = {"none", "null", "custom", "na"}
_REFUSED = {
    "machines": "the group is the network",
    "machine_list_filename": "the group is the network",
    "cegb_penalty_feature_lazy": "LightGBM counts that penalty on one rank's rows",
    "cegb_penalty_feature_coupled": "LightGBM revises that penalty from one rank's splits",
    "forcedsplits_filename": "LightGBM's distributed learners have no forced splits",
}


@cache
def _main_names() -> dict[str, str]:
    from lightgbm.basic import _ConfigAliases

    return {alias: name for name, aliases in _ConfigAliases._get_all_param_aliases().items() for alias in aliases}


def with_main_names(params: Mapping[str, Any]) -> dict[str, Any]:
    """As in LightGBM, a main name wins over its aliases, and None counts as not given."""
    settings: dict[str, Any] = {}
    for key, value in params.items():
        name = _main_names().get(key, key)
        if value is not None and (key == name or name not in settings):
            settings[name] = value
    return settings


def is_on(settings: Mapping[str, Any], name: str, default: bool = False) -> bool:
    return str(settings.get(name, default)).lower() in ("true", "+")


def objective_of(settings: Mapping[str, Any]) -> str:
    objective = settings.get("objective", "regression")
    return "custom" if callable(objective) else _OBJECTIVE_NAMES.get(objective.lower(), str(objective.lower()))


def boosting_of(settings: Mapping[str, Any]) -> str:
    return str(settings.get("boosting", "gbdt")).lower().replace("random_forest", "rf")


def words(value: Any) -> list[Any]:
    """The items of a parameter that is a list, or text with commas."""
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    return sorted(value) if isinstance(value, set) else list(np.atleast_1d(np.asarray(value, object)))


def metrics_of(settings: Mapping[str, Any]) -> list[str] | None:
    """None leaves the choice to the objective."""
    names = [_METRIC_NAMES.get(name.lower(), name.lower()) for name in words(settings.get("metric", ""))]
    return [name for name in dict.fromkeys(names) if name not in _NO_METRIC] if names else None


def check_trainable(settings: Mapping[str, Any]) -> None:
    """Refuses what LightGBM would compute from one rank's rows, and `train` cannot put right."""
    if is_on(settings, "linear_tree"):
        raise ValueError(LINEAR_TREE)
    for name, reason in _REFUSED.items():
        if len(words(settings.get(name, ""))):
            raise ValueError(f"train cannot use {name}: {reason}")
    if str(settings.get("tree_learner", "data")).lower() not in ("serial", "data", "data_parallel"):
        raise ValueError(
            f"train cannot use tree_learner={settings['tree_learner']}, only data: voting chooses features by each "
            "rank's own rows, and feature needs all rows on every rank"
        )
    if is_on(settings, "use_quantized_grad"):
        raise ValueError("train cannot use use_quantized_grad: with it, distributed LightGBM can diverge")
    objective, boosting = objective_of(settings), boosting_of(settings)
    if boosting == "rf" and objective in MEAN_OBJECTIVES - {"regression"}:
        raise ValueError(f"train cannot use boosting=rf with {objective}: its trees would start from each rank's mean")
    if objective in PERCENTILE_OBJECTIVES:
        if boosting in ("dart", "rf") or is_on(settings, "reg_sqrt"):
            raise ValueError(
                f"train cannot use {objective} with dart, rf or reg_sqrt: LightGBM would take each leaf's percentile "
                "from each rank's own rows"
            )
        if any(int(sign) for sign in words(settings.get("monotone_constraints", ""))):
            raise ValueError(f"LightGBM cannot use monotone_constraints with {objective}")
        if objective == "quantile" and not 0 < float(settings.get("alpha", 0.9)) < 1:
            raise ValueError("alpha must lie between 0 and 1")


def shared_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """As text, those that all ranks must agree on."""
    return {name: _as_text(value) for name, value in sorted(settings.items()) if name not in PER_RANK}


def _as_text(value: Any) -> str:
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    if isinstance(value, (list, tuple, set, np.ndarray)):
        return f"[{', '.join(map(_as_text, sorted(value) if isinstance(value, set) else value))}]"
    return str(value)


def difference(by_place: Mapping[str, Mapping[str, str]]) -> str | None:
    """Names a setting that is not the same in all places."""
    (first_place, first), *others = by_place.items()
    for place, other in others:
        for name in {**first, **other}:
            if first.get(name) != other.get(name):
                return f"{name} is {other.get(name, 'not set')} {place}, but {first.get(name, 'not set')} {first_place}"
    return None


def difference_by_rank(gathered: list[dict[str, str]]) -> str | None:
    return difference({f"on rank {rank}": settings for rank, settings in enumerate(gathered)})

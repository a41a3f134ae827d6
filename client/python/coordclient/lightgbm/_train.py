"""Trains the model that one process would, on rows that are spread over a group."""

import os
import re
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._agree import checked_together, gather_json
from .._arrays import Array
from .._group import Group
from .._library import Code, Error
from . import _params
from ._bins import training_set
from ._callbacks import Callbacks
from ._commits import Commits
from ._functions import describe_functions
from ._metrics import Result, Validation, metrics_for_lightgbm
from ._moving import arrange_training_rows
from ._network import attached
from ._objectives import PercentileBoosting, add_to_first_tree, check_classes, check_labels, first_score
from ._share import Features, Share, encode, read_share

NOTHING_TO_SPLIT = (
    "LightGBM found nothing to split: the features are constant, the rows too few for min_data_in_leaf or "
    "min_data_in_bin, or the labels of one class"
)


@dataclass
class Task:
    """The arguments of `train`, read once, since a recovery needs them again."""

    settings: dict[str, Any]
    training: Share
    validation: dict[str, Share]
    fevals: list[Any]
    callbacks: Sequence[Any]
    init_model: Any
    functions: dict[str, str] = field(default_factory=dict)  # as they were before the first round

    @property
    def rounds(self) -> range:
        first = 0 if self.init_model is None else self.init_model.current_iteration()
        return range(first, first + int(self.settings["num_iterations"]))

    def shared_settings(self) -> dict[str, str]:
        others = {"valid": list(self.validation), "feval": self.fevals}
        start = {} if self.init_model is None else {"init_model's checksum": _digest(self.init_model.model_to_string())}
        return _params.shared_settings({**self.settings, **others, **start})


def train(
    group: Group,
    params: Mapping[str, Any],
    data: Any,
    label: Any,
    *,
    weight: Any = None,
    groups: Any = None,
    valid: Any = None,
    num_boost_round: int = 100,
    feval: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    init_model: Any = None,
    callbacks: Sequence[Callable[..., Any]] | None = None,
) -> Any:
    """Collective. `lightgbm.train` on all ranks' rows; every rank gets the same lightgbm.Booster.

    `data` is this rank's rows, perhaps none: NumPy, SciPy, pandas or Arrow data, or Arrow batches. `label`, `weight`
    and `groups` (query ids) each have a value for each row, or name a column, which is then no feature. `valid` is a
    tuple (data, label[, weight[, groups]]), or a list or dict of such tuples. Metrics are those of all ranks' rows.

    Under --on-failure replace, or with --checkpoint-dir, the job's first call commits and recovers by itself, and
    closes the group's readers. A mistake in the arguments is a ValueError on every rank.
    """
    task, mistake = None, None
    try:
        settings = {"num_iterations": num_boost_round, **_params.with_main_names(params)}
        fevals = [feval] if callable(feval) else list(feval or [])
        training, validation = read_share(data, label, weight, groups), _read_validation(valid)
        task = Task(settings, training, validation, fevals, callbacks or [], _load(init_model))
        _check(task)
    except (ValueError, TypeError) as error:
        mistake = error  # no collective may come before the first recovery
    commits = Commits(group)
    if task and commits.are_made:
        task.functions = describe_functions(task.settings.get("objective"), task.fevals, task.callbacks)
    while True:
        try:
            with checked_together(group):
                if mistake:
                    raise mistake
            assert task
            return _attempt(group, task, commits)
        except Error as error:
            commits.recover(error)


def _read_validation(valid: Any) -> dict[str, Share]:
    if valid is None:
        return {}
    if not isinstance(valid, Mapping):
        is_list_of_sets = isinstance(valid, list) and all(isinstance(each, tuple) for each in valid)
        valid = {f"valid_{index}": each for index, each in enumerate(valid if is_list_of_sets else [valid])}
    if not all(isinstance(each, (tuple, list)) and 2 <= len(each) <= 4 for each in valid.values()):
        raise TypeError("valid must be (data, label), with weight and groups after them if any, or a list of those")
    return {str(name): read_share(*each) for name, each in valid.items()}


def _load(model: Any) -> Any:
    import lightgbm

    if isinstance(model, (str, os.PathLike)):
        return lightgbm.Booster(model_file=os.fspath(model))
    if model is not None and not isinstance(model, lightgbm.Booster):
        raise TypeError(f"init_model must be a lightgbm.Booster or a path, not {type(model).__name__}")
    return None if model is None else lightgbm.Booster(model_str=model.model_to_string(num_iteration=-1))


def _check(task: Task) -> None:
    _params.check_trainable(task.settings)
    for share in task.training, *task.validation.values():
        check_labels(share.labels, task.settings)
    if not task.rounds:
        raise ValueError("num_boost_round must be at least 1")
    if task.init_model is not None and _params.boosting_of(task.settings) == "rf":
        raise ValueError("train cannot use init_model with boosting=rf")


def _digest(model: str) -> int:
    """Without the counts of rows, since in a tree with no split LightGBM counts only this rank's."""
    trees = model.partition("end of trees")[0]
    return zlib.crc32(re.sub(r"\n(leaf_count|tree_sizes)=.*", "", trees).encode())


def _check_alike(group: Group, settings: dict[str, str]) -> None:
    if found := _params.difference_by_rank(gather_json(group, settings)):
        raise ValueError(f"{found}: all ranks must train with the same")


def _attempt(group: Group, task: Task, commits: Commits) -> Any:
    """From the last commit to the end, or to the next failure."""
    import lightgbm

    _check_alike(group, {**task.shared_settings(), "LightGBM's version": lightgbm.__version__})
    shares, features = encode(group, [task.training, *task.validation.values()], task.settings, task.init_model)
    check_classes(group, shares[0].labels, task.settings)
    commits.begin(task.shared_settings(), task.functions, shares, features)
    state, callbacks = commits.state, Callbacks(task.callbacks, task.settings, task.rounds)
    model = lightgbm.Booster(model_str=state.model) if state.model else task.init_model
    callbacks.replay(model, state.history)
    if not state.is_finished:
        training = arrange_training_rows(group, shares[0], task.settings)
        validations = [
            Validation(group, name, share, training, task.settings, task.fevals)
            for name, share in zip(task.validation, shares[1:], strict=True)
        ]
        del shares
        try:
            with attached(group):
                learner = Learner(group, task, training, validations, features, model)
                _run_rounds(group, task, learner, callbacks, commits)
        except Error as error:
            if error.code == Code.ARGUMENT and state.is_finished:  # all went well, but no histogram was exchanged
                raise ValueError(NOTHING_TO_SPLIT) from None
            raise
        del learner
        commits.commit()
    booster = lightgbm.Booster(model_str=state.model)
    booster.params, booster.best_iteration = dict(task.settings), state.best_iteration
    booster.best_score = defaultdict(OrderedDict)
    best_round = state.best_iteration - task.rounds.start - 1 if state.best_iteration else -1
    for name, metric, value, _ in state.history[best_round]:
        booster.best_score[name][metric] = value
    return booster


class Learner:
    """This rank's Booster, which goes on from `model` if there is one. Every method is collective."""

    def __init__(
        self, group: Group, task: Task, training: Share, validations: list[Validation], features: Features, model: Any
    ) -> None:
        import lightgbm

        self._group, self._validations, settings = group, validations, task.settings
        self._objective = _params.objective_of(settings)
        self._custom = settings["objective"] if callable(settings.get("objective")) else None
        params = {**settings, **metrics_for_lightgbm(settings), "tree_learner": "data", "num_machines": group.size}
        # Under its main name, a validation Dataset would warn that it ignores the parameter.
        params |= {"categorical_feature": None, "categorical_column": sorted(set(features.categorical)) or None}
        params["pre_partition"] = True
        is_percentile = self._objective in _params.PERCENTILE_OBJECTIVES
        if self._custom or is_percentile:
            params["objective"] = "none"
        params = {name: value for name, value in params.items() if value is not None}
        shares = [training, *(validation.share for validation in validations)]
        self._first_score = first_score(group, training, settings) if model is None else None
        scores = [self._scores_so_far(share, model, settings) for share in shares]
        dataset = training_set(group, training, features, params)
        self._datasets = [_validation_set(share, dataset) for share in shares[1:]]
        predictor = None if model is None else lightgbm.basic._InnerPredictor.from_booster(model, {})
        for each, init_score in zip([dataset, *self._datasets], scores, strict=True):
            if model is not None or self._first_score is not None:
                each.set_init_score(init_score)
            each._predictor = predictor  # the Booster begins with its trees
        self.booster = lightgbm.Booster(params, dataset)
        for validation, each in zip(validations, self._datasets, strict=True):
            self.booster.add_valid(each, validation.name)
        self._percentiles = PercentileBoosting(group, shares, scores, settings) if is_percentile else None

    def _scores_so_far(self, share: Share, model: Any, settings: dict[str, Any]) -> Array:
        if model is None:
            return np.full(len(share), self._first_score or 0.0)
        return np.asarray(model.predict(share.matrix, raw_score=True, num_threads=settings.get("num_threads", 0)))

    def update(self) -> None:
        if self._percentiles:
            self._percentiles.update(self.booster)
        else:
            self.booster.update(fobj=self._custom)
        if self._first_score is not None:
            add_to_first_tree(self.booster, self._first_score)
            self._first_score = None

    def evaluate(self) -> list[Result]:
        results = []
        for index, (validation, dataset) in enumerate(zip(self._validations, self._datasets, strict=True), 1):
            own_scores = self._percentiles.scores[index] if self._percentiles else None
            results += validation.evaluate(self.booster, dataset, own_scores)
        return results

    def model_text(self, iterations: int = -1) -> str:
        """Rank 0's, as one process would have saved it, so that nothing looks for a network when it is used again."""
        text: str = self.booster.model_to_string(num_iteration=iterations)
        digests = self._group.allgather(_digest(text))
        if (digests != digests[0]).any():
            raise ValueError(f"LightGBM built other trees on rank {(digests != digests[0]).argmax()} than on rank 0")
        own = np.frombuffer(b"" if self._group.rank else text.encode(), np.uint8)
        text = self._group.allgatherv(own).tobytes().decode()
        restored = {"tree_learner": "serial", "num_machines": "1", "pre_partition": "0"}
        if self._percentiles:
            restored["objective"] = self._objective
            text = text.replace("\nfeature_names=", f"\nobjective={self._objective}\nfeature_names=", 1)
        trees, mark, parameters = text.partition("\nparameters:\n")
        for name, value in restored.items():
            parameters = re.sub(rf"(?m)^\[{name}: .*\]$", f"[{name}: {value}]", parameters)
        return trees + mark + parameters


def _validation_set(share: Share, training: Any) -> Any:
    import lightgbm

    options = {"weight": share.weights, "group": share.query_sizes(), "params": dict(training.params)}
    return lightgbm.Dataset(share.matrix, share.labels, reference=training, **options).construct()


def _run_rounds(group: Group, task: Task, learner: Learner, callbacks: Callbacks, commits: Commits) -> None:
    """Leaves the finished model in the state, for the caller to commit."""
    state, booster = commits.state, learner.booster
    # Dart rescales earlier trees and rf averages them. LightGBM can go on from neither, so they begin again.
    can_resume = _params.boosting_of(task.settings) not in ("dart", "rf")
    has_early_callbacks = group.allreduce(callbacks.any_run_before, "or")
    has_decisions = group.allreduce(callbacks.any_run_after or commits.are_made, "or")  # to make after a round
    agreed_params = dict(booster.params)
    for iteration in task.rounds[len(state.history) :]:
        callbacks.before(booster, iteration)
        if has_early_callbacks and group.allreduce(bool(_changes(booster, agreed_params)), "or"):
            agreed_params = _agree_on_changes(group, booster, agreed_params)
        learner.update()
        results = learner.evaluate()
        if not results:  # with no metric's collective to raise it, a callback would see a round in which a call failed
            group.barrier()
        state.history.append(list(results))
        if not has_decisions:
            continue
        best_iteration = callbacks.after(booster, iteration, results)
        own = [best_iteration, commits.is_due(), bool(_changes(booster, agreed_params))]
        state.best_iteration, is_due, has_changes = group.allreduce(np.array(own, np.int64), "max").tolist()
        if state.best_iteration or iteration == task.rounds[-1]:
            break
        if has_changes:
            agreed_params = _agree_on_changes(group, booster, agreed_params)
        if is_due and can_resume:
            commits.commit_round(learner.model_text)
    state.model, state.is_finished = learner.model_text(state.best_iteration or -1), True


def _changes(booster: Any, earlier_params: dict[str, Any]) -> dict[str, Any]:
    """What callbacks have set with Booster.reset_parameter."""
    return {name: value for name, value in booster.params.items() if earlier_params.get(name) is not value}


def _agree_on_changes(group: Group, booster: Any, earlier_params: dict[str, Any]) -> dict[str, Any]:
    """Collective. Returns the parameters as they are now."""
    names = set().union(*gather_json(group, list(_changes(booster, earlier_params))))
    _check_alike(group, _params.shared_settings({name: booster.params[name] for name in names & set(booster.params)}))
    return dict(booster.params)

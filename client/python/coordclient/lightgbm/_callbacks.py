"""Runs LightGBM's callbacks as lightgbm.train does."""

from collections.abc import Sequence
from typing import Any

from ._metrics import Result
from ._params import is_on


class Callbacks:
    def __init__(self, given: Sequence[Any], settings: dict[str, Any], rounds: range) -> None:
        import lightgbm

        callbacks = list(given)
        if (patience := int(settings.get("early_stopping_round", 0))) > 0:
            only_first, is_verbose = is_on(settings, "first_metric_only"), int(settings.get("verbosity", 1)) > 0
            least_gain = settings.get("early_stopping_min_delta", 0.0)
            callbacks.append(lightgbm.early_stopping(patience, only_first, is_verbose, least_gain))
        callbacks.sort(key=lambda callback: getattr(callback, "order", -1))
        self._before = [callback for callback in callbacks if getattr(callback, "before_iteration", False)]
        self._after = [callback for callback in callbacks if callback not in self._before]
        self._params, self._rounds = dict(settings), rounds
        self.any_run_before, self.any_run_after = bool(self._before), bool(self._after)

    def before(self, booster: Any, iteration: int) -> None:
        self._call(self._before, booster, iteration, None)

    def after(self, booster: Any, iteration: int, results: list[Result]) -> int:
        """The best iteration, counted from 1, if a callback stops the training; otherwise 0."""
        return self._call(self._after, booster, iteration, results)

    def replay(self, booster: Any, history: list[list[Any]]) -> None:
        """Brings LightGBM's own callbacks that remember earlier rounds to where they were at the last commit."""
        from lightgbm.callback import _EarlyStoppingCallback, _RecordEvaluationCallback

        remembering = [c for c in self._after if isinstance(c, (_EarlyStoppingCallback, _RecordEvaluationCallback))]
        for iteration, results in zip(self._rounds, history, strict=False):
            self._call(remembering, booster, iteration, [tuple(result) for result in results])

    def _call(self, callbacks: list[Any], booster: Any, iteration: int, results: list[Any] | None) -> int:
        from lightgbm.callback import CallbackEnv, EarlyStopException

        try:
            for callback in callbacks:
                callback(CallbackEnv(booster, self._params, iteration, self._rounds.start, self._rounds.stop, results))
        except EarlyStopException as stop:
            return int(stop.best_iteration) + 1
        return 0

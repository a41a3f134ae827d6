"""Checksums of the program's objective, fevals and callbacks, by which a later job sees that they have changed.

Nothing is called, since a function may have state. So a change in a file that it reads, or in another module's code,
goes unseen.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

DEEPEST = 8  # references that are followed from a function; a setting lies nearer than that
MOST_ITEMS = 10_000  # a longer list or dict is data and no setting, and would be slow to walk


def describe_functions(objective: Any, fevals: Sequence[Any], callbacks: Sequence[Any]) -> dict[str, str]:
    """Call it before the functions have run and changed their own state."""
    described = {
        "the custom objective": [_with_values(objective)] if callable(objective) else [],
        "feval": [_with_values(feval) for feval in fevals],
        "callbacks": [text for callback in callbacks if (text := _describe_callback(callback))],
    }
    return {name: f"[{', '.join(texts)}]" for name, texts in described.items() if texts}


def _describe_callback(callback: Any) -> str | None:
    """None for one that cannot change the model."""
    from lightgbm import callback as builtin

    if isinstance(callback, (builtin._LogEvaluationCallback, builtin._RecordEvaluationCallback)):
        return None
    if isinstance(callback, builtin._EarlyStoppingCallback):
        options = f"first_metric_only={callback.first_metric_only}, min_delta={callback.min_delta}"
        return f"early_stopping({callback.stopping_rounds}, {options})"
    if isinstance(callback, builtin._ResetParameterCallback):
        schedules = (f"{name}={_with_values(schedule)}" for name, schedule in sorted(callback.kwargs.items()))
        return f"reset_parameter({', '.join(schedules)})"
    # Its values are left out: a start time, or the path of a log, differs in every job.
    function = _function_of(callback)
    return _named_checksum(callback, _code_parts(function.__code__) if function else iter([]))


def _with_values(value: Any) -> str:
    function = _function_of(value)
    return _named_checksum(value, _Walk(function.__module__ if function else None).parts(value, (), DEEPEST))


def _named_checksum(value: Any, parts: Iterator[str]) -> str:
    checksum = hashlib.blake2b(repr(list(parts)).encode(), digest_size=4).hexdigest()
    return f"{getattr(value, '__name__', type(value).__name__)} with the checksum {checksum}"


def _function_of(value: Any) -> FunctionType | None:
    """The Python function that a call of `value` runs."""
    if isinstance(value, partial):
        return _function_of(value.func)
    if isinstance(value, MethodType):
        return _function_of(value.__func__)
    function = value if isinstance(value, FunctionType) or not callable(value) else type(value).__call__
    return function if isinstance(function, FunctionType) else None


def _code_parts(code: CodeType) -> Iterator[str]:
    """Without the file's name and line numbers, so that the code may move."""
    yield from (code.co_code.hex(), *code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_parts(constant)
        else:  # a set's order differs from one process to the next
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def _names_in(code: CodeType) -> list[str]:
    """Of the globals and attributes that the code uses."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return list(dict.fromkeys([*code.co_names, *inner]))


class _Walk:
    """Through a function's code, the values that it refers to, and the functions of `module` that it calls."""

    def __init__(self, module: str | None) -> None:
        self._module = module
        self._seen_functions: set[FunctionType] = set()

    def parts(self, value: Any, names: Sequence[str], depth: int) -> Iterator[str]:
        """Of an object, only the attributes in `names` count: `args.alpha` does not bring in `args.output`."""
        if value is None or isinstance(value, (int, float, str, bytes, np.generic)):
            yield repr(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield hashlib.blake2b(value.tobytes()).hexdigest()
        elif isinstance(value, (set, frozenset)):
            yield repr(sorted(repr(list(self.parts(item, names, 0))) for item in value))
        elif depth:
            if isinstance(value, FunctionType):
                yield value.__qualname__
                if value.__module__ != self._module or value in self._seen_functions:
                    return
                self._seen_functions.add(value)
                yield from _code_parts(value.__code__)
            function = _function_of(value)
            names = _names_in(function.__code__) if function else names
            for each in _referred_to(value, names):
                yield from self.parts(each, names, depth - 1)


def _referred_to(value: Any, names: Sequence[str]) -> list[Any]:
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else value
        return list(items) if len(items) <= MOST_ITEMS else []
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        return [value.__defaults__, value.__kwdefaults__, *_closure(value), *_pick(value.__globals__, names)]
    of_classes = [each for kind in type(value).__mro__ for each in _pick(vars(kind), [*names, "__call__"])]
    # A method uses further attributes of its object, as in self.penalty() and then self.alpha.
    methods = [each for each in of_classes if isinstance(each, FunctionType)]
    names = [*names, *(name for method in methods for name in _names_in(method.__code__))]
    return [*of_classes, *_pick(getattr(value, "__dict__", {}), names)]


def _pick(namespace: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    return [namespace[name] for name in names if name in namespace]


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable has no value yet
            yield None

"""Lists, dictionaries and models in place of one array: a call would change only a copy of their arrays."""

import dis
from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ._arrays import is_array, is_tensor

LISTS = list, tuple, deque


def _arrays_in(values: Any) -> list[Any]:
    """At any depth of lists. A list of plain numbers may be long, so its items are not looked at one by one."""
    if not isinstance(values, LISTS):
        return [values] if is_array(values) else []
    if all(issubclass(kind, int | float | np.generic) for kind in set(map(type, values))):
        return []
    return [array for item in values for array in _arrays_in(item)]


def refuse_container(values: object) -> None:
    if is_array(values):
        return
    if isinstance(values, Iterator | Mapping | MappingView) or hasattr(values, "state_dict") or _arrays_in(values):
        raise TypeError(
            f"cannot use this {type(values).__name__} as one array that changes in place: make a call for each array, "
            "as in `for tensor in model.state_dict().values(): group.broadcast(tensor)`, or join them with stack()"
        )


@lru_cache(maxsize=256)
def _drops_result(code: CodeType, call_offset: int) -> bool:
    """Whether the call is a statement of its own."""
    following = (instruction.opname for instruction in dis.get_instructions(code) if instruction.offset > call_offset)
    return next(following, None) == "POP_TOP"


def stacked(values: Any, caller: FrameType | None) -> Any:
    """A list of arrays as one new array, if the program takes the result; anything else as it is.

    `sums, counts = group.allreduce([sums, counts])` is valid, and must leave the list's arrays alone. The same call as
    a statement would do nothing, so its list stays a list, for `refuse_container`. So does one of tensors that
    need gradients. `caller` is the frame that makes the call, or None if it has no need of the result.
    """
    arrays = _arrays_in(values) if isinstance(values, LISTS) else []
    if not arrays or any(is_tensor(array) and array.requires_grad for array in arrays):
        return values
    if len({np.shape(array) for array in arrays}) > 1 and all(map(is_array, values)):
        return values
    if caller and _drops_result(caller.f_code, caller.f_lasti):
        return values
    return np.array(values)

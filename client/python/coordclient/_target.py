"""Where a call's result goes: into the caller's array, whichever library's it is, or else into a new one."""

from typing import Any

import numpy as np

from ._arrays import Array, as_array, is_array, is_tensor, plain, writable, write_back
from ._containers import refuse_container


def _is_writable_view(array: Array, values: Any) -> bool:
    """An empty array shares memory with nothing, but has nothing to write either."""
    return not array.size or (array.flags.writeable and np.may_share_memory(array, as_array(values)))


def _assign(values: Any, array: Array) -> None:
    values[slice(None) if array.ndim else ...] = array


def _check_assignable(values: object, content: Array) -> None:
    try:
        _assign(values, content)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(
            f"the result cannot be written into this {type(values).__name__}, which is read-only: pass "
            "numpy.array(values), and use the result"
        ) from error


class Target:
    """The library writes into `work`. `finish` then brings that to the caller, and gives the call's result."""

    def __init__(self, values: Any) -> None:
        self._values, self._needs_assigning = values, False
        if isinstance(values, np.ndarray) or is_tensor(values):
            self._array = writable(values)
        elif not is_array(values):
            refuse_container(values)
            self._array = np.array(values)
        elif _is_writable_view(view := as_array(values), values):
            self._array = view
        else:  # as a pandas Series may, it gives only a copy or a read-only view
            self._array, self._needs_assigning = view.copy(), True
            _check_assignable(values, self._array)
        self.work = plain(self._array)

    def finish(self) -> Any:
        write_back(self._array, self.work)
        if self._needs_assigning:
            _assign(self._values, self._array)
        return result_for(self._values, self._array)


def result_for(values: Any, array: Array) -> Any:
    if is_tensor(values):
        return values
    return array if array.ndim or isinstance(values, np.ndarray) else array.item()

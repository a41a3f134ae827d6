"""Time that the job's status is not to show as computing, though it is spent outside the library."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from ._handle import Handle
from ._library import lib

Item = TypeVar("Item")
READING, WAITING = 0, 1  # of coord_activity


class Activity:
    """A context manager that any threads may use again and again. It does nothing once the group is left."""

    def __init__(self, group: Handle, kind: int) -> None:
        self._group, self._kind = group, kind

    def __enter__(self) -> None:
        self._group.call_if_open(lib.coord_activity_begin, self._kind)

    def __exit__(self, *_: object) -> None:
        self._group.call_if_open(lib.coord_activity_end, self._kind)

    def __call__(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields the items, and counts the time that each takes to come."""
        with self:
            iterator = iter(items)
        while True:
            with self:
                try:
                    item = next(iterator)
                except StopIteration:
                    return
            yield item
            del item  # or two batches would be in memory while the next is made

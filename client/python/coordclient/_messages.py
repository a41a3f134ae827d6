"""Calls between two ranks, in which the others take no part."""

from typing import Any

from numpy.typing import ArrayLike

from ._arrays import address, plain, type_code
from ._calls import Calls, Kind, Request
from ._library import integer
from ._target import Target

ANY_RANK = -1


class Messages(Calls):
    def start_send(self, values: ArrayLike, rank: int, tag: int = 0) -> Request:
        source = plain(values)
        rank, tag = integer(rank, "rank", 0), integer(tag, "tag", 0)
        return self._start(Kind.SEND, address(source), 0, source.size, type_code(source), 0, rank, tag, keep=source)

    def start_receive(self, values: ArrayLike, rank: int | None = None, tag: int = 0) -> Request:
        """The request's `rank` tells who sent it."""
        target = Target(values)
        work, finish = target.work, target.finish
        rank, tag = ANY_RANK if rank is None else integer(rank, "rank", 0), integer(tag, "tag", 0)
        return self._start(Kind.RECEIVE, 0, address(work), work.size, type_code(work), 0, rank, tag, finish=finish)

    def send(self, values: ArrayLike, rank: int, tag: int = 0) -> None:
        """May wait until `rank` receives it."""
        self.start_send(values, rank, tag).wait()

    def receive(self, values: ArrayLike, rank: int | None = None, tag: int = 0) -> Any:
        """Overwrites an array with the oldest message of this tag from `rank`, or from any, and returns it."""
        return self.start_receive(values, rank, tag).wait()

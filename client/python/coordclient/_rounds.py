"""Master and worker rounds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes import addressof, byref, c_size_t, c_void_p, create_string_buffer, pointer, sizeof
from functools import partial
from typing import Any

from ._arrays import Array, Buffer, address, raw
from ._handle import Guard, Handle
from ._library import Error, coord_conductor, coord_rounds_options, copy_bytes, free, lib

LONGEST_MESSAGE = 2048  # the library cuts a sentence there


class Conductor(ABC):
    """Turns each round's results into the next working set, or into the answer.

    The first conductor calls init, next and save. After each round one calls load, consume and stop, and then either
    next and save, or vote. That need not be the same worker each time, so load must replace all state.
    """

    def init(self) -> None:
        return None

    @abstractmethod
    def next(self, round: int) -> Buffer:
        """The working set of a round; they count from 1."""

    @abstractmethod
    def consume(self, round: int, results: list[bytes | None]) -> None:
        """Takes the results by rank, with None for a rank that gave none in time."""

    def stop(self) -> bool:
        return False

    @abstractmethod
    def vote(self) -> Buffer:
        """The answer."""

    @abstractmethod
    def save(self) -> Buffer:
        """All the state that load needs."""

    @abstractmethod
    def load(self, state: bytes) -> None:
        """Replaces all state."""


class Callbacks:
    """Each method stands for the C function of its name."""

    def __init__(self, conductor: Any, work: Any) -> None:
        self._conductor, self._work = conductor, work
        self._given: dict[str, Array] = {}  # the library reads them after the function has returned

    def _give(self, name: str, buffer: Buffer, out: Any) -> None:
        self._given[name] = data = raw(buffer)
        out[0].data, out[0].size = address(data), data.nbytes

    def init(self, _: c_void_p) -> None:
        self._conductor.init()

    def consume(self, _: c_void_p, round: int, results: Any, ranks: int) -> None:
        self._conductor.consume(round, [copy_bytes(r.data, r.size) if r.data else None for r in results[:ranks]])

    def next(self, _: c_void_p, round: int, out: Any) -> None:
        self._give("next", self._conductor.next(round), out)

    def stop(self, _: c_void_p) -> int:
        return bool(self._conductor.stop())

    def vote(self, _: c_void_p, out: Any) -> None:
        self._give("vote", self._conductor.vote(), out)

    def save(self, _: c_void_p, out: Any) -> None:
        self._give("save", self._conductor.save(), out)

    def load(self, _: c_void_p, state: Any) -> None:
        self._conductor.load(copy_bytes(state[0].data, state[0].size))

    def work(self, _: c_void_p, round: int, working_set: Any, out: Any) -> None:
        self._give("work", self._work(round, copy_bytes(working_set[0].data, working_set[0].size)), out)


def run_rounds(
    handle: Handle,
    work: Callable[[int, bytes], Buffer] | None,
    conductor: Conductor | None,
    options: coord_rounds_options,
) -> bytes:
    why = create_string_buffer(b"a Python function raised an exception", LONGEST_MESSAGE + 1)

    def hand_back(error: Error) -> int:
        why.value = str(error).encode(errors="replace")[:LONGEST_MESSAGE]
        return addressof(why)

    guard, callbacks = Guard(handle, addressof(why), hand_back), Callbacks(conductor, work)

    def fill(struct: coord_conductor | coord_rounds_options) -> None:
        for name, kind, *_ in struct._fields_:
            if hasattr(callbacks, name):
                setattr(struct, name, kind(partial(guard.run, getattr(callbacks, name))))

    if conductor is not None:
        functions = coord_conductor(sizeof(coord_conductor))
        fill(functions)
        options.conductor = pointer(functions)
    if work is not None:
        fill(options)
    answer, size = c_void_p(), c_size_t()
    try:
        with handle as group:
            guard.check(lib.coord_rounds(group, byref(options), byref(answer), byref(size)))
        return copy_bytes(answer.value, size.value)
    finally:
        free(answer)

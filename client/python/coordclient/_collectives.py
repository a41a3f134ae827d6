"""The collectives. Every rank must make the same calls in the same order, on arrays of the same type."""

import sys
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from functools import partial
from math import prod
from typing import Any, Literal, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import (
    TYPES,
    Array,
    address,
    as_array,
    computable_copy,
    exact_integers,
    for_caller,
    is_array,
    is_tensor,
    plain,
    store_computed,
    type_code,
)
from ._calls import Calls, Kind, Request
from ._containers import refuse_container, stacked
from ._handle import Guard
from ._library import check, coord_reducer, integer, lib, memory
from ._target import Target, result_for

# A function folds two flat arrays into a third, as np.hypot does. It must be associative and commutative, and gets
# any part of the values: whole rows if they have more than one dimension.
OpName: TypeAlias = Literal["sum", "min", "max", "product", "bit_and", "bit_or", "bit_xor", "and", "or", "xor"]
Op: TypeAlias = OpName | Callable[[Array, Array], ArrayLike]
Number = TypeVar("Number", bool, int, float)
OPS = {
    "sum": 0,
    "min": 1,
    "max": 2,
    "product": 3,
    "bit_and": 5,
    "bit_or": 6,
    "bit_xor": 7,
    "and": 8,
    "or": 9,
    "xor": 10,
}
CUSTOM = 4


def _op_code(op: object, values: Array) -> int:
    if not isinstance(op, str) or op not in OPS:
        raise ValueError(f"op must be a function or one of {', '.join(OPS)}, not {op!r}")
    if op == "sum" and values.dtype == bool:
        raise TypeError(
            "cannot use booleans to hold a sum: give op='or', or for a count convert them to integers, as in "
            "`count = group.allreduce(flags * 1)`"
        )
    return OPS[op]


def _counted(values: Any, op: object) -> Any:
    """The sum of truth values is their count, as in Python."""
    return int(values) if op == "sum" and isinstance(values, bool | np.bool_) else values


class Collectives(Calls):
    def barrier(self) -> None:
        _native.barrier(self._handle)

    def _reduce(self, function: Callable[..., int], source: Array, out: Array, counts: object, op: Op) -> None:
        arguments = address(source), address(out), counts, type_code(source)
        with self._handle as group:
            if not callable(op):
                check(function(group, *arguments, _op_code(op, source)))
                return
            custom = op

            def fold(accumulator: int, other: int, count: int, _: c_void_p) -> None:
                ours, theirs = (
                    np.frombuffer(memory(at, count * source.itemsize), source.dtype) for at in (accumulator, other)
                )
                folded = np.asarray(custom(computable_copy(ours), computable_copy(theirs)))  # it might keep them
                if folded.size != count:
                    raise ValueError(f"op must give a value for each of the {count} pairs it gets, not {folded.size}")
                store_computed(ours, folded.reshape(count))

            guard = Guard(self._handle)
            reducer = coord_reducer(partial(guard.run, fold))
            check(lib.coord_set_reducer(group, reducer, prod(source.shape[1:]) or 1, None))
            guard.check(function(group, *arguments, CUSTOM))

    @overload
    def allreduce(self, values: Number, op: Op = ...) -> Number: ...

    @overload
    def allreduce(self, values: Array | Sequence[Any], op: Op = ..., *, out: Array | None = ...) -> Array: ...

    @overload
    def allreduce(self, values: Any, op: Op = ..., *, out: Any = ...) -> Any: ...

    def allreduce(self, values: Any, op: Op = "sum", *, out: Any = None) -> Any:
        """Reduces an array in place, or into `out`, and returns the result. A number gives a number."""
        if type(op) is str and op in OPS:
            if (result := _native.allreduce(self._handle, values, out, OPS[op])) is not None:
                return result
        target = Target(stacked(_counted(values, op), sys._getframe(1)) if out is None else out)
        source = work = target.work
        if out is not None:
            source = plain(values)
            is_allowed = isinstance(out, np.ndarray) or is_tensor(out)
            if not is_allowed or (source.shape, source.dtype) != (work.shape, work.dtype):
                raise ValueError(f"out must be an array of {source.dtype} with shape {source.shape}")
            if np.may_share_memory(source, work):
                source = source.copy()
        self._reduce(lib.coord_allreduce, source, work, work.size, op)
        return target.finish()

    def start_allreduce(self, values: Any, op: OpName = "sum") -> Request:
        """`allreduce` that goes on while the program computes."""
        target = Target(_counted(values, op))
        at, work = address(target.work), target.work
        return self._start(Kind.ALLREDUCE, at, at, work.size, type_code(work), _op_code(op, work), finish=target.finish)

    def reduce(self, values: Any, op: OpName = "sum", root: int = 0) -> Any:
        """`allreduce` whose result only rank `root` gets. The others keep their values, and get None."""
        root, values = integer(root, "root"), _counted(values, op)
        refuse_container(values)
        target = Target(values) if root == self.rank else None
        work = target.work if target else plain(values)
        out = address(work) if target else 0
        self._run(Kind.REDUCE, address(work), out, work.size, type_code(work), _op_code(op, work), root)
        return target.finish() if target else None

    def _broadcast_buffer(self, values: Any, root: int) -> tuple[Array, Callable[[], Any]]:
        """With the function that gives the result. The root's values may be read-only."""
        if root != self.rank:
            target = Target(values)
            return target.work, target.finish
        refuse_container(values)
        array = as_array(values)
        return plain(array), partial(result_for, values, array)

    @overload
    def broadcast(self, values: Number, root: int = ...) -> Number: ...

    @overload
    def broadcast(self, values: Array | Sequence[Any], root: int = ...) -> Array: ...

    @overload
    def broadcast(self, values: Any, root: int = ...) -> Any: ...

    def broadcast(self, values: Any, root: int = 0) -> Any:
        """Overwrites an array with that of rank `root`, and returns it. A number gives a number."""
        root = integer(root, "root")
        if (result := _native.broadcast(self._handle, values, root)) is not None:
            return result
        values = stacked(values, None if root == self.rank else sys._getframe(1))
        work, finish = self._broadcast_buffer(values, root)
        self._run(Kind.BROADCAST, 0, address(work), work.size, type_code(work), rank=root)
        return finish()

    def start_broadcast(self, values: Any, root: int = 0) -> Request:
        """`broadcast` that goes on while the program computes."""
        root = integer(root, "root")
        work, finish = self._broadcast_buffer(values, root)
        at, code = address(work), type_code(work)
        return self._start(Kind.BROADCAST, 0, at, work.size, code, rank=root, keep=work, finish=finish)

    def gather(self, values: ArrayLike, root: int = 0) -> Array | None:
        """`allgather` whose result only rank `root` gets."""
        source, root = plain(values), integer(root, "root")
        with self._handle:
            out = np.empty((self.size if root == self.rank else 0, *source.shape), source.dtype)
            self._run(Kind.GATHER, address(source), address(out), source.size, type_code(source), rank=root)
            return for_caller(out) if root == self.rank else None

    def scatter(self, values: ArrayLike | None, out: Any, root: int = 0) -> Any:
        """Rank r's `out` becomes values[r] of rank `root`, and is returned. The others' `values` do not count."""
        target, root = Target(out), integer(root, "root")
        work = target.work
        with self._handle:
            source = plain([] if values is None else values) if root == self.rank else work
            if root == self.rank and (source.shape, source.dtype) != ((self.size, *work.shape), work.dtype):
                raise ValueError(f"values must be an array of {work.dtype} with shape {(self.size, *work.shape)}")
            if root == self.rank and np.may_share_memory(source, work):
                source = source.copy()
            self._run(Kind.SCATTER, address(source), address(work), work.size, type_code(work), rank=root)
        return target.finish()

    def allgather(self, values: ArrayLike) -> Any:
        """Stacks all ranks' values: result[r] is those of rank r."""
        source = plain(values)
        code = type_code(source)
        with self._handle as group:
            out = np.empty((self.size, *source.shape), source.dtype)
            if _native.allgather(self._handle, source, out) is None:
                check(lib.coord_allgather(group, address(source), address(out), source.size, code))
        return for_caller(out)

    def _row_counts(self, counts: ArrayLike) -> Array:
        rows = exact_integers(counts, np.uintp, "counts")
        if rows.shape != (self.size,):
            raise ValueError(f"counts must have an entry for each of the {self.size} ranks")
        return rows

    def _cut(self, source: Array, counts: ArrayLike | None) -> Array:
        """The number of rows for each rank."""
        if counts is None and len(source) % self.size:
            raise ValueError(f"cannot cut {len(source)} rows into {self.size} equal blocks: give counts")
        rows = self._row_counts([len(source) // self.size] * self.size if counts is None else counts)
        if sum(rows.tolist()) != len(source):
            raise ValueError(f"cannot cut {len(source)} rows into blocks of {rows.tolist()}")
        return rows

    def allgatherv(self, values: ArrayLike, counts: ArrayLike | None = None) -> Any:
        """Concatenates all ranks' rows. `counts`, each rank's number of rows, saves a collective if it is known."""
        source = np.atleast_1d(plain(values))
        code, width = type_code(source), prod(source.shape[1:])
        with self._handle as group:
            rows = self._row_counts(self.allgather(len(source)) if counts is None else counts)
            if rows[self.rank] != len(source):
                raise ValueError(f"counts gives this rank {rows[self.rank]} rows, but it has {len(source)}")
            out = np.empty((sum(rows.tolist()), *source.shape[1:]), source.dtype)
            elements = rows * np.uintp(width)
            check(lib.coord_allgatherv(group, address(source), address(out), address(elements), code))
        return for_caller(out)

    def reduce_scatter(self, values: ArrayLike, op: Op = "sum", counts: ArrayLike | None = None) -> Any:
        """Reduces, and gives each rank its rows of the result: an equal share, or counts[rank]."""
        source = np.atleast_1d(plain(values))
        type_code(source)
        with self._handle:
            rows = self._cut(source, counts)
            out = np.empty((rows[self.rank], *source.shape[1:]), source.dtype)
            elements = rows * np.uintp(prod(source.shape[1:]))
            if counts is None:
                self._reduce(lib.coord_reduce_scatter, source, out, out.size, op)
            else:
                self._reduce(lib.coord_reduce_scatterv, source, out, address(elements), op)
        return for_caller(out)

    def all_to_all(self, values: ArrayLike, counts: ArrayLike | None = None) -> Any:
        """Gives each rank its rows: an equal share, or counts[rank]. Returns those for this one, in rank order."""
        source = np.atleast_1d(plain(values))
        code, width = type_code(source), prod(source.shape[1:])
        with self._handle:
            given = self._cut(source, counts)
            taken = np.empty_like(given)
            self._run(Kind.ALL_TO_ALL, address(given), address(taken), 1, type_code(given))
            out = np.empty((sum(taken.tolist()), *source.shape[1:]), source.dtype)
            in_counts, out_counts = ([count * width for count in rows.tolist()] for rows in (given, taken))
            self._run(Kind.ALL_TO_ALL, address(source), address(out), 0, code, 0, 0, 0, in_counts, out_counts)
        return for_caller(out)

    @overload
    def average(self, values: float, weight: float = ...) -> float: ...

    @overload
    def average(self, values: Array | Sequence[Any], weight: float = ...) -> Array: ...

    @overload
    def average(self, values: Any, weight: float = ...) -> Any: ...

    def average(self, values: Any, weight: float = 1.0) -> Any:
        """Replaces floats by their weighted mean over the ranks, and returns them."""
        if (result := _native.average(self._handle, values, float(weight))) is not None:
            return result
        target = Target(stacked(values, sys._getframe(1)))
        work = target.work
        if work.dtype.kind in "biu":
            if is_array(values):
                raise TypeError(
                    f"cannot use an array of {work.dtype} to hold an average: convert it to floats, and use the "
                    "result, as in `mean = group.average(counts * 1.0)`"
                )
            return self.average(work.astype(float) if work.ndim else float(work), weight)
        if TYPES[type_code(work)] not in ("float16", "bfloat16"):
            with self._handle as group:
                check(lib.coord_average(group, address(work), work.size, type_code(work), float(weight)))
        elif is_tensor(narrow := for_caller(work)):  # in 16 bits, the weighted sum could overflow
            narrow.copy_(self.average(narrow.float(), weight))
        else:
            work[...] = self.average(work.astype(np.float32), weight)
        return target.finish()

"""The methods that torch.distributed calls, from Python and from C++. Several have two names across its versions."""

import sys
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._activity import WAITING, Activity
from .._calls import Kind
from .._group import Group
from .._library import Error
from ._plan import REDUCIBLE, TYPES, Plan, check_device, is_plain, op_name
from ._work import BackendError, Backlog, Finished, Work

NAME = "coord"
ANY_RANK = -1
SUM = dist.ReduceOp(dist.ReduceOp.SUM)
FINISHED = Finished()
BARRIER = Kind.BARRIER, 0, 0, 0, 0, 0, 0, 0, None, None
# The reductions that need no Plan: coord_type and coord_op, by dtype and operation.
DIRECT = {
    (dtype, name): (code, operation)
    for dtype, code in TYPES.items()
    for name, operation in REDUCIBLE[dtype][1].items()
    if name != "AVG"
}

FEWEST_ROUNDED = 4096  # float32 elements, under COORD_WIRE_FORMAT=bfloat16


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f'the backend "{NAME}" takes one tensor for each process, not {len(items)}')
    return items[0]


def _reduce_op(opts: Any) -> dist.ReduceOp:
    return SUM if opts is None else opts.reduceOp


def _check_count(what: str, tensor: Tensor, count: int) -> None:
    if tensor.numel() != count:
        raise ValueError(f"{what} must have {count} elements, not {tensor.numel()}")


def _if_uneven(counts: list[int]) -> list[int] | None:
    return counts if len(set(counts)) > 1 else None


def _batches_to_sum(tensors: list[Tensor]) -> list[list[Tensor]]:
    """Joins tensors for one call, but not so that the wire format would round one that it leaves exact by itself."""
    if any(tensor.dtype != torch.float32 for tensor in tensors):
        return [tensors]
    batches: list[list[Tensor]] = [[]]
    count = 0
    for tensor in tensors:
        if count and count + tensor.numel() >= FEWEST_ROUNDED:
            batches.append([])
            count = 0
        batches[-1].append(tensor)
        count += tensor.numel()
    return batches


class ProcessGroup(dist.ProcessGroup):
    """`release` gives up `group` once PyTorch has destroyed this. `time_limit` is that of a Backlog."""

    def __init__(self, group: Group, time_limit: float | None, release: Callable[[], None]) -> None:
        super().__init__(group.rank, group.size)
        self.group, self._release, self._time_limit = group, release, time_limit
        self._rank, self._size, self._name = group.rank, group.size, ""

        def give_up() -> None:
            group.abort(f"a call timed out after {time_limit:g} s, the timeout of its process group")

        waiting = Activity(group._root, WAITING)
        self._collectives, self._sends, self._receives = (Backlog(time_limit, give_up, waiting) for _ in range(3))

    def getBackendName(self) -> str:
        return NAME

    name = getBackendName

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def flush(self) -> None:
        """Waits for the started calls that other ranks depend on."""
        self._collectives.wait()
        self._sends.wait()

    def shutdown(self) -> None:
        if sys.exc_info()[1] is not None:
            return  # as in a `finally`: the peers must hear of the exception, if it is not caught, and not of a leaving
        try:
            self.flush()
        finally:
            self._release()

    def abort(self) -> None:
        self.group.abort("the process group was aborted")
        self._release()

    # ---- Running a plan ----

    def _run(self, *call: Any) -> None:
        if self._collectives.works:  # their last steps may write what this call reads
            self._collectives.wait()
        try:
            self.group._run(*call)
        except Error as error:
            raise BackendError(*error.args) from None

    def _start(self, plan: Plan, backlog: Backlog) -> Work:
        try:
            requests = [self.group._start(*call, keep=plan.buffers) for call in plan.calls]
        except Error as error:
            raise BackendError(*error.args) from None
        work = Work(requests, plan.finish, plan.results, backlog)
        backlog.add(work)
        return work

    def _complete(self, plan: Plan) -> dist.Work:
        if self._time_limit:
            self._collectives.wait()
            self._start(plan, self._collectives).wait()
        else:
            for call in plan.calls:
                self._run(*call)
            plan.finish()
        return FINISHED

    def _perform(self, plan: Plan, opts: Any) -> dist.Work:
        return self._start(plan, self._collectives) if getattr(opts, "asyncOp", True) else self._complete(plan)

    def _plan(self, *call: Any, **options: Any) -> Plan:
        plan = Plan(self._size)
        plan.add(*call, **options)
        return plan

    def _counts(self, blocks: Sequence[Tensor]) -> list[int]:
        if len(blocks) != self._size:
            raise ValueError(f"the list must have a tensor for each of the {self._size} ranks, not {len(blocks)}")
        return [block.numel() for block in blocks]

    # ---- Reductions ----

    def allreduce(self, tensors: list[Tensor] | Tensor, opts: Any = None) -> dist.Work:
        if type(opts) is not dist.AllreduceOptions:  # a direct call, which may give only an operation
            op, opts = opts, dist.AllreduceOptions()
            opts.reduceOp = SUM if op is None else op
        tensor = tensors if isinstance(tensors, Tensor) else _only(tensors)
        if not opts.asyncOp and not self._time_limit and is_plain(tensor):
            if codes := DIRECT.get((tensor.dtype, op_name(opts.reduceOp))):
                address = tensor.data_ptr()
                self._run(Kind.ALLREDUCE, address, address, tensor.numel(), *codes)
                return FINISHED
        if tensor.is_sparse:
            return self._allreduce_sparse(tensor, opts.reduceOp)
        return self.allreduce_coalesced([tensor], opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        plan = Plan(self._size)
        for batch in _batches_to_sum(tensors):
            plan.add(Kind.ALLREDUCE, batch, batch, sum(tensor.numel() for tensor in batch), op=_reduce_op(opts))
        return self._perform(plan, opts)

    def _gather_rows(self, ours: Tensor, rows: list[int]) -> Tensor:
        everyones = ours.new_empty((sum(rows), *ours.shape[1:]))
        counts = [each * prod(ours.shape[1:]) for each in rows]
        self._complete(self._plan(Kind.ALLGATHER, [ours], [everyones], ours.numel(), out_counts=counts))
        return everyones

    def _allreduce_sparse(self, tensor: Tensor, op: dist.ReduceOp) -> dist.Work:
        """Blocks, since the sizes of its later calls come from the first."""
        check_device(tensor)
        if op_name(op) != "SUM":
            raise ValueError(f"cannot reduce a sparse tensor with ReduceOp.{op_name(op)}, only with SUM")
        ours = tensor.detach().coalesce()
        header = torch.tensor([[len(ours.values()), ours.sparse_dim(), *ours.shape]], device="cpu")
        headers = self._gather_rows(header, [1] * self._size)
        if (headers[:, 1:] != header[:, 1:]).any():
            raise ValueError(f"the ranks' sparse tensors differ in shape: {headers[:, 2:].tolist()}")
        rows = headers[:, 0].tolist()
        indices, values = self._gather_rows(ours.indices().t(), rows), self._gather_rows(ours.values(), rows)
        with torch.no_grad():
            tensor.copy_(torch.sparse_coo_tensor(indices.t(), values, ours.shape, check_invariants=False).coalesce())
        return Finished([tensor])

    def reduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        outputs = tensors if opts.rootRank == self._rank else []
        plan = self._plan(Kind.REDUCE, tensors, outputs, _only(tensors).numel(), op=opts.reduceOp, rank=opts.rootRank)
        return self._perform(plan, opts)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> dist.Work:
        counts = self._counts(_only(inputs))
        count = counts[self._rank]
        _check_count("the output", _only(outputs), count)
        plan = self._plan(
            Kind.REDUCE_SCATTER, inputs[0], outputs, count, op=_reduce_op(opts), in_counts=_if_uneven(counts)
        )
        return self._perform(plan, opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> dist.Work:
        plan = Plan(self._size)
        for output, source in zip(outputs, inputs, strict=True):
            _check_count("the input", source, output.numel() * self._size)
            plan.add(Kind.REDUCE_SCATTER, [source], [output], output.numel(), op=_reduce_op(opts))
        return self._perform(plan, opts)

    def reduce_scatter_single(self, output: Tensor, source: Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [source], opts)

    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    _reduce_scatter_base = reduce_scatter_single

    # ---- Collectives that only move data ----

    def barrier(self, opts: Any = None) -> dist.Work:
        plan = Plan(self._size)
        plan.calls.append(BARRIER)
        if opts is None or opts.asyncOp:
            plan.before_finishing(*(work.wait for work in list(self._collectives.works)))
        elif opts.timeout.total_seconds() > 0:
            self._start(plan, self._collectives).wait(opts.timeout)
            self._collectives.wait()
            return FINISHED
        return self._perform(plan, opts)

    def broadcast(self, tensors: list[Tensor] | Tensor, opts: Any = None) -> dist.Work:
        tensor = tensors if isinstance(tensors, Tensor) else _only(tensors)
        root = getattr(opts, "rootRank", opts or 0)  # a direct call may give only the root
        inputs, outputs = ([tensor], []) if root == self._rank else ([], [tensor])
        return self._perform(self._plan(Kind.BROADCAST, inputs, outputs, tensor.numel(), rank=root), opts)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> dist.Work:
        counts = self._counts(_only(outputs))
        _check_count("the input", _only(inputs), counts[self._rank])
        plan = self._plan(Kind.ALLGATHER, inputs, outputs[0], counts[self._rank], out_counts=_if_uneven(counts))
        return self._perform(plan, opts)

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> dist.Work:
        counts = [tensor.numel() for tensor in inputs]
        if [[tensor.numel() for tensor in row] for row in outputs] != [counts] * self._size:
            raise ValueError(f"the output must have a list for each of the {self._size} ranks, of the inputs' sizes")
        blocks = [tensor for row in outputs for tensor in row]
        return self._perform(self._plan(Kind.ALLGATHER, inputs, blocks, sum(counts)), opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> dist.Work:
        plan = Plan(self._size)
        for output, source in zip(outputs, inputs, strict=True):
            _check_count("the output", output, source.numel() * self._size)
            plan.add(Kind.ALLGATHER, [source], [output], source.numel())
        return self._perform(plan, opts)

    def all_gather_single(self, output: Tensor, source: Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [source], opts)

    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _allgather_base = all_gather_single

    def _roots_blocks(self, lists: list[list[Tensor]], count: int, root: int) -> list[Tensor]:
        if root != self._rank:
            return []
        if set(self._counts(_only(lists))) != {count}:
            raise ValueError(f"each tensor in the list must have {count} elements, not {self._counts(lists[0])}")
        return lists[0]

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> dist.Work:
        count = _only(inputs).numel()
        blocks = self._roots_blocks(outputs, count, opts.rootRank)
        return self._perform(self._plan(Kind.GATHER, inputs, blocks, count, rank=opts.rootRank), opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> dist.Work:
        count = _only(outputs).numel()
        blocks = self._roots_blocks(inputs, count, opts.rootRank)
        return self._perform(self._plan(Kind.SCATTER, blocks, outputs, count, rank=opts.rootRank), opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> dist.Work:
        counts = {"in_counts": self._counts(inputs), "out_counts": self._counts(outputs)}
        return self._perform(self._plan(Kind.ALL_TO_ALL, list(inputs), outputs, 0, **counts), opts)

    def _split(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        rows = [int(each) for each in rows] or [len(tensor) // self._size] * self._size
        if len(rows) != self._size or sum(rows) != len(tensor) or min(rows) < 0:
            raise ValueError(f"cannot split {len(tensor)} rows among {self._size} ranks as {rows}")
        return [each * prod(tensor.shape[1:]) for each in rows]

    def all_to_all_single(
        self, output: Tensor, source: Tensor, output_rows: Sequence[int], input_rows: Sequence[int], opts: Any = None
    ) -> dist.Work:
        counts = {"in_counts": self._split(source, input_rows), "out_counts": self._split(output, output_rows)}
        return self._perform(self._plan(Kind.ALL_TO_ALL, [source], [output], 0, **counts), opts)

    alltoall_base = all_to_all_single

    # ---- Between two ranks ----

    def send(self, tensors: list[Tensor], rank: int, tag: int) -> dist.Work:
        plan = self._plan(Kind.SEND, tensors, [], _only(tensors).numel(), rank=rank, tag=tag)
        return self._start(plan, self._sends)

    def recv(self, tensors: list[Tensor], rank: int, tag: int) -> dist.Work:
        plan = self._plan(Kind.RECEIVE, [], tensors, _only(tensors).numel(), rank=rank, tag=tag)
        return self._start(plan, self._receives)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        return self.recv(tensors, ANY_RANK, tag)

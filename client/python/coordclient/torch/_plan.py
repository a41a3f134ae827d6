"""Turns tensors into the library's calls, which take contiguous memory of a few types."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.distributed import ReduceOp

from .._calls import Counts, Kind

# The arguments of Group._run.
Call = tuple[Kind, int, int, int, int, int, int, int, Counts, Counts]

# coord_type. A tensor of another type travels as bytes.
TYPES = {
    torch.int32: 0,
    torch.int64: 1,
    torch.float32: 2,
    torch.float64: 3,
    torch.int8: 4,
    torch.uint8: 5,
    torch.uint32: 6,
    torch.uint64: 7,
    torch.float16: 8,
    torch.bfloat16: 9,
}
# coord_op, by the name of PyTorch's.
ARITHMETIC = {"SUM": 0, "MIN": 1, "MAX": 2, "PRODUCT": 3}
BITWISE = {"BAND": 5, "BOR": 6, "BXOR": 7}
BOOLEAN = {"BAND": 8, "MIN": 8, "PRODUCT": 8, "BOR": 9, "MAX": 9, "SUM": 9, "BXOR": 10}
SUMS = {"SUM": 0, "AVG": 0}
# For each type that can be reduced: the type that the library reduces in its place, and its operations.
REDUCIBLE = {
    **{dtype: (dtype, ARITHMETIC | (SUMS if dtype.is_floating_point else BITWISE)) for dtype in TYPES},
    torch.bool: (torch.uint8, BOOLEAN),
    torch.complex32: (torch.float16, SUMS),
    torch.complex64: (torch.float32, SUMS),
    torch.complex128: (torch.float64, SUMS),
}
OP_NAMES = {int(op): name for name, op in ReduceOp.RedOpType.__members__.items()}


def op_name(op: ReduceOp) -> str:
    return str(OP_NAMES[op.op.value])


def check_device(tensor: torch.Tensor) -> None:
    if not tensor.is_cpu:
        raise ValueError(
            f'the backend "coord" takes only CPU tensors, and this one is on {tensor.device}: move it with .cpu(), or '
            "use a group of another backend for it"
        )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values are the bytes at its address. A subclass that wraps other tensors has no address."""
    return bool(
        tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not tensor.is_conj()
        and not tensor.is_neg()
        and tensor.data_ptr()
    )


def _check(tensors: Sequence[torch.Tensor], dtype: torch.dtype) -> None:
    for tensor in tensors:
        check_device(tensor)
        if tensor.layout is not torch.strided:
            raise ValueError(f"this call takes no {tensor.layout} tensor: only all_reduce does, of torch.sparse_coo")
        if tensor.dtype != dtype:
            raise ValueError(f"the tensors of one call must have one dtype, not {dtype} and {tensor.dtype}")


def _pieces(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each tensor, out of autograd's sight, with its part of `flat`."""
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [(tensor.data, part.view(tensor.shape)) for tensor, part in zip(tensors, parts, strict=True)]


def _pack(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    for tensor, part in _pieces(flat, tensors):
        part.copy_(tensor)


def _unpack(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    for tensor, part in _pieces(flat, tensors):
        tensor.copy_(part)


def _overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(one.data_ptr() < other.data_ptr() + other.nbytes and other.data_ptr() < one.data_ptr() + one.nbytes)


class Plan:
    """The library's calls for one of PyTorch's, and the steps that put their results in place afterwards."""

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.calls: list[Call] = []
        self.buffers: list[torch.Tensor] = []
        self.results: list[torch.Tensor] = []
        self._steps: list[Callable[[], object]] = []

    def before_finishing(self, *steps: Callable[[], object]) -> None:
        self._steps += steps

    def finish(self) -> None:
        if self._steps:
            with torch.inference_mode():  # the only mode in which every tensor may be written
                for step in self._steps:
                    step()

    def _buffer(self, tensors: Sequence[torch.Tensor], dtype: torch.dtype, is_read: bool) -> tuple[torch.Tensor, bool]:
        """Memory for the tensors laid end to end, and whether it is a copy."""
        _check(tensors, dtype)
        if len(tensors) == 1 and is_plain(tensors[0]):
            return tensors[0].data, False  # an alias keeps the memory, also if the program gives the tensor new data
        flat = torch.empty(sum(tensor.numel() for tensor in tensors), dtype=dtype, device="cpu")
        if is_read:
            _pack(flat, tensors)
        return flat, True

    def add(
        self,
        kind: Kind,
        inputs: Sequence[torch.Tensor],
        outputs: Sequence[torch.Tensor],
        count: int,
        *,
        op: ReduceOp | None = None,
        rank: int = 0,
        tag: int = 0,
        in_counts: list[int] | None = None,
        out_counts: list[int] | None = None,
    ) -> None:
        """Adds a call, whose counts are in the tensors' elements. It is in place if `outputs` is `inputs`."""
        dtype = (inputs or outputs)[0].dtype
        wire_type, operation = (dtype if dtype in TYPES else torch.uint8), 0
        if op is not None:
            wire_type, operations = REDUCIBLE.get(dtype, (dtype, {}))
            if op_name(op) not in operations:
                raise ValueError(f"cannot reduce {dtype} with ReduceOp.{op_name(op)}")
            operation = operations[op_name(op)]

        source = out = None
        if outputs:
            out, is_copy = self._buffer(outputs, dtype, is_read=outputs is inputs)
            if op is not None and op_name(op) == "AVG":
                self._steps.append(partial(out.div_, self.ranks))
            if is_copy:
                self._steps.append(partial(_unpack, out, outputs))
        if outputs is inputs:
            source = out
        elif inputs:
            source, _ = self._buffer(inputs, dtype, is_read=True)
            if out is not None and kind is not Kind.ALLGATHER and _overlap(source, out):
                source = source.clone()
        if kind is Kind.BROADCAST and out is None:  # the root's buffer, which is only read
            out = source

        scale = dtype.itemsize // wire_type.itemsize
        source_at, out_at = (0 if buffer is None else buffer.data_ptr() for buffer in (source, out))
        ins, outs = (counts and [each * scale for each in counts] for counts in (in_counts, out_counts))
        self.calls.append((kind, source_at, out_at, count * scale, TYPES[wire_type], operation, rank, tag, ins, outs))
        self.buffers += [buffer for buffer in (source, out) if buffer is not None]
        self.results += outputs or inputs

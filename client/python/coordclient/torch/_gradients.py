"""The weighted sum of the ranks' gradients, in one allreduce for each precision."""

from typing import NamedTuple

import numpy as np
import torch

from .._group import Group

ALIGNMENT = 16  # elements: a cache line or two, and even, as a view of complex numbers needs
ROUNDING = 4  # units in the last place


class Totals(NamedTuple):
    """Numbers that are summed along with the gradients."""

    weight: float
    loss: float  # times its weight
    losses: float  # how many were given
    commit_votes: float


def _summed_as(parameter: torch.Tensor) -> torch.dtype:
    """Sums of 16-bit numbers would depend much on the number of ranks."""
    return torch.promote_types(parameter.dtype, torch.float32)


def _sparse_weights(model: torch.nn.Module) -> set[torch.Tensor]:
    embeddings = torch.nn.Embedding, torch.nn.EmbeddingBag
    return {module.weight for module in model.modules() if isinstance(module, embeddings) and module.sparse}


def _statistics(model: torch.nn.Module) -> list[torch.Tensor]:
    """Those of batch norm."""
    return [
        each
        for name, each in model.named_buffers()
        if name.endswith(("running_mean", "running_var")) and each.ndim == 1
    ]


class Gradients:
    """Sums for a fixed list of parameters. Each has a slot in a flat buffer, except sparse embeddings' weights.

    One rank's statistics of batch norm travel with them, since no collective can be made when a `break` ends the loop.
    """

    def __init__(self, model: torch.nn.Module, parameters: list[torch.Tensor]) -> None:
        self.parameters = parameters
        self._statistics = _statistics(model)
        sparse = _sparse_weights(model)
        sizes: dict[torch.dtype, int] = {}
        offsets: dict[int, int] = {}
        for number, parameter in enumerate(parameters):
            if parameter not in sparse:
                real = _summed_as(parameter).to_real()
                offsets[number] = sizes.get(real, 0)
                size = parameter.numel() * (2 if parameter.is_complex() else 1)
                sizes[real] = offsets[number] + size + -size % ALIGNMENT

        has_doubles = any(_summed_as(each).to_real() == torch.float64 for each in parameters)
        self._negligible = ROUNDING * torch.finfo(torch.float64 if has_doubles else torch.float32).eps

        # The float64 buffer, which no wire format rounds, ends with the statistics, the totals, and how many ranks have
        # a dense and a sparse gradient.
        precise = torch.float64
        statistics_start = sizes.get(precise, 0)
        tail_start = statistics_start + sum(each.numel() for each in self._statistics)
        sizes[precise] = tail_start + len(Totals._fields) + 2 * len(parameters)
        buffers = {real: torch.zeros(size, dtype=real) for real, size in sizes.items()}
        self._buffers = [buffer.numpy() for buffer in buffers.values()]
        self._shared_statistics = buffers[precise][statistics_start:tail_start]
        self.has_statistics = False  # from the last step
        self._tail = buffers[precise].numpy()[tail_start:]
        self._totals, self._dense_ranks, self._sparse_ranks = np.split(
            self._tail, [len(Totals._fields), len(Totals._fields) + len(parameters)]
        )

        self._slots: dict[int, torch.Tensor] = {}
        for number, offset in offsets.items():
            parameter = parameters[number]
            kind = _summed_as(parameter)
            size = parameter.numel() * (2 if parameter.is_complex() else 1)
            flat = buffers[kind.to_real()][offset : offset + size].view(kind)
            # Fused optimizers take it that a gradient lies in memory as its parameter does.
            self._slots[number] = flat.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
        self._sums: dict[int, torch.Tensor] = {}  # this rank's, for the parameters that have had a gradient

    def is_for(self, parameters: list[torch.Tensor]) -> bool:
        return len(parameters) == len(self.parameters) and all(
            ours is theirs for ours, theirs in zip(self.parameters, parameters, strict=True)
        )

    @torch.no_grad()
    def add(self, weight: float) -> None:
        """Adds each parameter's gradient, times `weight`, to this rank's sum."""
        for number, parameter in enumerate(self.parameters):
            gradient, slot, earlier = parameter.grad, self._slots.get(number), self._sums.get(number)
            if gradient is None:
                continue
            gradient = gradient.to(_summed_as(parameter))
            if slot is None:
                gradient = gradient * weight
                if earlier is not None:
                    gradient = gradient + earlier if earlier.is_sparse else earlier + gradient
                self._sums[number] = gradient
            elif earlier is None:
                self._sums[number] = torch.mul(gradient.to_dense(), weight, out=slot)
            else:
                slot.add_(gradient, alpha=weight)

    @torch.no_grad()
    def reduce(self, group: Group, ours: Totals, root: int) -> Totals:
        """Collective. Gives each parameter the weighted mean of all that was added, or None if no rank added any."""
        self._tail[:] = 0
        self._totals[:] = ours
        for number in range(len(self.parameters)):
            if number in self._sums:
                (self._sparse_ranks if self._sums[number].is_sparse else self._dense_ranks)[number] = 1
            elif number in self._slots:
                self._slots[number].zero_()
        self.has_statistics = False
        if self._statistics and group.rank == root:
            torch.cat(self._statistics, out=self._shared_statistics)
        elif self._statistics:
            self._shared_statistics.zero_()
        for buffer in self._buffers:
            group.allreduce(buffer)
        self.has_statistics = True

        totals = Totals(*self._totals.tolist())
        # Weights by rows add up to 1 but for rounding, which saves a pass over the gradients.
        is_weight_one = abs(totals.weight - 1) <= self._negligible
        ranks = zip(self.parameters, self._dense_ranks.tolist(), self._sparse_ranks.tolist(), strict=True)
        for number, (parameter, dense_ranks, sparse_ranks) in enumerate(ranks):
            if not dense_ranks and not sparse_ranks:
                parameter.grad = None
                continue
            total = self._slots.get(number)
            if total is None:
                total = self._reduce_dense(group, number) if dense_ranks else self._reduce_sparse(group, number)
            if not is_weight_one:
                total.div_(totals.weight)
            parameter.grad = total.to(parameter.dtype)
        return totals

    def _reduce_dense(self, group: Group, number: int) -> torch.Tensor:
        """For a sparse embedding whose weight is also used in another way."""
        parameter = self.parameters[number]
        total = torch.zeros(parameter.shape, dtype=_summed_as(parameter))
        if number in self._sums:
            total += self._sums[number]
        group.allreduce(total.numpy())
        return total

    def _reduce_sparse(self, group: Group, number: int) -> torch.Tensor:
        parameter = self.parameters[number]
        if number in self._sums:
            ours = self._sums[number].coalesce()
            rows, values = ours.indices()[0], ours.values()
        else:
            rows = torch.empty(0, dtype=torch.int64)
            values = torch.empty((0, *parameter.shape[1:]), dtype=_summed_as(parameter))
        counts = group.allgather(len(rows))
        rows, values = (torch.from_numpy(group.allgatherv(part.numpy(), counts)) for part in (rows, values))
        return torch.sparse_coo_tensor(rows[None], values, parameter.shape, check_invariants=True).coalesce()

    @torch.no_grad()
    def take_statistics(self) -> None:
        """Gives batch norm the statistics that the last step's root had."""
        if self.has_statistics and self._statistics:
            shared = self._shared_statistics.split([each.numel() for each in self._statistics])
            for ours, theirs in zip(self._statistics, shared, strict=True):
                ours.copy_(theirs)

    def forget_sums(self) -> None:
        self._sums.clear()

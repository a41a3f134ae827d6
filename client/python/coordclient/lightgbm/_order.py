"""Exact statistics that depend on the order of all ranks' values, with no rank holding them all."""

import numpy as np

from .._arrays import Array
from .._group import Group

SAMPLES_PER_RANK = 32  # from which the cuts between the ranks' ranges of scores are chosen
_SIGN = np.uint32(1 << 31)


def percentiles(group: Group, values: Array, weights: Array, sets: Array, count: int, alpha: float) -> Array:
    """Collective. For each of `count` sets, the value below which `alpha` of its weight lies; 0 if it has no weight.

    `sets` says which set each value is in. If the place falls between two values, the result is their middle.
    """
    bits = values.astype(np.float32).view(np.uint32)
    keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)  # ordered as the floats are
    totals = group.allreduce(np.bincount(sets, weights, count).astype(np.float64))
    nudge = 1e-12  # more than the sums' rounding, and less than a row's share
    low, high = (_select(group, keys, weights, sets, totals * alpha * (1 + side)) for side in (-nudge, nudge))
    return np.where(totals > 0, (low + high) / 2, 0)


def _select(group: Group, keys: Array, weights: Array, sets: Array, targets: Array) -> Array:
    """The value at which each set's running weight reaches its target, found one byte at a time."""
    count = len(targets)
    found, every_set = np.zeros(count, np.uint32), np.arange(count)
    for shift in 24, 16, 8, 0:
        digits = ((keys >> np.uint32(shift)) & np.uint32(255)).astype(np.intp)
        own = np.bincount(sets * 256 + digits, weights, count * 256).astype(np.float64)
        histogram = group.allreduce(own).reshape(count, 256)
        running = histogram.cumsum(axis=1)
        targets = np.minimum(targets, running[:, -1])
        chosen = ((running >= targets[:, None]) & (histogram > 0)).argmax(axis=1)
        targets = targets - (running - histogram)[every_set, chosen]
        found |= chosen.astype(np.uint32) << np.uint32(shift)
        is_kept = digits == chosen[sets]
        keys, weights, sets = keys[is_kept], weights[is_kept], sets[is_kept]
    floats = np.where(found & _SIGN, found ^ _SIGN, ~found).view(np.float32)
    return np.nan_to_num(floats).astype(np.float64)


class GatheredAuc:
    """AUC for a set with so few positive rows that every rank can hold their scores. It takes fewer collectives."""

    MOST_POSITIVES = 2**15  # every rank sorts them all in each round, so larger sets go to `ranking_quality`

    def __init__(self, group: Group, is_positive: Array, weights: Array | None) -> None:
        self._group, self._weights = group, weights
        self._positives, self._negatives = np.flatnonzero(is_positive), np.flatnonzero(~is_positive)
        self._counts = group.allgather(len(self._positives))
        self._positive_weights = None if weights is None else group.allgatherv(weights[self._positives], self._counts)

    def __call__(self, scores: Array) -> float:
        """Collective."""
        positives, negatives = self._group.allgatherv(scores[self._positives], self._counts), scores[self._negatives]
        if self._weights is None or self._positive_weights is None:
            positives, negatives = np.sort(positives), np.sort(negatives)
            weight_below, negative_weights = np.arange(len(positives) + 1.0), np.ones(len(negatives))
        else:
            order, own_order = np.argsort(positives), np.argsort(negatives)
            positives, negatives = positives[order], negatives[own_order]
            weight_below = np.concatenate([[0], self._positive_weights[order].cumsum(dtype=np.float64)])
            negative_weights = self._weights[self._negatives[own_order]].astype(np.float64)
        below, not_above = (weight_below[places] for places in _first_and_last_places(positives, negatives))
        own = (negative_weights * (below + not_above)).sum() / 2, negative_weights.sum() * weight_below[-1]
        misordered_pairs, all_pairs = self._group.allreduce(np.array(own))
        return float(1 - misordered_pairs / all_pairs) if all_pairs else 1.0


def _first_and_last_places(ordered: Array, values: Array) -> tuple[Array, Array]:
    """Where each value could be inserted. The two differ only for ties, so only those are searched for twice."""
    first = np.searchsorted(ordered, values)
    is_tied = np.append(ordered, np.nan)[first] == values
    last = first.copy()
    last[is_tied] = np.searchsorted(ordered, values[is_tied], "right")
    return first, last


def ranking_quality(group: Group, scores: Array, is_positive: Array, weights: Array) -> dict[str, float]:
    """Collective. AUC and average precision. Each rank takes one range of the scores, from the highest down."""
    table = _sum_by_key(-scores, weights * is_positive, weights * ~is_positive)
    stride = max(1, group.allreduce(len(table)) // (SAMPLES_PER_RANK * group.size))
    samples = np.sort(group.allgatherv(table[::stride, 0].copy()))
    cuts = samples[np.arange(1, group.size) * len(samples) // group.size]
    counts = np.diff(np.concatenate([[0], np.searchsorted(table[:, 0], cuts), [len(table)]]))
    _, positive, negative = _sum_by_key(*group.all_to_all(table, counts).T).T
    by_rank = group.allgather([positive.sum(), negative.sum()])
    all_positive, all_negative = by_rank.sum(axis=0)
    if not all_positive or not all_negative:
        return {"auc": 1.0, "average_precision": 1.0}  # as LightGBM has it
    earlier_positive, earlier_negative = by_rank[: group.rank].sum(axis=0)
    hits, misses = earlier_positive + positive.cumsum(), earlier_negative + negative.cumsum()
    precision = np.divide(hits, hits + misses, out=np.zeros(len(hits)), where=hits > 0)
    sums = group.allreduce(np.array([(negative * (hits - positive / 2)).sum(), (positive * precision).sum()]))
    return {"auc": sums[0] / (all_positive * all_negative), "average_precision": sums[1] / all_positive}


def _sum_by_key(keys: Array, *columns: Array) -> Array:
    """A row for each distinct key, in order: the key, then the sum of each column."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    return np.column_stack([distinct, *(np.bincount(inverse, column, len(distinct)) for column in columns)])

"""Attaches LightGBM's network hooks to a group, and looks for the mistakes that spoil a model without an error."""

import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, Literal

import numpy as np

from .._agree import gather_json
from .._frames import is_frame, is_sparse
from .._group import Group
from .._library import Code, check, lib
from . import _params

USE_TRAIN = "coordclient.lightgbm.train has no such trap"
SAMPLE_ROWS, SAMPLE_COLUMNS = 500, 1000  # that a rank looks at, to compare its ranges with the others'
FEWEST_ROWS = 100  # of fewer, a range says little
MOST_OUTSIDE = 0.2  # of all rows, beyond one rank's range of a feature; of shuffled rows, at most 2% are expected

_this_thread = threading.local()


@contextmanager
def attached(group: Group) -> Iterator[None]:
    """LightGBM communicates through `group` in this thread."""
    from lightgbm.basic import _LIB

    with group._handle as pointer:
        check(lib.coord_lightgbm_attach(pointer, _LIB.LGBM_NetworkInitWithFunctions, _LIB.LGBM_NetworkFree))
        try:
            yield
        except BaseException as error:
            status = lib.coord_lightgbm_detach()
            if isinstance(error, Exception) and status != Code.ARGUMENT:
                check(status)  # the failed collective is the cause of LightGBM's error
            raise
        check(lib.coord_lightgbm_detach())


@contextmanager
def network(group: Group, tree_learner: Literal["data", "voting"] = "data") -> Iterator[dict[str, Any]]:
    """Makes LightGBM communicate through `group` in this thread, and yields the parameters to add to its own.

    Use the model only after the block: its end raises if a collective failed or each rank trained alone, neither of
    which LightGBM always notices. Each Booster that is made in the block compares its parameters and data with the
    other ranks'. Prefer `train`, which puts right what this can only report.
    """
    _watch_boosters()
    with attached(group):
        _this_thread.group = group
        try:
            # A Dataset constructed earlier has bins of its own. pre_partition makes LightGBM rebuild or refuse it.
            yield {"tree_learner": tree_learner, "num_machines": group.size, "pre_partition": True}
        finally:
            _this_thread.group = None


@cache
def _watch_boosters() -> None:
    """The hooks see only histograms. Parameters and data pass through Booster's constructor, whoever calls it."""
    from lightgbm import Booster

    construct = Booster.__init__

    @wraps(construct)
    def checked(self: Any, params: Any = None, train_set: Any = None, *others: Any, **options: Any) -> None:
        group = getattr(_this_thread, "group", None)
        if group and group.size > 1 and hasattr(train_set, "construct"):
            settings = _params.with_main_names(params or {})
            if int(settings.get("num_machines", 1)) > 1:
                _compare_with_other_ranks(group, settings, train_set)
        construct(self, params, train_set, *others, **options)

    Booster.__init__ = checked


def _compare_with_other_ranks(group: Group, settings: dict[str, Any], dataset: Any) -> None:
    data = dataset.data
    own = {
        "settings": _params.shared_settings(settings),
        "is linear": _params.is_on(settings, "linear_tree"),
        "is empty": getattr(data, "shape", (None,))[0] == 0,
        "columns": _describe_columns(data, dataset),
        "ranges": None,
    }
    sample = None if dataset.reference is not None else _numeric_sample(data)
    if sample is not None:
        own["ranges"] = [np.fmin.reduce(sample).tolist(), np.fmax.reduce(sample).tolist()]
    ranks: dict[str, list[Any]] = {key: [] for key in own}
    for of_rank in gather_json(group, own):
        for key, value in of_rank.items():
            ranks[key].append(value)
    if any(ranks["is linear"]):
        raise ValueError(_params.LINEAR_TREE)
    if any(ranks["is empty"]):
        raise ValueError(f"rank {ranks['is empty'].index(True)} has no rows, and LightGBM needs some; {USE_TRAIN}")
    described = {f"on rank {rank}": columns for rank, columns in enumerate(ranks["columns"]) if columns}
    if described and (found := _params.difference(described)):
        raise ValueError(f"{found}, so the model would be wrong; {USE_TRAIN}")
    if found := _params.difference_by_rank(ranks["settings"]):
        warnings.warn(f"{found}, which can spoil LightGBM's model", RuntimeWarning, stacklevel=4)
    if all(ranks["ranges"]) and len({len(lows) for lows, _ in ranks["ranges"]}) == 1:
        _warn_of_uneven_ranges(group, sample, np.array(ranks["ranges"]))


def _describe_columns(data: Any, dataset: Any) -> dict[str, str]:
    if not is_frame(data):
        return {}
    columns = {}
    for at, (name, dtype) in enumerate(data.dtypes.items()):
        columns[f"column {at}"] = repr(name)
        if dtype.name == "category" and dataset.reference is None:
            checksum = zlib.crc32(repr(dtype.categories.tolist()).encode())
            columns[f"column {at}"] += f" with {len(dtype.categories)} categories (checksum {checksum:08x})"
    return columns


def _numeric_sample(data: Any) -> Any:
    """Evenly spaced rows, with NaN for what is no number. None if there are too few, or they cannot be seen."""
    if not (is_frame(data) or isinstance(data, np.ndarray) or (is_sparse(data) and data.format in ("csr", "csc"))):
        return None
    if len(data.shape) != 2 or data.shape[0] < FEWEST_ROWS:
        return None
    rows = np.linspace(0, data.shape[0] - 1, SAMPLE_ROWS).astype(np.intp)
    if is_frame(data):
        columns = [values for _, values in data.iloc[rows, :SAMPLE_COLUMNS].items()]
        nothing = np.full(SAMPLE_ROWS, np.nan)
        return np.array([c.to_numpy(float, na_value=np.nan) if c.dtype.kind in "biuf" else nothing for c in columns]).T
    sample = data[rows][:, :SAMPLE_COLUMNS]
    return (sample.toarray() if is_sparse(sample) else sample).astype(np.float64)


def _warn_of_uneven_ranges(group: Group, sample: Any, ranges: Any) -> None:
    """One rank's rows decide a feature's bins, and all values beyond that rank's range fall into one."""
    has_value = ~np.isnan(sample)
    own = np.array([(has_value & ~((sample >= lows) & (sample <= highs))).mean(axis=0) for lows, highs in ranges])
    outside = group.allreduce(own) / group.size
    if outside.size and outside.max() > MOST_OUTSIDE:
        rank, column = np.unravel_index(outside.argmax(), outside.shape)
        warnings.warn(
            f"{outside.max():.0%} of the rows lie outside rank {rank}'s range of column {column}. LightGBM takes a "
            f"feature's bins from one rank's rows, so the model may be poor; {USE_TRAIN}",
            RuntimeWarning,
            stacklevel=5,
        )

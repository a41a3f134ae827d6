"""Join a job through coordinatord, read a share of its input, and reduce with the other workers.

    with coordclient.join() as group:
        rows = sum(1 for record in group.reader())
        print(group.rank, group.allreduce(rows))

This is a binding of libcoordclient, whose header coordclient.h has each call's full contract.
"""

from . import _library, lightgbm, xgboost  # noqa: F401 (_library comes first: it loads what the extension module needs)
from ._batch import Batch, Position
from ._calls import Request
from ._dataset import Dataset, Rows
from ._group import HOST, Group, join
from ._library import Code, Error, Retired
from ._reader import Origin, Range, Reader
from ._rounds import Conductor
from ._schedule import Schedule, Sync
from ._shared import Latch, Winner

__all__ = [
    "HOST",
    "Batch",
    "Code",
    "Conductor",
    "Dataset",
    "Error",
    "Group",
    "Latch",
    "Origin",
    "Position",
    "Range",
    "Reader",
    "Request",
    "Retired",
    "Rows",
    "Schedule",
    "Sync",
    "Winner",
    "join",
    "lightgbm",
    "xgboost",
]

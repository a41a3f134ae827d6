"""Joining from the tasks of a Spark barrier stage.

def train(rows):
    with coordclient.spark.join() as group:
        yield group.allreduce(sum(1 for row in rows))

rdd.barrier().mapPartitions(train).collect()
"""

import os
import secrets
from typing import Any

from . import _group


def join(**options: Any) -> _group.Group:
    """Makes the stage's tasks the workers of a job, with their partitions' numbers as ranks. Every task must call it.

    Each call, and so each attempt at the stage, is a new job unless `job` or COORD_JOB names one. The options are those
    of coordclient.join.
    """
    from pyspark import BarrierTaskContext, TaskContext

    task = TaskContext.get()
    if not isinstance(task, BarrierTaskContext):
        raise RuntimeError(
            "coordclient.spark.join works only in a barrier stage, whose tasks all run at once: "
            "use rdd.barrier().mapPartitions(...)"
        )
    if options.get("job") is None and not os.environ.get("COORD_JOB"):
        # A task is told neither its application's id nor its stage's attempt, so the tasks agree on a token.
        options["job"] = f"spark-{task.stageId()}-{min(task.allGather(secrets.token_hex(8)))}"
    return _group.join(**{"rank": task.partitionId(), "size": len(task.getTaskInfos()), **options})

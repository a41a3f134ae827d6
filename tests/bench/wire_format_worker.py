"""A worker of wire_format.py, in one job for each wire format. Rank 0 prints JSON."""

import json
import sys
import time

import coordclient
import numpy as np


def time_sum(group: coordclient.Group, values: np.ndarray, out: np.ndarray) -> float:
    group.barrier()
    start = time.perf_counter()
    group.allreduce(values, out=out)
    return group.allreduce(time.perf_counter() - start, "max")


def main() -> None:
    size, pairs = map(int, sys.argv[1:])
    with coordclient.join("exact") as exact, coordclient.join("narrow", wire_format="bfloat16") as narrow:
        values = np.random.default_rng(exact.rank).standard_normal(size // 4, np.float32)
        sums, narrowed = values.copy(), values.copy()
        times = [(time_sum(exact, values, sums), time_sum(narrow, values, narrowed)) for _ in range(pairs)]
        magnitudes = exact.allreduce(np.abs(values))
        if exact.rank == 0:
            errors = np.abs(narrowed - sums)
            typical = np.sqrt(np.square(errors).sum(dtype=float) / np.square(sums).sum(dtype=float))
            print(json.dumps({"times": times, "typical": typical, "worst": float((errors / magnitudes).max())}))


if __name__ == "__main__":
    main()

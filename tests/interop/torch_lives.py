"""Programs that start, end and fail in each way. `torch_lives.py NAME` is a launched worker.

`torch_lives.py forks` imports PyTorch once, forks two ranks for each of FORKED, and prints in JSON what they raised.
"""

import json
import os
import signal
import sys
import tempfile
import warnings
from datetime import timedelta

import coordclient.torch
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel


def check_sum(group=None):
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total, group=group)
    assert total.item() == sum(range(dist.get_world_size() + 1))


# ---- Under a launcher ----


def twice(init_method=None):
    for backend in "coord", "cpu:coord":
        dist.init_process_group(backend, init_method)
        check_sum()
        check_sum(dist.new_group())
        if init_method:
            check_sum(dist.new_group(backend="gloo"))
        group = coordclient.torch.group()
        assert (group.rank, group.size) == (dist.get_rank(), dist.get_world_size())
        if backend == "coord":
            dist.destroy_process_group()
    os.write(1, f"rank {dist.get_rank()} of job {group.job_id}\n".encode())
    dist.all_reduce(torch.ones(1 << 20), async_op=True)  # and it ends without destroy_process_group


def reads():
    with coordclient.join() as group:
        dist.init_process_group("coord")
        assert coordclient.torch.group() is group
        total = torch.tensor(sum(int(record) for record in group.reader()))
        dist.all_reduce(total)
        print(total.item())
        dist.destroy_process_group()


def raises():
    dist.init_process_group("coord", "coord://")
    try:
        if dist.get_rank() == 1:
            raise ValueError("a bad batch")
        dist.barrier()
    finally:
        dist.destroy_process_group()


def spawned(rank):
    dist.init_process_group("coord", rank=rank, world_size=2)
    check_sum()
    dist.destroy_process_group()


# ---- Forked: each gets its rank, and a function that makes the default group ----

FORKED = []


def forked(life):
    FORKED.append(life)
    return life


@forked
def again_with_one_store(rank, init):
    store = dist.TCPStore("127.0.0.1", 29400, 2, is_master=rank == 0)
    for _ in range(3):
        dist.init_process_group("coord", store=store, rank=rank, world_size=2)
        check_sum()
        dist.destroy_process_group()


@forked
def beside_a_default_group_of_gloo(rank, init):
    init("gloo")
    check_sum(dist.new_group(backend="coord"))
    check_sum()


@forked
def dropped_send(rank, init):
    init()
    if rank == 0:
        dist.isend(torch.ones(1 << 22), 1)
    else:
        dist.recv(received := torch.zeros(1 << 22), 0)
        assert received.all()


@forked
def unanswered_receive(rank, init):
    init()
    dist.irecv(torch.zeros(1), 1 - rank)
    dist.barrier()
    dist.destroy_process_group()


@forked
def exception(rank, init):
    init()
    if rank == 1:
        raise ValueError("a bad batch")
    dist.barrier()


@forked
def mismatch(rank, init):
    init()
    dist.all_reduce(torch.ones(3 + rank))


@forked
def death_in_backward(rank, init):
    init()
    model = DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    loss.backward()


@forked
def mismatch_in_backward(rank, init):
    init()
    model = DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    dist.barrier() if rank == 1 else loss.backward()


def wait_alone(rank, group):
    """Rank 1 stays away until rank 0 has given up."""
    spare = dist.new_group(backend="gloo")
    try:
        if rank == 0:
            dist.barrier(group)
    finally:
        dist.barrier(spare)


@forked
def timeout(rank, init):
    init(timeout=timedelta(seconds=3))
    wait_alone(rank, None)


@forked
def timeout_of_a_subgroup(rank, init):
    init()
    wait_alone(rank, dist.new_group(timeout=timedelta(seconds=0.2)))


@forked
def longer_timeout_of_a_subgroup(rank, init):
    init()
    warnings.simplefilter("error")
    dist.new_group(timeout=timedelta(hours=2))


def live(life, rank, directory):
    def init(backend="coord", **options):
        dist.init_process_group(backend, f"file://{directory}/store", rank=rank, world_size=2, **options)

    try:
        life(rank, init)
    except Exception as error:
        with open(f"{directory}/{rank}", "w") as report:
            report.write(f"{'RuntimeError: ' * isinstance(error, RuntimeError)}{error}")
        sys.exit(1)  # as mp.spawn does


def outcome(rank, process, directory):
    process.join()
    if process.exitcode == 1:
        with open(f"{directory}/{rank}") as report:
            return report.read()
    return process.exitcode


def forks():
    outcomes = {}
    for life in FORKED:
        directory = tempfile.mkdtemp()
        processes = [mp.get_context("fork").Process(target=live, args=(life, rank, directory)) for rank in range(2)]
        for process in processes:
            process.start()
        outcomes[life.__name__] = [outcome(rank, process, directory) for rank, process in enumerate(processes)]
    print(json.dumps(outcomes))


def spawns():
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    mp.spawn(spawned, nprocs=2)


if __name__ == "__main__":
    {life.__name__: life for life in (twice, reads, raises, spawns, forks)}[sys.argv[1]](*sys.argv[2:])

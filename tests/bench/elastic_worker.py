"""The workers of elastic.py: elastic_worker.py steps|elastic|torchelastic DIRECTORY."""

import os
import signal
import statistics
import sys
import time
from pathlib import Path

import coordclient.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

DIRECTORY = Path(sys.argv[2])
BATCH_SIZE = 64
ROUNDS = {2: 7, 4: 3}  # by the number of ranks
NETWORKS = {"narrow": (32, 200), "wide": (1024, 40)}  # the width, and the steps in an epoch
KILLED_STEPS = 20, 40, 60


def make_dataset(steps):
    torch.manual_seed(0)
    return TensorDataset(torch.randn(steps * BATCH_SIZE, 784), torch.randint(10, (steps * BATCH_SIZE,)))


def make_model(width):
    model = nn.Sequential(nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))
    return model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def backward(model, optimizer, inputs, targets):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), targets).backward()


def make_loader(dataset):
    return DataLoader(dataset, BATCH_SIZE // dist.get_world_size(), sampler=DistributedSampler(dataset))


def race(name, peers):
    """Epochs take turns. Elastic's time runs from one `after_epoch` to the next, so it has all its commits."""
    width, steps = NETWORKS[name]
    dataset = make_dataset(steps)
    rivals = []
    for peer in peers:
        model, optimizer = make_model(width)
        rivals.append((DistributedDataParallel(model, process_group=peer), optimizer))
    rounds = []
    start = time.perf_counter()

    def lap():
        nonlocal start
        group.barrier()
        before, start = start, time.perf_counter()
        return start - before

    def run_rivals():
        rounds.append([lap()])
        for model, optimizer in rivals:
            for batch in make_loader(dataset):
                backward(model, optimizer, *batch)
                optimizer.step()
            rounds[-1].append(lap())

    with coordclient.join(name, size=dist.get_world_size(), rank=dist.get_rank()) as group:
        model, optimizer = make_model(width)
        job = coordclient.torch.Elastic(group, model, optimizer)
        epochs = ROUNDS[group.size] + 1
        for batch in job.batches(dataset, BATCH_SIZE, epochs=epochs, seed=0, after_epoch=run_rivals):
            backward(model, optimizer, *batch)
            job.step()
    del rounds[0]  # it warms up
    step = statistics.median(times[0] for times in rounds) / steps
    ratios = [statistics.median(times[0] / times[peer] for times in rounds) for peer in (1, 2)]
    if dist.get_rank() == 0:
        print(f"| {name} | {dist.get_world_size()} | {step * 1e3:.2f} ms | {ratios[0]:.2f} | {ratios[1]:.2f} |")


def steps():
    dist.init_process_group("coord", init_method="coord://")
    peers = dist.group.WORLD, dist.new_group(backend="gloo")
    for name in NETWORKS:
        race(name, peers)
    dist.destroy_process_group()


def die_once(step, rank):
    if step in KILLED_STEPS and rank == 1 and not (mark := DIRECTORY / f"kill-{step}").exists():
        mark.write_text(repr(time.monotonic()))
        os.kill(os.getpid(), signal.SIGKILL)


def note_step(rank, begun):
    """After a step that succeeded. One that was begun before a kill is not the first after the failure."""
    for step in KILLED_STEPS if rank == 0 else ():
        mark, gap = DIRECTORY / f"kill-{step}", DIRECTORY / f"gap-{step}"
        if mark.exists() and not gap.exists() and float(mark.read_text() or "inf") < begun:
            gap.write_text(repr(time.monotonic() - float(mark.read_text())))


def elastic():
    dataset, (model, optimizer) = make_dataset(70), make_model(NETWORKS["wide"][0])
    with coordclient.join() as group:
        job = coordclient.torch.Elastic(group, model, optimizer)
        for batch in job.batches(dataset, BATCH_SIZE, seed=0):
            begun = time.monotonic()
            backward(model, optimizer, *batch)
            die_once(job.steps, group.rank)
            if job.step():
                note_step(group.rank, begun)


def torchelastic():
    dataset, (model, optimizer) = make_dataset(70), make_model(NETWORKS["wide"][0])
    store = f"file://{DIRECTORY}/store-{os.environ['TORCHELASTIC_RESTART_COUNT']}"
    dist.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
    first, checkpoint = 0, DIRECTORY / "checkpoint"
    if checkpoint.exists():
        first, weights, momenta = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(weights)
        optimizer.load_state_dict(momenta)
    wrapped = DistributedDataParallel(model)
    for step, batch in enumerate(make_loader(dataset)):
        if step >= first:
            begun = time.monotonic()
            die_once(step, dist.get_rank())
            backward(wrapped, optimizer, *batch)
            optimizer.step()
            note_step(dist.get_rank(), begun)
            if step % 10 == 5 and dist.get_rank() == 0:
                torch.save((step + 1, model.state_dict(), optimizer.state_dict()), checkpoint)
    dist.destroy_process_group()


{"steps": steps, "elastic": elastic, "torchelastic": torchelastic}[sys.argv[1]]()

"""What the programs of test_torch_elastic.py and test_torch_loader.py share."""

import json
import os
import signal
import sys

import torch
from torch import nn

STARTED_AS = int(os.environ.get("STARTED_AS", -1))  # its first rank; -1 in a worker that came later
ROWS = 203  # so the last batch of 50 has 3 rows, and only one rank gets any
loss_fn = nn.functional.mse_loss
torch.set_default_dtype(torch.float64)


def make_dataset(seed=0, rows=ROWS):
    inputs = torch.randn(rows, 6, generator=torch.Generator().manual_seed(seed))
    return torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())


def make_model():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1))


def plain_batches(dataset, epoch, batch_size=50, seed=3, **options):
    """The same batches, from PyTorch alone."""
    sampler = torch.utils.data.DistributedSampler(dataset, num_replicas=1, rank=0, seed=seed)
    sampler.set_epoch(epoch)
    return torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, **options)


def reach(place):
    """Dies, or retires, if the test has asked that of this worker at this place, as with KILL="1@7 2@12"."""
    for variable, number in ("KILL", signal.SIGKILL), ("RETIRE", signal.SIGTERM):
        if f"{STARTED_AS}@{place}" in os.environ.get(variable, "").split():
            os.kill(os.getpid(), number)


def say(text):
    print(text, file=sys.stderr, flush=True)


def report(model, dataset=None, **more):
    values = [torch.view_as_real(each) if each.is_complex() else each for each in model.state_dict().values()]
    found = {"model": torch.cat([value.flatten().double() for value in values]).tolist(), **more}
    if dataset:
        found["loss"] = loss_fn(model(dataset.tensors[0]), dataset.tensors[1]).item()
    print(json.dumps(found))

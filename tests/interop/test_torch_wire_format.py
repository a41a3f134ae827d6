"""What the bfloat16 wire format rounds in PyTorch programs, and what it leaves exact."""

import pytest


def test_the_bfloat16_wire_format_rounds_only_the_gradients(jobs):
    program = """
import coordclient, torch
from coordclient.torch import Elastic
from elastic_parts import *
torch.manual_seed(0)
dataset = make_dataset()
model = nn.Sequential(nn.Linear(6, 2000), nn.BatchNorm1d(2000), nn.Linear(2000, 1)).float()
with coordclient.join() as group:
    job = Elastic(group, model, torch.optim.SGD(model.parameters(), lr=0.001))
    for inputs, targets in job.batches(dataset, batch_size=ROWS, epochs=1):
        loss = loss_fn(model(inputs.float()), targets.float())
        loss.backward()
        job.step(loss)
    print(json.dumps([job.loss, model[1].running_var.tolist(), model[2].weight.tolist()[0]]))
"""
    exact, narrowed = (
        [worker.result() for worker in jobs.start(program, 2, COORD_TRANSPORT="tcp", COORD_WIRE_FORMAT=name)]
        for name in ("float32", "bfloat16")
    )
    assert narrowed[0] == narrowed[1]
    assert narrowed[0][:2] == exact[0][:2]
    assert narrowed[0][2] != exact[0][2] and narrowed[0][2] == pytest.approx(exact[0][2], abs=1e-4)


def test_the_bfloat16_wire_format_rounds_no_small_tensor_among_coalesced_ones(jobs):
    program = """
import json, coordclient.torch, torch, torch.distributed as dist
dist.init_process_group("coord", init_method="coord://")
tensors = [torch.full((count,), 1001.0) for count in (1, 4095, 1, 4096, 1)]
dist.all_reduce_coalesced(tensors)
print(json.dumps([tensor.unique().item() for tensor in tensors]))
dist.destroy_process_group()
"""
    workers = jobs.start(program, 2, COORD_TRANSPORT="tcp", COORD_WIRE_FORMAT="bfloat16")
    assert [worker.result() for worker in workers] == [[2002, 2002, 2002, 2000, 2002]] * 2

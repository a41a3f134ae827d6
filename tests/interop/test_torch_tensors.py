"""The package's own collectives, given PyTorch's tensors."""

import os
from pathlib import Path

import pytest
from harness import ROOT

WORKER = """
import coordclient, numpy as np, torch

def refusal(method, tensor):
    try:
        method(tensor)
    except (TypeError, ValueError) as error:
        return str(error)

layouts = [
    torch.clone,
    lambda values: values.t().contiguous().t(),
    lambda values: values.repeat_interleave(2, 1)[:, ::2],
    lambda values: torch.nn.Parameter(values.clone()),
]
with coordclient.join() as group:
    for dtype in torch.float32, torch.float64, torch.float16, torch.bfloat16:
        base = torch.arange(6, dtype=dtype).reshape(2, 3)
        for lay in layouts:
            for method, factor in (
                (group.allreduce, 3),
                (group.average, 1.5),
                (lambda tensor: group.allreduce(tensor, np.maximum), 2),
                (lambda tensor: group.broadcast(tensor, 1), 2),
                (lambda tensor: group.start_allreduce(tensor).wait(), 3),
                (lambda tensor: group.allreduce(tensor.detach().clone(), out=tensor), 3),
            ):
                tensor = lay(base * (group.rank + 1))
                assert method(tensor) is tensor and torch.equal(tensor, base * factor), (dtype, factor)
        assert torch.equal(torch.as_tensor(group.allgather(base * (group.rank + 1))), torch.stack([base, base * 2]))
        group.allreduce(loss := torch.tensor(1.5, dtype=dtype))
        assert loss.item() == 3
    group.allreduce(flags := torch.tensor([group.rank == 0, False]), "or")
    assert flags.tolist() == [True, False]
    assert group.allreduce(torch.empty(0, 2)).shape == (0, 2)
    assert "device meta" in refusal(group.allreduce, torch.ones(2, device="meta"))
    assert "to_dense" in refusal(group.allreduce, torch.ones(2).to_sparse())
    assert "expanded" in refusal(group.allreduce, torch.ones(1).expand(3))
    assert "int64 to hold an average" in refusal(group.average, torch.tensor(3))
    assert "allreduce(flags * 1)" in refusal(group.allreduce, torch.tensor(True))
    assert group.allreduce(torch.tensor(True) * 1) == 2
    model = torch.nn.Linear(2, 2)
    for several in tuple(model.parameters()), model.parameters(), model.state_dict(), model:
        for method in group.allreduce, group.average, group.broadcast:
            assert "for tensor in model.state_dict().values()" in refusal(lambda values: method(values), several)
    for tensor in model.state_dict().values():
        group.broadcast(tensor)
    assert torch.equal(*torch.as_tensor(group.allgather(model.weight)))
    assert group.allreduce([torch.tensor(1.5), 2]).tolist() == [3, 4]
    assert group.allreduce([torch.ones(2)] * 2).tolist() == [[2, 2], [2, 2]]
    assert "a call for each" in refusal(group.allreduce, [torch.ones(2)] * 2)
    print("right")
"""


@pytest.mark.parametrize("peer", ["torch", "torch_old"])
def test_tensors_change_in_place_or_are_refused(daemon, peer):
    python = Path(os.environ["COORD_PEERS"]) / peer / "bin/python"
    run = daemon.ctl("run", "-n", 2, "--", python, "-c", WORKER, env={"PYTHONPATH": ROOT / "build/python"}, timeout=120)
    assert run.stdout.count("right") == 2

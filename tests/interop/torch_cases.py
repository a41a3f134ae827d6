"""A worker that runs each case on a group of the default backend and on a Gloo group, and compares the results.

Values are small whole numbers, so that the order of a reduction cannot show. Each rank writes outcomes.RANK, in JSON:
for each case, what went wrong or null.
"""

import faulthandler
import gc
import itertools
import json
import sys
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

import coordclient.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from harness import PATIENCE, wait_until
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.nn.parallel import DistributedDataParallel

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [*FLOATS, *INTEGERS, torch.bool, *COMPLEX]
ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
REDUCTIONS = [
    *itertools.product(FLOATS + INTEGERS + [torch.bool], ARITHMETIC),
    *itertools.product(INTEGERS + [torch.bool], [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]),
    *itertools.product(COMPLEX, [ReduceOp.SUM]),
]
CASES = {}


def checked(case):
    """A case that makes its own assertions, on the default group."""
    CASES[case.__name__] = case
    return case


def compared(case, tolerance=0.0):
    """A case that yields results, given a group."""

    def compare():
        ours, theirs = list(case(dist.group.WORLD)), list(case(gloo))
        assert ours
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)

    CASES[case.__name__] = compare
    return case


def trained(case):
    return compared(case, tolerance=1e-12)


def values(*shape, dtype=torch.float32, of=None):
    generator = torch.Generator().manual_seed(rank if of is None else of)
    real, imaginary = torch.randint(
        0 if dtype in (torch.uint8, torch.bool) else -3, 4, (2, *shape), generator=generator
    )
    return (real + 1j * imaginary if dtype.is_complex else real % 2 if dtype == torch.bool else real).to(dtype)


def blocks(*shape, dtype=torch.float32):
    return [values(*shape, dtype=dtype, of=10 * rank + other) for other in range(size)]


def call(function, *arguments, async_op, **options):
    work = function(*arguments, async_op=async_op, **options)
    assert (work is not None) == async_op
    if async_op:
        work.wait()


def plain(tensor):
    """Gloo's sum of booleans leaves bytes above 1."""
    return tensor.view(torch.uint8) != 0 if tensor.dtype == torch.bool else tensor


def refused(kind, words, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"{function.__name__} did not raise")


# ---- Collectives ----


@compared
def reductions(group):
    for (dtype, op), async_op in itertools.product(REDUCTIONS, (False, True)):
        tensor = values(5, 7, dtype=dtype)
        call(dist.all_reduce, tensor, op, group, async_op=async_op)
        yield plain(tensor)


@compared
def rooted_and_scattered_reductions(group):
    for dtype, op in REDUCTIONS:
        if not dtype.is_complex:
            tensor, part = values(9, dtype=dtype), torch.empty(4, dtype=dtype)
            dist.reduce(tensor, 1, op, group)
            everything = values(size, 4, dtype=dtype)
            if group is gloo:  # in PyTorch 2.8, its reduce_scatter_tensor gives wrong results for operations but SUM
                dist.all_reduce(everything, op, group)
                part = everything[rank]
            else:
                dist.reduce_scatter_tensor(part, everything.view(-1), op, group)
            yield plain(part), plain(tensor) if rank == 1 else None


@checked
def averages():
    """Not every version of Gloo has them."""
    for dtype, async_op in itertools.product(FLOATS + COMPLEX, (False, True)):
        mean = sum(values(size, 4, dtype=dtype, of=other) for other in range(size)) / size
        everywhere, at_root = values(size, 4, dtype=dtype), values(size, 4, dtype=dtype)
        part = torch.empty(1, 4, dtype=dtype)
        call(dist.reduce_scatter_tensor, part, everywhere, ReduceOp.AVG, async_op=async_op)
        call(dist.all_reduce, everywhere, ReduceOp.AVG, async_op=async_op)
        call(dist.reduce, at_root, 2, ReduceOp.AVG, async_op=async_op)
        expected = mean, mean[rank], mean if rank == 2 else values(size, 4, dtype=dtype)
        torch.testing.assert_close((everywhere, part[0], at_root), expected)


@compared
def moves(group):
    for dtype, shape, async_op in itertools.product(DTYPES, [(2, 3), (0,)], (False, True)):
        options = {"group": group, "async_op": async_op}
        tensor, gathered = values(*shape, dtype=dtype), blocks(*shape, dtype=dtype)
        call(dist.all_gather, gathered, tensor, **options)
        exchanged = torch.cat(gathered)
        call(dist.all_to_all_single, exchanged, torch.cat(blocks(*shape, dtype=dtype)), **options)
        yield gathered, exchanged
        if not dtype.is_complex:
            joined, at_root, part = torch.zeros_like(exchanged), blocks(*shape, dtype=dtype), torch.zeros_like(tensor)
            call(dist.all_gather_into_tensor, joined, tensor, **options)
            call(dist.gather, tensor, at_root if rank == 1 else None, 1, **options)
            call(dist.scatter, part, blocks(*shape, dtype=dtype) if rank == 2 else None, 2, **options)
            call(dist.broadcast, tensor, 1, **options)
            yield joined, at_root, part, tensor


@compared
def odd_tensors(group):
    for tensor in torch.empty(0, 3), values(), values(1 << 20), values(4, 6).t(), values(3).requires_grad_():
        dist.all_reduce(tensor, group=group)
        yield tensor
    with torch.inference_mode():
        tensor = values(4, 6).t()
        dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()
    yield tensor


@checked
def views_and_rare_types():
    """Gloo refuses these, or reduces the memory between a view's elements."""
    for async_op in False, True:
        table, expected = values(4, 6), values(4, 6)
        expected[:, ::2] = sum(values(4, 6, of=other) for other in range(size))[:, ::2]
        expected[:, 1] = values(4, 6, of=2)[:, 1]
        call(dist.all_reduce, table.requires_grad_()[:, ::2], async_op=async_op)
        call(dist.broadcast, table[:, 1], 2, async_op=async_op)
        assert torch.equal(table, expected)
    for dtype in torch.int16, torch.complex64, torch.float8_e5m2:
        joined = torch.empty(2 * size, dtype=dtype)
        dist.all_gather_into_tensor(joined, values(2, dtype=dtype))
        assert joined.tolist() == [each for other in range(size) for each in values(2, dtype=dtype, of=other).tolist()]
    conjugate = values(3, dtype=torch.complex64).conj()
    dist.reduce(conjugate, 0)
    assert rank or torch.equal(conjugate, sum(values(3, dtype=torch.complex64, of=r) for r in range(size)).conj())
    whole = values(size, 5)
    dist.reduce_scatter_tensor(whole[rank], whole.view(-1))
    dist.all_gather_into_tensor(whole.view(-1), whole[rank])
    assert torch.equal(whole, sum(values(size, 5, of=other) for other in range(size)))
    dist.all_to_all_single(whole, whole)
    assert torch.equal(whole, sum(values(size, 5, of=other) for other in range(size))[rank].expand(size, 5))


@compared
def sparse(group):
    for dense in values(6, 3).relu(), values(6, 3).relu() * (rank == 1), torch.zeros(6, 3):
        for dimensions in 1, 2:
            tensor = dense.to_sparse(dimensions)
            dist.all_reduce(tensor, group=group)
            yield tensor.to_dense()


@compared
def uneven_all_to_all(group):
    sent, received = [(rank + 2 * r) % 3 for r in range(size)], [(r + 2 * rank) % 3 for r in range(size)]
    output = torch.empty(sum(received), 2)
    dist.all_to_all_single(output, values(sum(sent), 2), received, sent, group)
    yield output


@checked
def uneven_lists():
    """Gloo refuses these."""
    gathered = [torch.empty(other, 2) for other in range(size)]
    dist.all_gather(gathered, values(rank, 2))
    torch.testing.assert_close(gathered, [values(other, 2, of=other) for other in range(size)])
    part = torch.empty(rank)
    dist.reduce_scatter(part, [values(other) for other in range(size)])
    assert torch.equal(part, sum(values(rank, of=other) for other in range(size)))
    received = [torch.empty(other + rank) for other in range(size)]
    dist.all_to_all(received, [values(rank + other, of=10 * rank + other) for other in range(size)])
    torch.testing.assert_close(received, [values(rank + other, of=10 * other + rank) for other in range(size)])


@compared
def coalesced(group):
    tensors = [values(3), values(2, 2), values(0)]
    gathered = [[torch.empty_like(tensor) for tensor in tensors] for _ in range(size)]
    dist.all_gather_coalesced(gathered, tensors, group)
    dist.all_reduce_coalesced(tensors, ReduceOp.MAX, group, async_op=True).wait()
    yield gathered, tensors
    joined, parts = [torch.empty(size * 2), torch.empty(size * 3)], [torch.empty(2), torch.empty(3)]
    with dist._coalescing_manager(group):
        for output in joined:
            dist.all_gather_into_tensor(output, values(len(output) // size), group)
    with dist._coalescing_manager(group):
        for part in parts:
            dist.reduce_scatter_tensor(part, values(len(part) * size), group=group)
    yield joined, parts


@checked
def objects():
    mine, everyones = {"rank": "x" * rank}, [{"rank": "x" * other} for other in range(size)]
    gathered, at_root, sent, part = [None] * size, [None] * size, [mine, rank], [None]
    dist.all_gather_object(gathered, mine)
    dist.gather_object(mine, at_root if rank == 1 else None, 1)
    dist.broadcast_object_list(sent, 2)
    dist.scatter_object_list(part, everyones, 0)
    assert (gathered, sent, part) == (everyones, [everyones[2], 2], [mine])
    assert rank != 1 or at_root == everyones
    if rank == 0:
        dist.send_object_list(everyones, 1)
    if rank == 1:
        assert dist.recv_object_list(received := [None] * size, 0) == 0 and received == everyones


@compared
def direct_calls(group):
    tensors = [values(3) for _ in range(4)]
    group.allreduce(tensors[0]).wait()
    group.allreduce([tensors[1]], ReduceOp.MAX).wait()
    group.broadcast(tensors[2], 1).wait()
    group.barrier().wait()
    yield tensors


# ---- Started calls ----


@compared
def futures(group):
    works = [dist.all_reduce(values(1000) + step, group=group, async_op=True) for step in range(8)]
    yield torch.futures.wait_all([work.get_future().then(lambda done: done.value()[0] * 2) for work in works])
    assert all(work.wait() and work.is_completed() for work in works)
    yield works[0].result()


@checked
def a_started_call_does_not_block():
    tensor = torch.ones(3)
    if rank != 0:
        work = dist.all_reduce(tensor, ReduceOp.AVG, async_op=True)
        assert not work.is_completed() and not work.get_future().done()
        refused(RuntimeError, "timed out", work.wait, timedelta(milliseconds=5))
    dist.barrier(gloo)
    if rank == 0:
        work = dist.all_reduce(tensor, ReduceOp.AVG, async_op=True)
    while not work.is_completed():
        pass
    assert tensor.tolist() == [1, 1, 1]


@checked
def dropped_work():
    for async_op in False, True:
        kept = torch.full((4, 2), float(rank))
        dist.all_reduce(kept[:, 0], ReduceOp.AVG, async_op=True)
        for _ in range(20):
            dist.all_reduce(torch.ones(1 << 18), async_op=True)
        gc.collect()
        bystanders = [torch.zeros(1 << 18) for _ in range(20)]
        call(dist.barrier, async_op=async_op)
        assert kept.tolist() == [[(size - 1) / 2, rank]] * 4
        assert not any(tensor.any() for tensor in bystanders)


@compared
def sends(group):
    after, before = (rank + 1) % size, (rank - 1) % size
    for dtype, count in [*itertools.product(DTYPES, [5]), (torch.float32, 1 << 21)]:
        received = torch.zeros(count, dtype=dtype)
        sending = dist.isend(values(count, dtype=dtype), after, group)
        dist.irecv(received, before, group).wait()
        sending.wait()
        yield received
    first, second = torch.zeros(2), torch.zeros(3)
    batch = [
        dist.P2POp(dist.irecv, second, before, group, tag=2),
        dist.P2POp(dist.irecv, first, before, group, tag=1),
        dist.P2POp(dist.isend, values(2), after, group, tag=1),
        dist.P2POp(dist.isend, values(3), after, group, tag=2),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    yield first.clone(), second
    if rank == 0:
        yield sorted((dist.recv(first, group=group, tag=7), first.tolist()) for _ in range(size - 1))
    else:
        dist.send(values(2), 0, group, tag=7)


# ---- Groups, and refusals ----


@checked
def subgroups():
    for ranks in [0, 2], [1], [1, 2], None:
        ours, theirs = dist.new_group(ranks), dist.new_group(ranks, backend="gloo")
        if ranks is None or rank in ranks:
            assert dist.get_backend(ours) == "coord" and coordclient.torch.group(ours).rank == dist.get_rank(theirs)
            results = [[values(4), values(4)] for _ in range(2)]
            for group, (summed, copied) in zip((ours, theirs), results, strict=True):
                dist.all_reduce(summed, group=group)
                dist.broadcast(copied, ranks[-1] if ranks else 0, group)
                dist.destroy_process_group(group)
            torch.testing.assert_close(*results)
    assert coordclient.torch.group().rank == rank and coordclient.torch.group().allreduce(1) == size


@checked
def refusals():
    elsewhere = torch.ones(size, device="meta")
    for function, *arguments in [
        (dist.all_reduce, elsewhere),
        (dist.broadcast, elsewhere, 0),
        (dist.all_gather_into_tensor, elsewhere, torch.ones(1)),
        (dist.isend, elsewhere, (rank + 1) % size),
    ]:
        refused(ValueError, "takes only CPU tensors, and this one is on meta", function, *arguments)
    refused(ValueError, "torch.int64 with ReduceOp.AVG", dist.all_reduce, torch.ones(1).long(), ReduceOp.AVG)
    refused(ValueError, "torch.float32 with ReduceOp.BOR", dist.all_reduce, torch.ones(1), ReduceOp.BOR)
    refused(ValueError, "only all_reduce", dist.broadcast, torch.ones(1).to_sparse(), 0)
    refused(ValueError, f"must have {size} elements, not 1", dist.all_gather_into_tensor, torch.ones(1), torch.ones(1))
    refused(ValueError, "one dtype", dist.all_gather_into_tensor, torch.ones(size).double(), torch.ones(1))
    refused(ValueError, "cannot split", dist.all_to_all_single, torch.ones(size + 1), torch.ones(size + 1))
    refused(ValueError, "differ in shape", dist.all_reduce, torch.ones(rank + 1).to_sparse())
    refused(coordclient.Error, "use coordclient.torch.group()", coordclient.join)
    dist.barrier(timeout=timedelta(seconds=60)) if torch.__version__ >= "2.13" else dist.barrier()


# ---- Training ----


def network(*first):
    torch.manual_seed(0)
    return nn.Sequential(*first, nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2)).double()


def train(model, optimizer=None, steps=3, inputs=lambda seed: values(8, 6, dtype=torch.float64, of=seed)):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        optimizer.zero_grad()
        (model(inputs(100 * step + rank)) - 1).square().mean().backward()
        optimizer.step()
    return model.state_dict()


@trained
def ddp(group):
    for options in {}, {"bucket_cap_mb": 1e-3, "gradient_as_bucket_view": True}, {"find_unused_parameters": True}:
        yield train(DistributedDataParallel(network(nn.BatchNorm1d(6)), process_group=group, **options))


@trained
def ddp_with_sparse_gradients(group):
    torch.manual_seed(1)
    model = DistributedDataParallel(network(nn.Embedding(9, 6, sparse=True)), process_group=group)
    yield train(model, inputs=lambda seed: values(4, dtype=torch.int64, of=seed) + 3)


@trained
def ddp_with_uneven_input(group):
    model = DistributedDataParallel(network(), process_group=group)
    with model.join():
        train(model, steps=2 + rank)
    yield model.state_dict()


def ddp_with_hooks(group):
    power = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=1)
    for state, hook in [
        (group, default_hooks.allreduce_hook),
        (group, default_hooks.fp16_compress_hook),
        (power, powerSGD_hook.powerSGD_hook),
    ]:
        model = DistributedDataParallel(network(), process_group=group)
        model.register_comm_hook(state, hook)
        yield train(model, steps=4)


compared(ddp_with_hooks, tolerance=1e-3)  # sums of float16 depend on their order


@checked
def ddp_overlaps_its_backward_pass():
    """The pass stops before its first layer until the last layer's gradient is averaged, with no call of ours."""
    module, inputs = network(), values(8, 6, dtype=torch.float64)
    model = DistributedDataParallel(module, bucket_cap_mb=1e-5, gradient_as_bucket_view=True)
    train(model, steps=2)  # DDP settles its buckets
    model.zero_grad(set_to_none=False)
    model(inputs).sum().backward()
    averaged, seen = module[-1].weight.grad.clone(), []

    def pause(_gradient):
        seen.append(wait_until(lambda: torch.equal(module[-1].weight.grad, averaged)))

    module[0].weight.register_hook(pause)
    model.zero_grad(set_to_none=False)
    model(inputs).sum().backward()
    assert seen == [True]


@trained
def zero_redundancy(group):
    model = DistributedDataParallel(network(), process_group=group)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, group, lr=0.01)
    yield train(model, optimizer)
    optimizer.consolidate_state_dict(0)
    yield optimizer.state_dict()["state"] if rank == 0 else None


def sharded(group):
    model, mesh = network(), DeviceMesh.from_group(group, "cpu")
    for part in model[0], model[2], model:
        fully_shard(part, mesh=mesh)
    return model


def whole(state):
    return {name: tensor.full_tensor() for name, tensor in state.items()}


@trained
def fsdp(group):
    yield whole(train(sharded(group)))


@trained
def checkpoints(group):
    state, path = train(sharded(group)), directory / dist.get_backend(group)
    checkpoint.save(state, checkpoint_id=path / "first", process_group=group)
    checkpoint.async_save(state, checkpoint_id=path / "second", process_group=group).result()
    for name in "first", "second":
        loaded = network().state_dict()
        checkpoint.load(loaded, checkpoint_id=path / name, process_group=group)
        torch.testing.assert_close(loaded, whole(state), rtol=0, atol=0)
        yield loaded


@compared
def functional_collectives(group):
    yield functional.all_reduce(values(4), "max", group) + 0
    yield functional.all_gather_tensor(values(4), 0, group) + 0
    yield functional.reduce_scatter_tensor(values(size * 2), "sum", 0, group) + 0
    yield functional.all_to_all_single(values(size * 2), None, None, group) + 0
    yield functional.broadcast(values(4), 1, group) + 0


@checked
def device_mesh():
    mesh = init_device_mesh("cpu", (2, size // 2), mesh_dim_names=("rows", "columns"))
    assert dist.get_backend(mesh.get_group("rows")) == "coord"
    total = sum(values(4, 6, of=other) for other in range(size))
    tensor = DTensor.from_local(values(4, 6), mesh, [Partial(), Partial()])
    for placements in [Shard(0), Shard(1)], [Shard(1), Shard(0)], [Replicate(), Shard(0)]:
        tensor = tensor.redistribute(mesh, placements)
        assert torch.equal(tensor.full_tensor(), total)


def run(case):
    faulthandler.dump_traceback_later(PATIENCE, exit=True)  # torchrun's workers would outlive the test
    try:
        case()
    except Exception:
        traceback.print_exc()
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    directory = Path(sys.argv[1])
    dist.init_process_group("coord", timeout=timedelta(seconds=PATIENCE))
    rank, size, gloo = dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo")
    outcomes = {name: run(case) for name, case in CASES.items()}
    (directory / f"outcomes.{rank}").write_text(json.dumps(outcomes))
    dist.barrier(gloo)
    dist.destroy_process_group()

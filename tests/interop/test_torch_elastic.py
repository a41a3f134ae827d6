"""coordclient.torch.Elastic, held to a plain loop in one process over the same batches."""

import re
import shutil

import pytest
from harness import ROOT
from manual import example
from torch_forked import HERE, PACKAGE, python

SHRINK, REPLACE = ("--on-failure", "shrink"), ("--on-failure", "replace")
START = """
import os, signal, time, coordclient, numpy as np, torch
from coordclient.torch import Elastic
from elastic_parts import *
torch.manual_seed(0 if STARTED_AS == 0 else os.getpid())
dataset, model = make_dataset(), make_model()
"""
ADAM = """
optimizer = torch.optim.NAdam(model.parameters(), lr=0.02)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(step / 30))
"""
PLAIN = """
losses = []
for epoch in range(4):
    for inputs, targets in plain_batches(dataset, epoch):
        optimizer.zero_grad()
        loss = loss_fn(model(inputs), targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
report(model, dataset, losses=losses)
"""
ELASTIC = """
with coordclient.join() as group:
    signal.signal(signal.SIGTERM, group.retire)
    log = {"losses": []}
    reach("joined")
    job = Elastic(group, model, optimizer, extras=[scheduler, log])
    reach("made")
    for inputs, targets in job.batches(dataset, batch_size=50, epochs=4, seed=3, **eval(os.getenv("OPTIONS", "{}"))):
        optimizer.zero_grad()
        loss = loss_fn(model(inputs), targets)
        loss.backward()
        reach(job.steps)
        if job.step(loss, clip=0.2):
            scheduler.step()
            log["losses"].append(job.loss)
            reach(f"after{job.steps}")
    reach("end")
    assert (job.epoch, job.steps) == (4, 20)
    report(model, dataset, **log)
"""
USUAL = START + ADAM + ELASTIC


def plain(jobs, program):
    return jobs.start(program, 1)[0].result()


def assert_same(workers, expected, within=1e-11):
    results = [worker.result() for worker in workers]
    assert all(found == results[0] for found in results)
    assert results[0].keys() == expected.keys()
    for name, value in expected.items():
        assert results[0][name] == pytest.approx(value, abs=within, rel=0), name


def survivors(jobs, workers, policy, *victims):
    """Waits for the victims' deaths, in this order, and replaces them if that is the policy."""
    alive = [worker for rank, worker in enumerate(workers) if rank not in victims]
    for rank in victims:
        assert workers[rank].wait() == -9, workers[rank].log
        if policy == REPLACE:
            alive.append(jobs.add(COORD_RANK=rank))
    return alive


@pytest.fixture
def usual(jobs):
    expected = plain(jobs, START + ADAM + PLAIN)
    assert expected["losses"][-2] < expected["losses"][0]
    return expected


@pytest.mark.parametrize(
    "size, options", [(1, {}), (3, {}), (3, {"micro_batches": 3}), (2, {"num_workers": 2, "micro_batches": 2})], ids=str
)
def test_any_number_of_workers_gives_the_plain_loops_model(jobs, usual, size, options):
    assert_same(jobs.start(USUAL, size, OPTIONS=options), usual)


@pytest.mark.parametrize(
    "jobs, policy, options",
    [
        ("torch", SHRINK, {}),
        ("torch", REPLACE, {}),
        ("torch", SHRINK, {"num_workers": 1, "micro_batches": 2}),
        ("torch_old", REPLACE, {}),
    ],
    indirect=["jobs"],
    ids=str,
)
def test_two_of_four_die_in_mid_step(jobs, usual, policy, options):
    workers = jobs.start(USUAL, 4, *policy, KILL="0@7 2@14", OPTIONS=options)
    assert_same(survivors(jobs, workers, policy, 0, 2), usual)


@pytest.mark.parametrize("policy", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize("place", ["joined", "made", "0", "after20"])
def test_a_death_before_the_first_step_or_after_the_last(jobs, usual, policy, place):
    assert_same(survivors(jobs, jobs.start(USUAL, 3, *policy, KILL=f"1@{place}"), policy, 1), usual)


def test_a_replacement_that_comes_when_training_is_over(jobs, usual):
    """The others have not yet left when it joins, and never recover."""
    program = USUAL + "    while not os.path.exists('leave'): time.sleep(0.01)\n"
    workers = jobs.start(program, 2, *REPLACE, KILL="1@end")
    assert workers[1].wait() == -9
    late = jobs.add(COORD_RANK=1)
    jobs.daemon.wait_job(jobs.job, lambda job: str(late.pid) in str(job))
    (jobs.directory / "leave").touch()
    assert_same(workers[:1], usual)
    assert late.wait() == 0 or "succeeded" in late.log or "finish" in late.log, late.log
    jobs.daemon.wait_job(jobs.job, state="succeeded")


def test_a_death_ends_a_job_whose_policy_is_to_fail(jobs):
    assert "rank 1" in jobs.start(USUAL, 2, KILL="1@7")[0].error()


def test_an_exception_in_the_body_is_that_workers_death(jobs, usual):
    program = USUAL.replace("reach(job.steps)", "assert (STARTED_AS, job.steps) != (1, 7)")
    workers = jobs.start(program, 3, *SHRINK)
    assert "AssertionError" in workers[1].error()
    assert_same(workers[::2], usual)


def test_one_worker_retires_and_another_arrives(jobs, usual):
    wait = "while job.steps == 11 and not os.path.exists('go'): say('waiting'); time.sleep(0.01)"
    program = USUAL.replace("reach(job.steps)", f"reach(job.steps)\n        {wait}")
    workers = jobs.start(program, 2, *SHRINK, "--max-size", 3, RETIRE="1@2")
    workers[0].wait_log("waiting")
    assert workers[1].wait() == 0
    late = jobs.add()
    jobs.daemon.wait_job(jobs.job, lambda job: str(late.pid) in str(job))
    (jobs.directory / "go").touch()
    assert_same([workers[0], late], usual)


def test_a_checkpoint_resumes_on_other_workers_but_not_with_other_settings(jobs, usual, tmp_path):
    options = "--checkpoint-dir", tmp_path / "saved", "--checkpoint-interval", 0.001
    assert jobs.start(USUAL, 2, *options, KILL="1@13")[0].wait() == 1
    for old, new, cause in [
        ("seed=3", "seed=4", "seed (4 and 3)"),
        ("make_dataset()", "make_dataset(1)", "the data set's rows"),
        ("epochs=4", "epochs=0", "past the 0 epochs"),
        ("NAdam", "Adam", "the optimizer (Adam and NAdam)"),
        ("lr=0.02", "lr=0.03", "param_groups[0]['lr'] (0.03 and 0.02)"),
    ]:
        assert cause in jobs.start(USUAL.replace(old, new), 1, *options)[0].error()
    assert_same(jobs.start(USUAL, 3, *options, KILL="0@0"), usual)  # it never comes to step 0


def test_a_checkpoint_of_format_1_resumes(jobs, usual, tmp_path):
    """The file is from a job of USUAL that was killed in step 13. Every later release must read it."""
    shutil.copytree(HERE / "elastic_format_1", tmp_path / "saved")
    assert_same(jobs.start(USUAL, 2, "--checkpoint-dir", tmp_path / "saved", KILL="0@0"), usual)


@pytest.mark.parametrize(
    "commit, cause",
    [
        ("b'weights'", "not made by Elastic"),
        ("b'coordclient.torch.Elastic 2\\n\\n'", "a later release"),
        ("b'coordclient.torch.Elastic 1\\n{}\\n' + file.getvalue()", "Weights only load failed"),
    ],
)
def test_a_foreign_checkpoint_is_refused_and_runs_no_code(jobs, tmp_path, commit, cause):
    writer = f"""
        import io, os, coordclient, torch
        class Marker:
            def __reduce__(self):
                return os.mkdir, ("ran",)
        torch.save(Marker(), file := io.BytesIO())
        with coordclient.join() as group:
            group.recover()
            group.commit({commit})
    """
    assert jobs.start(writer, 1, "--checkpoint-dir", tmp_path / "saved")[0].wait() == 0
    assert cause in jobs.start(USUAL, 1, "--checkpoint-dir", tmp_path / "saved")[0].error()
    assert not (tmp_path / "ran").exists()


ODD_MODEL = """
class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied, self.rare, self.unused, self.frozen = (nn.Linear(6, 6) for _ in range(5))
        self.tied.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.sparse, self.both = nn.Embedding(9, 6, sparse=True), nn.Embedding(9, 6, sparse=True)
        self.phase = nn.Parameter(torch.randn(3, dtype=torch.complex128))
        self.turned = nn.Parameter(torch.randn(6, 2).t())

    def forward(self, x):
        words = (x[:, 0].abs() * 3).long().clamp(max=8)
        y = self.tied(self.first(self.frozen(x)).tanh()) + self.sparse(words) + self.both(words)
        if (rare := x[:, :1] > 1.8).any():
            y = y + rare * self.rare(x) * self.both.weight[0]
        return (y @ self.turned.t()).mean(1, keepdim=True) * self.phase.abs().mean()

model, scale = Odd(), nn.Parameter(torch.ones(1))
sparse = [model.sparse.weight, model.both.weight]
others = [scale, *(each for name, each in model.named_parameters() if not name.startswith(("sparse", "both")))]
optimizer = torch.optim.SGD([{"params": others, "momentum": 0.5, "weight_decay": 0.1}, {"params": sparse}], lr=0.02)

def backward(inputs, targets):
    counted = targets > 0  # as a loss over tokens leaves out padding
    ((model(inputs) * scale - targets)[counted] ** 2).mean().backward()
    return counted.sum()
"""


def test_unused_frozen_tied_sparse_and_complex_parameters_with_weights(jobs):
    reference = """
for epoch in range(3):
    for batch in plain_batches(dataset, epoch, 20, drop_last=True):
        optimizer.zero_grad()
        backward(*batch)
        optimizer.step()
    model.frozen.requires_grad_(True)
report(model, dataset, scale=scale.item())
"""
    program = """
def check():
    assert model.sparse.weight.grad.is_sparse and model.unused.weight.grad is None

with coordclient.join() as group:
    job = Elastic(group, model, optimizer)
    thaw = lambda: model.frozen.requires_grad_(True)
    for batch in job.batches(dataset, 20, epochs=3, seed=3, drop_last=True, micro_batches=2, after_epoch=thaw):
        weight = backward(*batch)
        reach(job.steps)
        job.step(weight=weight, clip=check)
    report(model, dataset, scale=scale.item())
"""
    expected = plain(jobs, START + ODD_MODEL + reference)
    workers = jobs.start(START + ODD_MODEL + program, 3, *REPLACE, KILL="0@14")
    assert_same(survivors(jobs, workers, REPLACE, 0), expected)


def test_mixed_types(jobs):
    start = """
model = nn.ModuleList(nn.Linear(6, 1).to(kind) for kind in (torch.float64, torch.float32, torch.bfloat16, torch.half))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
def backward(inputs, targets):
    optimizer.zero_grad()
    sum(loss_fn(part(inputs.to(part.weight.dtype)).double(), targets) for part in model).backward()
"""
    reference = "for batch in plain_batches(dataset, 0):\n backward(*batch); optimizer.step()\nreport(model)"
    program = """
with coordclient.join() as group:
    job = Elastic(group, model, optimizer)
    for batch in job.batches(dataset, 50, seed=3):
        backward(*batch)
        job.step()
    report(model)
"""
    expected, workers = plain(jobs, START + start + reference), jobs.start(START + start + program, 3)
    assert_same(workers, expected, within=0.01)
    assert workers[0].result()["model"][:7] == pytest.approx(expected["model"][:7], abs=1e-12)
    assert workers[0].result()["model"][7:14] == pytest.approx(expected["model"][7:14], abs=1e-6)


def test_batch_norm_and_dropout_leave_all_ranks_with_one_model(jobs):
    program = """
model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
with coordclient.join() as group:
    def evaluate():
        model.eval()
        assert len(set(group.allgather(model(dataset.tensors[0]).sum().item()))) == 1

    job = Elastic(group, model, optimizer)
    for inputs, targets in job.batches(dataset, 50, epochs=3, seed=3, after_epoch=evaluate):
        assert model.training
        loss_fn(model(inputs), targets).backward()
        reach(job.steps)
        job.step()
    report(model, batches=model[1].num_batches_tracked.item())
"""
    workers = survivors(jobs, jobs.start(START + program, 4, *REPLACE, KILL="0@8"), REPLACE, 0)
    assert_same(workers, {**workers[0].result(), "batches": 15})


BY_EPOCH = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
def backward(inputs, targets):
    optimizer.zero_grad()
    loss_fn(model(inputs), targets).backward()
"""
PLAIN_BY_EPOCH = """
for epoch in range(3):
    for number, batch in enumerate(plain_batches(dataset, epoch), 1):
        backward(*batch)
        optimizer.step()
        if number == int(os.getenv("STEPS", 0)):
            break
    scheduler.step()
report(model, dataset)
"""


@pytest.mark.parametrize("policy", [SHRINK, REPLACE], ids=["shrink", "replace"])
def test_evaluating_saving_and_stopping_after_an_epoch(jobs, policy):
    program = """
with coordclient.join() as group:
    def after_epoch():
        scheduler.step()
        reach(f"epoch{job.epoch}")
        assert group.allreduce(1) == group.size
        if group.rank == 0:
            torch.save(model.state_dict(), "model.pt")
            return torch.tensor(job.epoch) == 3

    job = Elastic(group, model, optimizer, extras=[scheduler])
    for batch in job.batches(dataset, 50, epochs=9, seed=3, after_epoch=after_epoch):
        backward(*batch)
        job.step()
    model.load_state_dict(torch.load("model.pt"))
    report(model, dataset)
"""
    expected = plain(jobs, START + BY_EPOCH + PLAIN_BY_EPOCH)
    workers = jobs.start(START + BY_EPOCH + program, 3, *policy, KILL="1@epoch1 0@epoch3")
    assert_same(survivors(jobs, workers, policy, 1, 0), expected)


@pytest.mark.parametrize("policy", [SHRINK, REPLACE], ids=["shrink", "replace"])
@pytest.mark.parametrize("steps", [0, 3], ids=["whole", "break"])
def test_an_outer_loop_over_epochs(jobs, policy, steps):
    program = """
with coordclient.join() as group:
    job = Elastic(group, model, optimizer, extras=[scheduler])
    for epoch in range(3):
        for batch in job.batches(dataset, 50, seed=3):
            backward(*batch)
            reach(job.steps)
            if job.step() and job.steps == (epoch + 1) * int(os.getenv("STEPS", 0)):
                break
        reach(f"epoch{epoch}")
        scheduler.step()
    report(model, dataset)
"""
    program = (START + BY_EPOCH + program).replace('int(os.getenv("STEPS", 0))', str(steps))
    expected = jobs.start(START + BY_EPOCH + PLAIN_BY_EPOCH, 1, STEPS=steps)[0].result()
    workers = jobs.start(program, 4, *policy, KILL="0@epoch0 2@epoch1 1@7" if steps else "0@epoch0 2@epoch1 1@12")
    assert_same(survivors(jobs, workers, policy, 0, 2, 1), expected)


@pytest.mark.parametrize("loop", ["for _ in range(job.epoch, EPOCHS)", "while job.epoch < EPOCHS"])
def test_an_outer_loop_by_the_jobs_epoch_is_resumed_and_replaced(jobs, tmp_path, loop):
    program = f"""
with coordclient.join() as group:
    job, EPOCHS = Elastic(group, model, optimizer, extras=[scheduler]), int(os.environ["EPOCHS"])
    {loop}:
        for batch in job.batches(dataset, 50, seed=3):
            backward(*batch)
            reach(job.steps)
            job.step()
        scheduler.step()
    report(model, dataset)
"""
    program, options = START + BY_EPOCH + program, (*REPLACE, "--checkpoint-dir", tmp_path / "saved")
    expected = plain(jobs, START + BY_EPOCH + PLAIN_BY_EPOCH)
    jobs.start(program, 1, *options, EPOCHS=2)[0].result()
    workers = jobs.start(program, 2, *options, EPOCHS=3, KILL="0@9 1@12")  # it has the first run's last step
    assert workers[1].wait() == -9
    assert_same([workers[0], jobs.add(COORD_RANK=1, EPOCHS=3)], expected)
    for old, new, cause in [
        ("seed=3", "seed=3, epochs=2", "went on to a later loop after 1"),
        ("optimizer, 0.5", "optimizer, 0.6", "extras[0]['gamma'] (0.6 and 0.5)"),
    ]:
        assert cause in jobs.start(program.replace(old, new), 1, *options, EPOCHS=3)[0].error()


def test_a_scaler_dropped_rows_and_a_new_group_of_parameters(jobs):
    start = """
optimizer, scaler = torch.optim.SGD(model[2].parameters(), lr=0.1, momentum=0.9), torch.amp.GradScaler("cpu")
def collate(rows):
    return torch.utils.data.default_collate([row for row in rows if row[0][0] > -1] or rows)
def thaw(epoch):
    if epoch == 1:
        optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.05})
"""
    reference = """
for epoch in range(3):
    for inputs, targets in plain_batches(dataset, epoch, collate_fn=collate):
        model.zero_grad()
        loss_fn(model(inputs), targets).backward()
        nn.utils.clip_grad_norm_([each for group in optimizer.param_groups for each in group["params"]], 0.5)
        optimizer.step()
    thaw(epoch + 1)
report(model)
"""
    program = """
with coordclient.join() as group:
    job = Elastic(group, model, optimizer, extras=[scaler])
    after = lambda: (thaw(job.epoch), reach(f"epoch{job.epoch}"))
    for inputs, targets in job.batches(dataset, 50, epochs=3, seed=3, collate_fn=collate, after_epoch=after):
        scaler.scale(loss_fn(model(inputs), targets)).backward()
        reach(job.steps)
        job.step(clip=0.5)
    report(model)
"""
    expected = plain(jobs, START + start + reference)
    workers = jobs.start(START + start + program, 3, *REPLACE, KILL="1@epoch1 0@12")
    assert_same(survivors(jobs, workers, REPLACE, 1, 0), expected)


def test_ranks_draw_their_own_numbers_but_share_an_update_and_the_statistics_at_a_break(jobs):
    program = """
import random
torch.manual_seed(0), np.random.seed(0), random.seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
optimizer, drawn = torch.optim.SGD(model.parameters(), lr=0.05), []
with coordclient.join() as group:
    job = Elastic(group, model, optimizer)
    for inputs, targets in job.batches(dataset, 50, epochs=3):
        drawn += torch.rand(1).item(), np.random.rand(), random.random()
        loss_fn(model(inputs), targets).backward()
        if job.step(clip=lambda: model[0].bias.grad.add_(torch.randn(8))) and job.steps == 8:
            break
    assert len(set(group.allgather(np.array(drawn)).flat)) == 2 * 3 * 8
    report(model, later=torch.rand(1).item())
"""
    workers = jobs.start(START + program, 2)
    assert_same(workers, workers[0].result())


# Each loss, of 10 rows out of 20, with its weight and words of its verdict.
LOSSES = [
    ("F.mse_loss(out, y)", None, ""),
    ("F.mse_loss(out, y, reduction='sum') / len(y)", None, ""),
    ("F.cross_entropy(out, k, label_smoothing=0.1) + F.cross_entropy(out, y.softmax(1))", None, ""),
    ("F.kl_div(out, y.abs(), reduction='batchmean')", None, ""),
    ("F.l1_loss(out, y) + 0.1 * sum(each.square().sum() for each in model.parameters())", None, ""),
    ("(out - y).square().mean(0).sum() + (out - y).square().sum(-1).mean()", None, ""),
    ("torch.stack([F.mse_loss(out, y), F.huber_loss(out, y)]).mean()", None, ""),
    ("F.mse_loss(torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False), y)", None, ""),
    ("F.mse_loss(torch.utils.checkpoint.checkpoint(torch.tanh, out, use_reentrant=True), y)", None, ""),
    ("F.cross_entropy(out, k, ignore_index=0, label_smoothing=0.1)", 6, ""),
    ("F.cross_entropy(out, k, weight=torch.tensor([1.0, 2, 4]))", 22, ""),
    ("F.binary_cross_entropy_with_logits(out, y, reduction='sum')", None, "sums over"),
    ("0.5 * (out - y).square().sum()", None, "sums over"),
    ("F.mse_loss(out, y) - 0.5 * out.exp().sum()", None, "sums over"),
    ("F.cross_entropy(out, k, reduction='sum') / 20", None, "divided by 20"),
    ("F.cross_entropy(out, k, weight=torch.tensor([1.0, 2, 4]))", None, "22 here"),
    ("F.cross_entropy(out, k.where(k > 0, -100))", None, "6 here"),
    ("(out - y)[k > 0].square().mean()", None, "divided by 18"),
    ("(out[:, 0] * (k > 0)).sum() / (k > 0).sum()", None, "divided by 6"),
    ("F.cross_entropy(out, k, ignore_index=0) + F.mse_loss(out, y)", 7, "a term of the loss is not"),
]


@pytest.mark.parametrize("jobs", ["torch", "torch_old"], indirect=True)
def test_which_losses_are_means(jobs):
    program = f"""
        import json, warnings, torch, torch.utils.checkpoint, torch.nn.functional as F
        from coordclient.torch._loss_watch import LossWatch
        warnings.simplefilter("error", RuntimeWarning)
        model = torch.nn.Sequential(torch.nn.Linear(4, 10), torch.nn.Linear(10, 3))
        x, y, k = torch.randn(10, 4), torch.randn(10, 3), torch.arange(10) % 3
        verdicts, backward = [], torch.autograd.backward
        for loss, weight, _ in {LOSSES}:
            watch, out = LossWatch(model), model(x)
            watch.begin_batch()
            eval(loss).backward()
            try:
                verdicts.append(watch.mistake(10, 20, weight, 1) or "")
            except RuntimeWarning as warning:
                verdicts.append(str(warning))
            watch.end_batch()
        assert torch.autograd.backward is backward
        print(json.dumps(verdicts))
    """
    for (loss, _, words), verdict in zip(LOSSES, plain(jobs, program), strict=True):
        assert words in verdict and bool(words) == bool(verdict), (loss, verdict)


SIMPLE = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with coordclient.join() as group:
    job = Elastic(group, model, optimizer)
    for inputs, targets in job.batches(dataset, batch_size=50, epochs=2, seed=3):
        loss = loss_fn(model(inputs), targets)
        loss.backward()
        job.step()
"""
SCHEDULERS = "torch.optim.lr_scheduler"
MISTAKES = {
    "own step": ("job.step()", "optimizer.step()", "call job.step() in its place"),
    "both steps": ("job.step()", "job.step(); optimizer.step()", "call job.step() in its place"),
    "no step": ("job.step()", "pass", "call job.step() once for each batch"),
    "two steps": ("job.step()", "job.step(); job.step()", "call job.step() once for each batch"),
    "no backward": ("loss.backward()", "pass", "no rank has a gradient"),
    "local clip": ("job.step()", "nn.utils.clip_grad_norm_(model.parameters(), 1); job.step()", "job.step(clip="),
    "new gradient": ("job.step()", "bias = model[0].bias; bias.grad = bias.grad.sign(); job.step()", "job.step(clip="),
    "scheduler": ("with ", f"s = {SCHEDULERS}.StepLR(optimizer, 1)\nwith ", "extras=[scheduler]"),
    "plateau": ("    for ", f"    s = {SCHEDULERS}.ReduceLROnPlateau(optimizer)\n    for ", "extras=[scheduler]"),
    "local rate": ("job.step()", "job.step(); optimizer.param_groups[0]['lr'] = loss.item() + group.rank", "differ"),
    "unsafe extra": ("optimizer)", "optimizer, extras=[{'a': range(3)}])", "extras[0]['a'] is of type range"),
    "seeds": ("seed=3", "seed=group.rank", "seed (0 and 1)"),
    "epochs": ("epochs=2", "epochs=2 + group.rank", "epochs (2 and 3)"),
    "batch sizes": ("=50", "=50 + group.rank", "batch_size (50 and 51)"),
    "lengths": ("(dataset,", "(make_dataset(rows=99 + group.rank),", "number of rows (99 and 100)"),
    "splits": ("(dataset,", "(torch.utils.data.random_split(dataset, [0.8, 0.2])[0],", "the data set's rows"),
    "loader": ("(dataset,", "(plain_batches(dataset, 0),", "not DataLoader"),
    "empty": ("(dataset,", "([],", "0 rows gives no batch"),
    "lone break": ("job.step()", "job.step()\n        if group.rank: break", "must `break` in the same step"),
    "sum": ("targets)\n", "targets, reduction='sum')\n", "the loss sums over this rank's rows"),
    "divided": ("seed=3):\n        loss = loss_fn(model(inputs), targets)",
                "micro_batches=3):\n        loss = loss_fn(model(inputs), targets) / 3", "leave out `/ 3`"),
    "scaler": ("with ", "s = torch.amp.GradScaler('cpu')\nwith ", "GradScaler is not among the extras"),
    "average": ("with ", "a = torch.optim.swa_utils.AveragedModel(model)\nwith ", "AveragedModel is not among"),
    "two jobs": ("    for ", "    Elastic(group, model, optimizer)\n    for ", "a job has one Elastic"),
    "used up": ("job.batches(dataset, batch_size=50, epochs=2, seed=3)",
                "(x for loop in [job.batches(dataset, 50)] * 2 for x in loop)", "used up"),
    "ddp": ("    job =", "    torch.distributed.init_process_group('gloo', f'file://{os.getcwd()}/{group.rank}', "
            "rank=0, world_size=1)\n    model = nn.parallel.DistributedDataParallel(model)\n    job =",
            "without DistributedDataParallel"),
}  # fmt: skip


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(jobs, mistake):
    old, new, cause = MISTAKES[mistake]
    assert SIMPLE.count(old) == 1
    assert cause in jobs.start(START + SIMPLE.replace(old, new), 2, GLOO_SOCKET_IFNAME="lo")[0].error()


def test_a_break_out_of_a_failed_step_fails_the_job(jobs):
    program = SIMPLE.replace("job.step()", "reach(job.steps); job.step(); break")
    jobs.start(START + program, 2, *SHRINK, KILL="1@0")
    assert "only if job.step() returned True" in str(jobs.daemon.wait_job(jobs.job, state="failed"))


def test_random_augmentation_and_a_collate_function(jobs):
    program = """
class Noisy:
    def __len__(self):
        return 7
    def __getitem__(self, index):
        return {"index": index, "noise": torch.rand(1) + np.random.rand()}

optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with coordclient.join() as group:
    job, seen = Elastic(group, model, optimizer), np.zeros(7, int)
    for indices in job.batches(Noisy(), 6, collate_fn=lambda rows: [row["index"] for row in rows], num_workers=1):
        seen[indices[: job.rows]] += 1
        model(dataset.tensors[0][indices]).mean().backward()
        job.step()
    print(group.allreduce(seen).tolist())
"""
    assert [worker.result() for worker in jobs.start(START + program, 4)] == [[1] * 7] * 4


def test_the_manuals_example(daemon):
    run = "run", "-n", 2, *SHRINK, "--", python(), "-c", example("elastic", "import coordclient")
    losses = re.findall(r"epoch \d: loss (\S+)", daemon.ctl(*run, env=PACKAGE, timeout=120).stdout)
    assert len(losses) == 4 and float(losses[-1]) < float(losses[0]) / 2


def test_fashion_mnist_through_kills(jobs):
    """The example's own code, which dies in its loss function."""
    program = f"""
        import contextlib, io, itertools, json, runpy, sys, torch
        from elastic_parts import reach
        torch.set_default_dtype(torch.float32)
        calls, cross_entropy = itertools.count(), torch.nn.functional.cross_entropy
        torch.nn.functional.cross_entropy = lambda *batch: reach(next(calls)) or cross_entropy(*batch)
        sys.argv[1:] = "--epochs 2 --rows 3000".split()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path("{ROOT}/client/examples/fashion_cnn.py", run_name="__main__")
        print(json.dumps(output.getvalue()))
    """
    workers = jobs.start(program, 3, *SHRINK, KILL="0@9 2@35")
    (last,) = survivors(jobs, workers, SHRINK, 0, 2)
    assert float(re.search(r"epoch 2: .* accuracy (\S+)", last.result())[1]) > 0.72

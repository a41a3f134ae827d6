"""A job that lost every worker resumes from its checkpoints."""

import gzip
import os
import shutil
import struct
import sys
import zlib

import pytest
from harness import ROOT, Code, together
from survivors import agreed, start, team, totals, write_lines


@pytest.fixture
def records(tmp_path):
    return write_lines(tmp_path / "data", 500)


@pytest.fixture
def create(daemon, tmp_path, records):
    options = ["--input", tmp_path / "data", "--checkpoint-dir", tmp_path / "new/dir", "--checkpoint-interval", 0.001]
    return lambda size, *more: daemon.create(size, *options, *more)


@pytest.fixture
def history(daemon, create, tmp_path):
    """The checkpoints of a job that was killed, oldest first, each with its state."""
    workers = team(daemon, create(3), 3)
    states = {}
    while len(states) < 4:
        agreed(workers, "step 1")
        state = agreed(workers, "commit")
        states.setdefault(max((tmp_path / "new/dir").iterdir()), state)
    for worker in workers:
        worker.kill()
    assert sorted((tmp_path / "new/dir").iterdir()) == list(states)[-2:]
    return list(states.items())[-2:]


def resume(daemon, job, size):
    workers = [start(daemon, job, "recover") for _ in range(size)]
    return [worker.joined() for worker in workers]


@pytest.mark.parametrize(("size", "tasks"), [(3, 1), (2, 3)])
def test_a_new_job_resumes_at_any_size(daemon, create, history, records, size, tasks):
    workers = resume(daemon, create(size, "--tasks", tasks), size)
    assert agreed(workers) == history[-1][1]
    assert agreed(workers, "run 50 2")[:3] == totals(records, 2)


def test_replacements_of_all_workers_resume_the_same_job(daemon, create):
    job = create(2, "--on-failure", "replace")
    workers = team(daemon, job, 2)
    agreed(workers, "step 9")
    committed = agreed(workers, "commit")
    for worker in workers:
        worker.kill()
    assert agreed(resume(daemon, job, 2)) == committed


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"!", lambda data: b""])
def test_a_torn_file_is_passed_over(daemon, create, history, damage):
    (_, older), (newest, _) = history
    newest.write_bytes(damage(newest.read_bytes()))
    assert agreed(resume(daemon, create(3), 3)) == older


def refusal(daemon, job):
    message, *others = {worker.error(Code.CHECKPOINT) for worker in resume(daemon, job, 2)}
    assert not others and daemon.wait_job(job, state="failed")["cause"]["message"] == message
    return message


def test_only_torn_files_are_refused_and_kept(daemon, create, history):
    for path, _ in history:
        path.write_bytes(b"torn")
    assert "is damaged" in refusal(daemon, create(2, "--on-failure", "replace"))
    assert all(path.exists() for path, _ in history)


def test_a_checkpoint_of_other_input_is_refused(daemon, create, history, tmp_path):
    write_lines(tmp_path / "data", 501)
    assert f"{history[-1][0]} is a checkpoint of other input" in refusal(daemon, create(2))


def test_input_that_was_fetched_again_resumes_wherever_it_is(daemon, history, records, tmp_path):
    shutil.copyfile(tmp_path / "data", tmp_path / "again")
    workers = resume(
        daemon, daemon.create(2, "--input", tmp_path / "again", "--checkpoint-dir", tmp_path / "new/dir"), 2
    )
    assert agreed(workers) == history[-1][1]
    assert agreed(workers, "run 50 2")[:3] == totals(records, 2)


def test_other_bytes_are_refused_even_with_the_same_size_and_time(daemon, create, history, tmp_path):
    path = tmp_path / "data"
    before = path.stat()
    path.write_bytes(b"!" + path.read_bytes()[1:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    message = refusal(daemon, create(2))
    assert "differ in their bytes" in message and "remove" not in message


def test_a_directory_that_cannot_be_made_is_named(daemon, create, tmp_path):
    (tmp_path / "new").write_text("a file")
    assert f"cannot use {tmp_path}/new/dir" in refusal(daemon, create(2))


def test_a_url_is_not_taken_for_a_local_directory(daemon):
    result = daemon.ctl("create", "-n", 1, "--checkpoint-dir", "s3://bucket/run", status=2)
    assert "--checkpoint-dir must be a local path, not 's3://bucket/run'" in result.stderr


def test_a_model_of_another_size_is_pointed_to_the_checkpoints(daemon, create, history, tmp_path):
    worker = start(daemon, create(1), "recover 8").joined()
    assert worker.error(Code.ARGUMENT).endswith(f"remove the checkpoints in {tmp_path}/new/dir")


def checkpoint(version, state):
    """Commit 7 of a job without input, laid out as docs/recovery.md says."""
    rest = struct.pack("<6Q", 0, 7, 0, len(state), 0, 0) + bytes(8 * (version - 1)) + state
    return b"COORDCKP" + struct.pack("<2Q", version, zlib.crc32(rest)) + rest


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_format_opens_and_a_later_one_is_refused(daemon, tmp_path, version):
    path = tmp_path / f"commit-{7:020}"
    path.write_bytes(checkpoint(version, struct.pack("=4Qd", 2, 30, 400, 0, 0.5)))
    workers = resume(daemon, job := daemon.create(2, "--checkpoint-dir", tmp_path), 2)
    assert agreed(workers) == (2, 30, 400, "0x1p-1", 0)
    together(workers, "leave")
    daemon.wait_job(job, state="succeeded", commit=7)
    path.write_bytes(checkpoint(4, b""))
    assert "has format 4" in refusal(daemon, daemon.create(2, "--checkpoint-dir", tmp_path))


@pytest.mark.parametrize(
    ("size", "before", "after"),
    [
        (3, "--shuffle 1", "--shuffle 1"),
        (2, "--shuffle 1 --balance", "--shuffle 1 --tasks 3"),
        (3, "--shuffle 1", "--shuffle 2 --shuffle-window 64K"),
        (3, "--shuffle 1 --balance", ""),
        (3, "--balance", "--shuffle 1 --balance"),
    ],
)
def test_a_pass_is_finished_whatever_the_new_job_says_of_its_order(daemon, tmp_path, size, before, after):
    records = write_lines(tmp_path / "data", 6000)
    options = "--input", tmp_path / "data", "--checkpoint-dir", tmp_path / "kept"
    workers = team(daemon, daemon.create(3, *options, *before.split()), 3)
    together(workers, lambda worker: f"step {[1500, 100, 300][worker.rank]}")
    committed = agreed(workers, "commit")  # the first is always written
    for worker in workers:
        worker.kill()
    workers = resume(daemon, daemon.create(size, *options, *after.split()), size)
    assert agreed(workers) == committed
    assert agreed(workers, "run 300 2")[:3] == totals(records, 2)


def write_sample_input(directory):
    """The input of the stored checkpoints."""
    records = [b"%d " % number + b"x" * (number * 7 % 31) for number in range(9000)]
    plain, packed = (b"".join(record + b"\n" for record in part) for part in (records[:8000], records[8000:]))
    directory.mkdir()
    (directory / "plain").write_bytes(plain)
    (directory / "packed.gz").write_bytes(gzip.compress(packed, compresslevel=0))
    return records


@pytest.mark.parametrize(
    ("sample", "size", "order", "bits"),
    [
        ("checkpoint-1", 3, "", "0x1.51591bc2bbf46p+37"),
        ("checkpoint-1", 2, "--shuffle 5 --balance", None),
        ("checkpoint-2", 3, "--shuffle 5 --shuffle-window 64K", "0x1.89f19b71daeb2p+37"),
        ("checkpoint-2", 2, "", None),
    ],
)
def test_stored_checkpoints_resume_in_mid_pass(daemon, tmp_path, sample, size, order, bits):
    """Both are of three unequal ranks on host "here". The first is from release 0.1.0. The second was made with
    --balance and the order above, in mid-window and after moves. If this fails, users' checkpoints are misread too."""
    records = write_sample_input(tmp_path / "data")
    options = "--input", tmp_path / "data", "--checkpoint-dir", tmp_path / "kept", *order.split()
    [worker] = team(daemon, daemon.create(1, *options), 1)
    worker.do("commit")
    worker.kill()
    [path] = (tmp_path / "kept").iterdir()
    stored = (ROOT / "tests/system/states" / sample).read_bytes()
    rest = path.read_bytes()[24:32] + stored[32:]  # the input's digest covers its paths
    path.unlink()
    number = int.from_bytes(stored[32:40], "little")
    path.with_name(f"commit-{number:020}").write_bytes(stored[:16] + struct.pack("<Q", zlib.crc32(rest)) + rest)
    job = daemon.create(size, *options)
    workers = [start(daemon, job, "recover", rank=rank, host="here") for rank in range(size)]
    assert agreed([worker.joined() for worker in workers]).records == 690 * number
    state = agreed(workers, "run 300 2")
    assert state[:3] == totals(records, 2) and bits in (None, state.bits)


FINISHES = """
import shutil, sys, coordclient
with coordclient.join() as group:
    state = group.recover()
    print(len(state))
    for _ in range(3):
        group.commit(state := state + b"x")
    if sys.argv[2:] and group.rank == 0:
        shutil.rmtree(sys.argv[1])
        open(sys.argv[1], "w").close()
"""


def test_a_job_that_succeeds_writes_its_last_commit(daemon, tmp_path):
    saved, package = tmp_path / "saved", {"PYTHONPATH": str(ROOT / "build/python")}
    run = "run", "-n", 2, "--checkpoint-dir", saved, "--", sys.executable, "-c", FINISHES, saved
    assert daemon.ctl(*run, env=package).stdout.split()[1::2] == ["0", "0"]
    assert daemon.ctl(*run, env=package).stdout.split()[1::2] == ["3", "3"]
    failed = daemon.ctl(*run, "spoil", env=package, status=1)
    assert "cannot write the checkpoint" in failed.stderr

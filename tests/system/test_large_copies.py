"""Input that is too large to read when it is listed: copies are accepted, and changes are not. The files are sparse."""

import os
import shutil

import pytest
from harness import ROOT, Code
from survivors import agreed, start, team
from test_checkpoints import refusal, resume

SIZE = 9 << 30
UNSAMPLED = 5000  # between the first two blocks of every sample
FORMAT = "--format", "fixed:1024"


def edit(path, offset, content=b"!"):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), content, offset)


def fetch(path, seconds=None):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"first")
    os.truncate(path, SIZE)
    if seconds:
        os.utime(path, (seconds, seconds))
    return path


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


@pytest.fixture
def link(tmp_path):
    """It stands for a path that leads to another disk on each host."""
    point(tmp_path / "data", fetch(tmp_path / "listed", 7.5))
    return tmp_path / "data"


def read_some(daemon, job):
    [worker] = team(daemon, job, 1)
    return agreed([worker], "step 3").records


def read_error(daemon, job):
    worker = start(daemon, job, "recover").joined()
    answer = worker.answer()
    if answer.code:
        assert answer.code == Code.INPUT
        return answer.text
    worker.send("step 3")
    return worker.error(Code.INPUT)


@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_a_plain_copy_is_accepted(daemon, tmp_path, link, has_checkpoints):
    copy = fetch(tmp_path / "copy")
    job = daemon.create(1, "--input", link, *FORMAT, *["--checkpoint-dir", tmp_path / "kept"] * has_checkpoints)
    point(link, copy)
    assert read_some(daemon, job) == 3


@pytest.mark.parametrize(("offset", "length"), [(0, 1), (SIZE - 1, 1), (SIZE // 7, SIZE // 1000)])
def test_a_copy_with_other_bytes_is_refused_also_after_a_restart(daemon, tmp_path, link, offset, length):
    edit(copy := fetch(tmp_path / "copy"), offset, b"!" * length)
    job = daemon.create(1, "--input", link, *FORMAT)
    daemon.stop()
    daemon.start()
    point(link, copy)
    assert "has other bytes" in read_error(daemon, job)


@pytest.mark.parametrize("change", ["listed edited", "copy edited", "copy edited and dated back", "older moved in"])
def test_a_change_that_no_sample_sees_is_refused_in_mid_job(daemon, tmp_path, link, change):
    copy = fetch(tmp_path / "copy", 1000)
    edit(older := fetch(tmp_path / "older"), UNSAMPLED)
    job = daemon.create(1, "--input", link, *FORMAT)
    if change.startswith("copy"):
        point(link, copy)
    if change == "older moved in":
        os.replace(older, tmp_path / "listed")
    else:
        edit(link, UNSAMPLED)
    if change.endswith("dated back"):
        os.utime(link, (1000, 1000))
    assert "has changed since it was listed, or is a copy that was made since" in read_error(daemon, job)


def test_a_folder_that_is_exchanged_between_passes_is_refused(daemon, tmp_path):
    for name, seconds in ("data", 100), ("older", 50):
        os.truncate(path := fetch(tmp_path / name / "part"), 65 << 20)
        edit(path, UNSAMPLED, name.encode())
        os.utime(path, (seconds, seconds))
    [worker] = team(daemon, daemon.create(1, "--input", tmp_path / "data", *FORMAT), 1)
    assert agreed([worker], "step 100000").records == 65 << 10
    assert agreed([worker], "step 1").passes == 1
    os.rename(tmp_path / "data", tmp_path / "gone")
    os.rename(tmp_path / "older", tmp_path / "data")
    worker.send("step 100000")
    assert "part has changed" in worker.error(Code.INPUT)


def create_with_stored(daemon, tmp_path, path):
    """The checkpoint is of one rank that has read 3 records of what `fetch` writes."""
    (tmp_path / "kept").mkdir()
    shutil.copyfile(ROOT / "tests/system/states/checkpoint-3", tmp_path / "kept" / f"commit-{1:020}")
    return daemon.create(2, "--input", path, *FORMAT, "--checkpoint-dir", tmp_path / "kept")


def test_a_checkpoint_resumes_after_its_input_was_fetched_again(daemon, tmp_path):
    options = *FORMAT, "--checkpoint-dir", tmp_path / "kept"
    [worker] = team(daemon, daemon.create(1, "--input", fetch(tmp_path / "data", 7), *options), 1)
    agreed([worker], "step 3")
    committed = agreed([worker], "commit")
    worker.kill()
    workers = resume(daemon, daemon.create(2, "--input", fetch(tmp_path / "again"), *options), 2)
    assert agreed(workers) == committed


def test_a_stored_checkpoint_knows_its_sample(daemon, tmp_path):
    """If this fails, the choice of blocks has changed, and users' checkpoints are refused too."""
    workers = resume(daemon, create_with_stored(daemon, tmp_path, fetch(tmp_path / "data")), 2)
    assert agreed(workers).records == 3


def test_a_checkpoint_refuses_a_sample_with_other_bytes(daemon, tmp_path):
    edit(path := fetch(tmp_path / "data"), SIZE // 7, b"!" * (SIZE // 8000))
    message = refusal(daemon, create_with_stored(daemon, tmp_path, path))
    assert "differ in their bytes" in message and "remove" not in message

"""coordctl bench, as an operator starts it."""

import pytest
from harness import COORDCTL


def rows(output):
    return [line.split(maxsplit=5) for line in output.splitlines()[2:]]


def test_it_names_the_route_of_each_size(daemon):
    words = "bench", "trial", "--size", 3, "--from", 2048, "--to", 10000, "--address", daemon.address
    workers = [
        daemon.sandbox.start(COORDCTL, *words, env={"COORD_RANK": rank, "COORD_HOST": host})
        for rank, host in enumerate("aab")
    ]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    first, *others = (worker.popen.stdout.read().decode() for worker in workers)
    assert others == ["", ""]
    assert [(float(row[0]), row[5]) for row in rows(first)] == [
        (2, "shared memory (whole) + tcp (butterfly)"),
        (8, "shared memory (relay) + tcp (butterfly)"),
        (9.8, "shared memory (relay) + tcp (butterfly)"),
    ]
    for row, size in zip(rows(first), (2048, 8192, 10000), strict=True):
        assert float(row[3]) == pytest.approx(size / float(row[2]), abs=0.1, rel=0.01)
    daemon.wait_job("trial", state="succeeded")


def test_it_checks_and_names_the_wire_format(daemon):
    command = "run", "-n", 3, "--", COORDCTL, "bench", "--from", 4096, "--to", 16384
    output = daemon.ctl(*command, env={"COORD_TRANSPORT": "tcp", "COORD_WIRE_FORMAT": "bfloat16"}).stdout
    assert [line.rpartition("  ")[2] for line in output.splitlines()[2:]] == [
        "tcp (butterfly)",
        "tcp (butterfly, bfloat16)",
    ]


def test_it_runs_under_coordctl_run(daemon):
    assert "by 2 ranks" in daemon.ctl("run", "-n", 2, "--", COORDCTL, "bench", "--to", 4).stdout


@pytest.mark.parametrize(
    "words, complaint",
    [("--from 3", "--from must be"), ("--from 64 --to 8", "--to must be"), ("--to 4M", "whole number")],
)
def test_bad_sizes_are_refused(sandbox, words, complaint):
    assert complaint in sandbox.ctl("bench", "trial", *words.split(), status=2).stderr

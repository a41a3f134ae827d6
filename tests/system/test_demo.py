"""The demo's trainer on the test half of Fashion-MNIST, and the other examples of the manual."""

import os
import re
import signal

from harness import BUILD, ROOT
from manual import example

DATA = ROOT / "build/data/test.csv"


def test_a_killed_trainer_is_replaced_and_the_losses_stay_the_same(daemon, tmp_path):
    command = ["-n", 4, "--on-failure", "replace", "--input", DATA, "--", BUILD / "examples/softmax"]
    calm = daemon.ctl("run", *command, DATA, 2).stdout.splitlines()
    assert len(calm) == 3 and "10000 rows" in calm[0]

    os.mkfifo(gate := tmp_path / "test.csv")  # rank 0 cannot finish before it has read this
    run = daemon.start_ctl("run", "--name", "demo", *command, gate, 2)
    lines = [run.read_line()]
    os.kill(daemon.job("demo")["workers"][2]["pid"], signal.SIGKILL)
    daemon.wait_job("demo", state="recovering")
    opened = os.open(gate, os.O_RDWR)
    (tmp_path / "link").symlink_to(DATA)
    (tmp_path / "link").replace(gate)
    os.close(opened)
    assert run.wait() == 0
    while lines[-2:] != calm[-2:] or not any("recovering" in line for line in lines):
        lines.append(run.read_line())
    assert lines[0] == calm[0] and any(re.search("rank 2 .*; recovering", line) for line in lines)


def test_the_feeding_example_counts_every_word_in_each_pass(daemon):
    command = example("feeding", "build/bin/coordctl run").replace("build/", f"{BUILD}/").split()
    words = sum(len(path.read_bytes().split()) for path in ROOT.glob("docs/**/[!_.]*") if path.is_file())
    output = daemon.ctl(*command[1:], cwd=ROOT).stdout
    assert output.splitlines() == [f"[0] pass {number}: {words} words" for number in (1, 2, 3)]
    status = daemon.ctl("status", 1).stdout
    assert "Progress:    pass 3 all read" in status and "% of pass" not in status


def test_the_examples_give_the_same_answers_when_shuffled_and_balanced(daemon, tmp_path):
    (tmp_path / "numbers").write_text("".join(f"{number}\n" for number in range(5001)))
    for program, answer in ("count", "5001 records"), ("median", "2500"):
        job = "run", "-n", 3, "--input", tmp_path / "numbers"
        plain = daemon.ctl(*job, "--", BUILD / "examples" / program).stdout
        mixed = daemon.ctl(*job, "--shuffle", 1, "--balance", "--", BUILD / "examples" / program).stdout
        assert answer in plain and sorted(mixed.splitlines()) == sorted(plain.splitlines())

"""Unmodified Vowpal Wabbit trains through the daemon."""

import os
import random
import re
from pathlib import Path

import pytest
from harness import ROOT

ROWS = 4000
WEIGHTS = [1.5, -2.0, 0.5, 1.0]
SMALL = ["-b", "12", "--predict_only_model"]  # without a node's own counters, the models can be the same bytes


@pytest.fixture(autouse=True)
def vw(sandbox):
    """conda-forge's package has a module in place of the program."""
    program = sandbox.directory / "vw"
    program.write_text(f'#!/bin/sh\nexec {os.environ["COORD_PEERS"]}/vw/bin/python -m vowpalwabbit "$@"\n')
    program.chmod(0o755)
    sandbox.env["PATH"] += f":{sandbox.directory}"


@pytest.fixture
def boot(sandbox, hosts):
    """VW's ports are fixed, so it runs on hosts of its own. It asks for its peers' names, and they have no DNS."""
    (sandbox.directory / "nsswitch").write_text("hosts: files\n")

    def add(host):
        prefix = hosts.add(host)
        hosts.shell(host, f"mount --bind {sandbox.directory}/nsswitch /etc/nsswitch.conf")
        return prefix

    return add


def examples(count):
    """A linear function of the features 1 to 4, which as numbers are their own places in the model.

    A model records the range of its node's labels, so they take few values, and every node sees the extremes.
    """
    chance = random.Random(count)
    for _ in range(count):
        values = [chance.choice([-1, 1]) for _ in WEIGHTS]
        label = sum(weight * value for weight, value in zip(WEIGHTS, values, strict=True))
        yield f"{label:.4f} | " + " ".join(f"{place}:{value}" for place, value in enumerate(values, 1)) + "\n"


def examples_read(output):
    return sum(map(int, re.findall(r"number of examples(?: per pass)? = (\d+)", output)))


def train(sandbox, arguments, prefixes, method):
    """Gives the nodes uneven shares, each with a feature of its own, and checks the model that they all end with."""
    total = len(prefixes)
    rows = list(examples(ROWS))
    cuts = [ROWS * node * (node + total) // (2 * total * total) for node in range(total + 1)]
    nodes = []
    for node in reversed(range(total)):
        path = sandbox.directory / f"node{node}"
        Path(f"{path}.txt").write_text("".join([*rows[cuts[node] : cuts[node + 1]], f"1 | {100 + node}:1\n"]))
        files = ["-d", f"{path}.txt", "-c", "-f", f"{path}.model", "--readable_model", f"{path}.weights"]
        nodes.append(sandbox.start(*prefixes[node], "vw", *arguments[node], "--node", node, *files, *SMALL, *method))
    for node in nodes:
        assert node.wait() == 0, node.log
    assert examples_read("".join(node.log for node in nodes)) == ROWS + total
    assert len({path.read_bytes() for path in sandbox.directory.glob("node*.model")}) == 1
    text = (sandbox.directory / "node0.weights").read_text()
    learned = {int(place): float(weight) for place, weight in re.findall(r"(?m)^(\d+):(\S+)$", text)}
    assert [learned[place] for place in range(1, 5)] == pytest.approx(WEIGHTS, abs=0.05)
    assert all(learned[100 + node] > 0.1 for node in range(total))


METHODS = {
    "sgd": ["--passes", "5"],
    "bfgs": ["--bfgs", "--passes", "10", "--l2", "0.01"],
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("total", [2, 4, 16])
def test_nodes_learn_one_model_from_all_examples(sandbox, boot, total, method):
    daemon = sandbox.daemon(prefix=boot(1), vw_listen="127.0.0.1:0")
    arguments = sandbox.run(*daemon.prefix, "coordctl", "vw-args", "--total", total, "--address", daemon.socket)
    train(sandbox, [arguments.stdout.split()] * total, [daemon.prefix] * total, METHODS[method])
    daemon.wait_job(1, state="released", size=total)


def test_across_hosts_with_the_root_on_the_daemons_loopback(sandbox, hosts, boot):
    here, second, third = map(boot, (1, 2, 3))
    daemon = sandbox.daemon(prefix=here, vw_listen="0.0.0.0:26543", vw_allow="127.0.0.1, 10.77.0.0/24")
    job = ["--unique_id", "0", "--total", "5", "--holdout_off", "--span_server"]
    arguments = [[*job, "127.0.0.1"], *[[*job, hosts.ipv4(1)]] * 4]
    train(sandbox, arguments, [here, second, third, second, third], METHODS["sgd"])
    workers = daemon.wait_job(1, state="released")["workers"]
    assert [worker["host"] for worker in workers] == ["127.0.0.1", *[hosts.ipv4(2), hosts.ipv4(3)] * 2]


def run_the_manuals_command(sandbox, daemon, status):
    command = re.search(r"(?m)^coordctl run .*", (ROOT / "docs/vowpal-wabbit.md").read_text())[0]
    (sandbox.directory / "data").mkdir()
    for count in 1, 999, 3000:
        (sandbox.directory / f"data/{count}").write_text("".join(examples(count)))
    shell = [*daemon.prefix, "sh", "-c", f"cd {sandbox.directory} && {command}"]
    return sandbox.run(*shell, env={"COORD_ADDRESS": daemon.socket}, status=status)


def test_one_command_is_a_whole_job(sandbox, boot):
    daemon = sandbox.daemon(prefix=boot(1), vw_listen="127.0.0.1:0")
    result = run_the_manuals_command(sandbox, daemon, 0)
    assert examples_read(result.stderr) == 4000
    assert [job["state"] for job in daemon.status()["jobs"]] == ["succeeded", "released"]
    models = [(sandbox.directory / f"model.{rank}").read_bytes() for rank in range(4)]
    assert len(set(models)) == 1


def test_nodes_without_their_arguments_fail_rather_than_train_alone(sandbox, daemon):
    assert "set vw_listen" in run_the_manuals_command(sandbox, daemon, 1).stderr
    assert not list(sandbox.directory.glob("model.*"))

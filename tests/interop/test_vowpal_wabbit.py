"""Unmodified Vowpal Wabbit trains through the daemon."""

import gzip
import os
import random
import re
from pathlib import Path

import pytest
from manual import example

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


RELEASED = "coordctl cat | vw $(coordctl vw-args) -d /dev/stdin --predict_only_model -f model.$COORD_RANK"
UNMIXED = "coordctl cat | vw $(coordctl vw-args -- -d /dev/stdin -f model.$COORD_RANK ARGUMENTS)"
PREDICT = """
import sys, vowpalwabbit
for model in sys.argv[1:]:
    vowpalwabbit.Workspace(arg_list=["--quiet", "-t", "-i", model, "-d", "test", "-p", model + ".p"]).finish()
"""


class Cluster:
    """A host with a daemon, and a directory with data/."""

    def __init__(self, sandbox, prefix, **settings):
        self.sandbox, self.directory = sandbox, sandbox.directory
        self.daemon = sandbox.daemon(prefix=prefix, **{"vw_listen": "127.0.0.1:0"} | settings)
        (self.directory / "data").mkdir()

    def write(self, rows, name="rows"):
        text = "".join(rows).encode()
        (self.directory / "data" / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)

    def shell(self, command, status=0):
        env = {"COORD_ADDRESS": self.daemon.socket, "OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
        env["OMPI_MCA_rmaps_base_oversubscribe"] = 1
        words = [*self.daemon.prefix, "env", "-C", self.directory, "sh", "-ec", command]
        return self.sandbox.run(*words, env=env, status=status).stderr

    def run(self, pipeline, options="", status=0):
        return self.shell(f"coordctl run -n 2 --input data/ {options} -- sh -c '{pipeline}'", status)

    def recipe(self, arguments="", size=2, status=0):
        command = example("vowpal-wabbit", "coordctl run").replace("-n 4", f"-n {size}")
        return self.shell(command.replace("-d /dev/stdin", f"-d /dev/stdin {arguments}"), status)

    def predictions(self, rows, *models):
        (self.directory / "test").write_text("".join(rows))
        self.sandbox.run(f"{os.environ['COORD_PEERS']}/vw/bin/python", "-c", PREDICT, *models, cwd=self.directory)
        return [(self.directory / f"{model}.p").read_text().split() for model in models]

    def check_as_good_as_one_process(self, rows, arguments, test):
        (self.directory / "all").write_text("".join(rows))
        self.shell(f"vw -d all -c -k --holdout_off -f alone {arguments}")
        alone, first, second = self.predictions(test, "alone", "model.0", "model.1")
        assert first == second
        assert error(first, test) < 1.25 * error(alone, test) + 0.02

    def models(self):
        return [path.read_bytes() for path in self.directory.glob("model.?")]


@pytest.fixture
def cluster(sandbox, boot):
    return Cluster(sandbox, boot(1))


def label_of(row):
    return float(row.split()[0])


def error(predictions, rows):
    return sum((float(guess) - label_of(row)) ** 2 for guess, row in zip(predictions, rows, strict=True)) / len(rows)


def noisy(count, classes=False):
    chance = random.Random(count)
    for _ in range(count):
        values = [chance.gauss(0, 1) for _ in WEIGHTS]
        label = sum(weight * value for weight, value in zip(WEIGHTS, values, strict=True)) + chance.gauss(0, 0.3)
        label = 1 + (label > -1) + (label > 1) if classes else round(label, 3)
        yield f"{label} | " + " ".join(f"{place}:{value:.3f}" for place, value in enumerate(values, 1)) + "\n"


def test_the_released_recipe_is_a_whole_job(cluster):
    for count in 1, 999, 3000:
        cluster.write(examples(count), str(count))
    assert examples_read(cluster.run(f"{RELEASED} --min_prediction -9 --max_prediction 9")) == 4000
    assert [job["state"] for job in cluster.daemon.status()["jobs"]] == ["succeeded", "released"]
    first, second = cluster.models()
    assert first == second


def test_nodes_without_their_arguments_fail_rather_than_train_alone(sandbox, boot):
    cluster = Cluster(sandbox, boot(1), vw_listen="off")
    cluster.write(examples(100))
    assert "set vw_listen" in cluster.recipe(status=1)
    assert not cluster.models()


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("rows.gz", ""),
        ("rows.gz", "--sgd -l 0.01"),
        ("rows.gz", "--oaa 3"),
        ("rows.gz", "--l2=1e-5"),
        ("rows.gz", "--nn 3 --passes 5"),
        ("sorted", ""),
        ("sorted", "--passes=5"),
    ],
)
def test_the_recipe_is_as_good_as_one_process(cluster, name, arguments):
    arguments += " -b 10"
    rows = list(noisy(10000, classes="oaa" in arguments))
    if name == "sorted":
        rows.sort(key=label_of)
    cluster.write(rows, name)
    assert examples_read(cluster.recipe(arguments)) == len(rows)
    cluster.check_as_good_as_one_process(rows, arguments, list(noisy(500, classes="oaa" in arguments)))


@pytest.mark.parametrize("rule", ["--sgd", "--sgd --passes 2", "--adaptive"])
def test_an_update_that_overshoots_keeps_its_clipping(cluster, rule):
    chance = random.Random(0)
    tables = [[chance.randrange(20) for _ in range(40)] for _ in range(4500)]
    rows = [f"{codes[0] % 2} | " + " ".join(f"{n}={code}" for n, code in enumerate(codes)) + "\n" for codes in tables]
    cluster.write(rows[:4000])
    cluster.recipe(rule)
    cluster.check_as_good_as_one_process(rows[:4000], rule, rows[4000:])


def test_bfgs_saves_its_model(cluster):
    cluster.write(noisy(500))
    cluster.recipe("--bfgs --passes 5 -b 10")
    first, second = cluster.models()
    assert first == second


def test_a_node_without_input_gets_the_model_too(cluster):
    rows = list(noisy(4000))
    cluster.write(rows, "rows.gz")
    cluster.run(UNMIXED.replace("ARGUMENTS", "--passes 2"))
    cluster.check_as_good_as_one_process(rows, "--passes 2", list(noisy(500)))


@pytest.mark.parametrize(
    "pipeline",
    [UNMIXED.replace("ARGUMENTS", "--passes 2 --cache_file=c"), f"{RELEASED} --passes 2 --cache_file c.$COORD_RANK"],
)
def test_a_cache_is_neither_shared_nor_stale(cluster, pipeline):
    for count in 100, 300:
        cluster.write(examples(count))
        assert examples_read(cluster.run(pipeline)) == count
    assert sorted(path.name for path in cluster.directory.glob("c.*")) == ["c.0", "c.1"]


@pytest.mark.parametrize(
    "name, pipeline, reason",
    [
        ("rows", UNMIXED.replace("ARGUMENTS", "--coin"), "does not average under --coin"),
        ("rows", UNMIXED.replace("ARGUMENTS", "--sparse_weights"), "does not average under --sparse_weights"),
        ("rows", f"{RELEASED} --ftrl", "does not average under --ftrl"),
        ("rows", f"{RELEASED} --passes 2 --cache_file c", "another node has the same cache, c;"),
        ("rows.gz", RELEASED, "would predict 0 for everything"),
        ("rows.gz", UNMIXED.replace("ARGUMENTS", "--sgd"), "would count like the others"),
        ("sorted", RELEASED, "as in sorted input"),
    ],
)
def test_what_would_give_a_wrong_model_is_refused(cluster, name, pipeline, reason):
    cluster.write(sorted(noisy(1000), key=label_of) if name == "sorted" else noisy(1000), name)
    assert reason in cluster.run(pipeline, status=1).splitlines()[-1]
    assert not cluster.models()


def test_a_node_is_stopped_also_while_its_wrapper_execs(cluster):
    """A process has no command line for a moment in each exec."""
    cluster.write(examples(10))
    wrapper = cluster.directory / "wrapper"
    wrapper.write_text(
        '#!/bin/sh\nexport TURNS="$TURNS."\n[ ${#TURNS} = 300 ] || exec "$0" "$@"\ncat >model.$COORD_RANK.new\n'
        "mv model.$COORD_RANK.new model.$COORD_RANK\n"
    )
    wrapper.chmod(0o755)
    for _ in range(25):
        assert "does not average" in cluster.run(f"{RELEASED} --ftrl".replace("| vw", f"| {wrapper}"), status=1)
        assert not cluster.models()


def test_examples_of_several_lines_stay_whole(cluster):
    cluster.write(f"shared |s u{n % 3}\n0:{n % 2}:0.5 |a x\n|a y\n\n" for n in range(301))
    assert "--format paragraphs" in cluster.recipe("--cb_adf", status=1).splitlines()[-1]
    assert "--format paragraphs" in cluster.run(f"{RELEASED} --cb_explore_adf", status=1).splitlines()[-1]
    assert not cluster.models()
    pipeline = UNMIXED.replace("ARGUMENTS", "--cb_adf").replace("cat", "cat --interleave")
    assert examples_read(cluster.run(pipeline, "--format paragraphs")) == 301
    first, second = cluster.predictions(["shared |s u1\n|a x\n|a y\n\n"], "model.0", "model.1")
    assert first and first == second


def test_a_slow_node_is_waited_for_and_a_stuck_one_is_named(sandbox, boot):
    cluster = Cluster(sandbox, boot(1), vw_join_timeout=1.5)
    cluster.write(examples(30))
    slow = "while read row; do echo $row; sleep 0.$((2 * COORD_RANK)); done"
    assert examples_read(cluster.run(RELEASED.replace("|", f"| {slow} |"))) == 30
    stuck = "{ cat; sleep $((60 * COORD_RANK)); }"
    cluster.run(RELEASED.replace("|", f"| {stuck} |"), status=1)
    assert "missing: node 1" in cluster.daemon.job(4)["cause"]["message"]


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_under_mpirun(cluster, mpi):
    cluster.write(examples(1000))
    recipe = example("vowpal-wabbit", "export COORD_JOB").replace("mpirun", f"mpirun.{mpi}").replace(" 4", " 2")
    if mpi == "mpich":
        recipe = recipe.replace("-x COORD_ADDRESS -x COORD_JOB", "").replace("OMPI_COMM_WORLD_RANK", "PMI_RANK")
    assert examples_read(cluster.shell(recipe.replace("-d /dev", "--predict_only_model -d /dev"))) == 1000
    first, second = cluster.models()
    assert first == second

    # Without a job, the nodes of one run still meet.
    cluster.shell(f"mpirun.{mpi} -n 2 sh -c 'vw $(coordctl vw-args) -d data/rows'")
    cluster.daemon.wait_job(3, state="released", size=2)

    count = f"mpirun.{mpi} -n 2 sh -c 'coordctl cat | wc -l'"
    for command, reason in [
        (count, "this launch has no job with input"),
        (f"export COORD_JOB=$(coordctl create -n 3 --input data); {count}", "has size 3, but this launch has size 2"),
    ]:
        assert reason in cluster.shell(f"if ({command}); then exit 1; fi")

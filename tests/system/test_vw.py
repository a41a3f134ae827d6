"""Vowpal Wabbit's rendezvous and coordctl vw-args. The real program is in tests/interop."""

import random
import resource
import shlex
import signal
import struct
import sys

import pytest
import wire
from harness import wait_until
from vw_node import NO_PARENT, Node

FIRST_PORT = 1000


@pytest.fixture
def served(sandbox):
    return sandbox.daemon(vw_listen="127.0.0.1:0")


def admitted(daemon, unique_id, total, number, host="127.0.0.1"):
    node = Node(daemon, host)
    assert node.introduce(unique_id, total, number), daemon.log
    return node


def finish(nodes):
    """Completes a rendezvous, checks that it gave a tree, and returns each node's parent."""
    children = [node.children() for node in nodes]
    hosts = [node.socket.getsockname()[0] for node in nodes]
    for number, node in enumerate(nodes):
        node.send_port(FIRST_PORT + number)
    parents = []
    for node in nodes:
        address, port = node.parent()
        parents.append(-1 if address == NO_PARENT else port - FIRST_PORT)
        assert address in (NO_PARENT, parents[-1] >= 0 and hosts[parents[-1]])
        assert node.is_closed()
    assert children == [parents.count(number) for number in range(len(nodes))]
    assert max(children) <= 2
    reached = [-1]
    for above in reached:
        reached += [number for number, parent in enumerate(parents) if parent == above]
    assert parents.count(-1) == 1 and len(reached) == len(nodes) + 1
    return parents


def meet(daemon, unique_id, total):
    return finish([admitted(daemon, unique_id, total, number) for number in range(total)])


def test_a_rendezvous_is_a_job_like_any_other(served):
    parents = meet(served, 77, 5)
    job = served.wait_job(1, state="released", protocol="vw", name="77", size=5)
    assert [worker["parent"] for worker in job["workers"]] == parents
    assert served.ctl("tree", 1).stdout.count("127.0.0.1") == 5
    served.ctl("wait", 1)
    served.wait_log(r"job 1 \(77\): released")


def test_any_id_works_and_works_again(served):
    ids = [0, 0, 1, 2**64 - 1, 1]
    for total, unique_id in enumerate(ids, 1):
        meet(served, unique_id, total)
    assert [(job["name"], job["state"]) for job in served.status()["jobs"]] == [(str(n), "released") for n in ids]


def test_hosts_sit_together_whatever_the_order_of_arrival(served):
    hosts = [f"127.0.0.{1 + number % 5}" for number in range(23)]
    trees = []
    for seed in range(3):
        order = random.Random(seed).sample(range(23), 23)
        nodes = {number: admitted(served, 1, 23, number, hosts[number]) for number in order}
        trees.append(finish([nodes[number] for number in range(23)]))
    assert trees[0] == trees[1] == trees[2]
    upward = [hosts[n] for n, parent in enumerate(trees[0]) if parent < 0 or hosts[parent] != hosts[n]]
    assert sorted(upward) == sorted(set(hosts))


def test_health_checks_silent_clients_and_strays_delay_nobody(served):
    first = admitted(served, 1, 2, 0)
    Node(served).close()
    silent, halted, stray = Node(served), Node(served), Node(served)
    halted.socket.sendall(bytes(11))
    stray.socket.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    assert not stray.accepted()
    finish([first, admitted(served, 1, 2, 1)])
    silent.close()
    assert len(served.status()["jobs"]) == 1


def test_fields_may_arrive_in_pieces(served):
    with wire.Client(served.socket) as other:

        def trickle(node, data):
            for byte in data:
                node.socket.sendall(bytes([byte]))
                other.ask(status={})  # the daemon has had a turn

        root, leaf = Node(served), Node(served)
        for number, node in enumerate((root, leaf)):
            trickle(node, struct.pack("=3Q", 2**40 + 5, 2, number))
            assert node.accepted()
        assert (root.children(), leaf.children()) == (1, 0)
        trickle(root, struct.pack("!H", 0x1234))
        trickle(leaf, struct.pack("!H", 1))
    assert leaf.parent() == ("127.0.0.1", 0x1234)


def test_the_node_that_is_wrong_is_refused_and_status_says_why(served):
    nodes = [admitted(served, 9, 3, 0)]
    before = served.process.descriptors()
    for total, number, why in [
        (2, 1, "the job has size 3, but this worker gave size 2"),
        (4, 3, "the job has size 3, but this worker gave size 4"),
        (3, 0, "node 0 (host 127.0.0.1) has joined already"),
        (3, 3, "--node must be below --total"),
        (3, 2**32 + 1, "--node must be below --total"),
        (0, 0, "--total must be from 1 to the limit of 65536"),
        (65537, 1, "--total must be from 1 to the limit of 65536"),
        (2**32 + 3, 1, "--total must be from 1 to the limit of 65536"),
    ]:
        node = Node(served)
        assert not node.introduce(9, total, number)
        assert node.is_closed()
        refusal = served.status()["daemon"]["vw_refusal"]
        assert refusal.startswith(f"--unique_id 9 --total {total} --node {number} from 127.0.0.1: ")
        assert why in refusal and why in served.log
    wait_until(served.process.descriptors, lambda count: count == before)
    finish([*nodes, admitted(served, 9, 3, 1), admitted(served, 9, 3, 2)])


def test_a_retry_takes_the_place_of_a_node_that_died_waiting(served):
    first = admitted(served, 4, 3, 0)
    admitted(served, 4, 3, 1).close()
    finish([first, admitted(served, 4, 3, 1), admitted(served, 4, 3, 2)])
    assert [job["state"] for job in served.status()["jobs"]] == ["released"]


def test_an_abandoned_id_can_be_used_with_another_total(served):
    admitted(served, 4, 3, 0).close()
    meet(served, 4, 2)


def test_a_job_that_a_full_disk_cannot_end_keeps_nobody_from_the_daemon(served):
    node = admitted(served, 4, 2, 0)
    limits = resource.prlimit(served.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(served.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    assert "cannot store" in served.ctl("create", "--size", 1, status=1).stderr
    assert node.is_closed()
    wait_until(lambda: served.ctl("status", status=None), lambda seen: not seen.returncode)
    resource.prlimit(served.pid, resource.RLIMIT_FSIZE, limits)
    served.wait_job(1, state="failed")


def test_a_node_whose_host_vanishes_frees_its_place(sandbox, hosts):
    daemon = sandbox.daemon(prefix=hosts.add(1), vw_listen="0.0.0.0:26543", dead_after=1, heartbeat_interval=0.2)
    script = "import socket, struct; s = socket.create_connection(('10.77.0.1', 26543)); "
    sandbox.start(*hosts.add(2), sys.executable, "-c", script + "s.send(struct.pack('=3Q', 1, 2, 0)); input()")
    daemon.wait_job(1, joined=1)
    hosts.cut(2)
    daemon.wait_log(r"node 0 \(host 10.77.0.2\) went while waiting")


def test_a_group_that_never_fills_shows_who_is_missing_and_ends(served):
    waiting = admitted(served, 5, 6, 1)
    served.wait_job(1, state="forming", joined=1, missing="nodes 0, 2-5")
    served.settings["vw_join_timeout"] = 0.05
    served.write_config()
    served.process.signal(signal.SIGHUP)
    served.wait_log("reloaded")
    assert admitted(served, 5, 6, 3).is_closed() and waiting.is_closed()
    assert "2/6 workers; missing: nodes 0, 2, 4, 5" in served.wait_job(1, state="failed")["cause"]["message"]


@pytest.mark.parametrize("mishap", ["dies", "stalls"])
def test_a_node_that_never_sends_its_port_fails_the_job_by_name(sandbox, mishap):
    daemon = sandbox.daemon(vw_listen="127.0.0.1:0", dead_after=1, heartbeat_interval=0.2)
    nodes = [admitted(daemon, 5, 2, number) for number in range(2)]
    assert [node.children() for node in nodes] == [1, 0]
    nodes[0].send_port(FIRST_PORT)
    if mishap == "dies":
        nodes[1].close()
    assert nodes[0].is_closed()
    assert daemon.wait_job(1, state="failed")["cause"]["message"].startswith("node 1 (host 127.0.0.1) di")
    meet(daemon, 5, 2)


def test_cancelling_or_a_restart_lets_the_nodes_go(served):
    node = admitted(served, 5, 2, 0)
    served.ctl("cancel", 1)
    assert node.is_closed()
    node = admitted(served, 5, 2, 0)
    served.restart()
    assert "the daemon restarted" in served.wait_job(2, state="failed")["cause"]["message"]
    meet(served, 5, 2)


def test_only_allowed_networks_come_in(sandbox):
    daemon = sandbox.daemon(vw_listen="127.0.0.1:0", vw_allow="127.0.5.0/24, 127.0.0.9")
    assert not Node(daemon, "127.0.0.8").introduce(1, 2, 0)
    assert "from 127.0.0.8: its address is not in vw_allow" in daemon.ctl("status").stdout
    finish([admitted(daemon, 1, 2, 0, "127.0.5.200"), admitted(daemon, 1, 2, 1, "127.0.0.9")])


def test_the_two_protocols_cannot_touch_each_others_jobs(served):
    ours = served.create(2)
    node = admitted(served, ours, 2, 0)
    assert "no job" in served.joining(ours + 1, rank=1).answer().text
    finish([node, admitted(served, ours, 2, 1)])
    served.wait_job(ours, state="forming", joined=0, refusal="")


def arguments(daemon, *words, **env):
    return shlex.split(daemon.ctl("vw-args", *words, env=env).stdout)


def test_args_add_only_what_is_lacking(served):
    port = served.ready["vw_listen"].partition(":")[2]
    server = ["--span_server", "127.0.0.1", "--span_server_port", port]
    added = [*server, "--unique_id", "1000000001", "--total", "3", "--holdout_off"]
    assert served.ctl("vw-args", "--total", 3, "--", "-q", "::").stdout.split() == ["-q", "::", *added]
    given = ["--unique_id=5", "--holdout_off", "--total", "3", "--span_server_port=9"]
    assert arguments(served, "--", *given) == [*given, *server[:2]]
    given = ["--span_server=a", "--unique_id", "5", "--total=3", "-f", "it's $(here)", "", "--total_x"]
    assert arguments(served, "--total=3", "--", *given) == [*given, *server[2:], "--holdout_off"]


def test_args_never_repeat_an_id_or_give_one_in_use(served):
    waiting = admitted(served, 1000000002, 2, 0)
    ids = [arguments(served, "--total", 2)[5] for _ in range(2)]
    waiting.close()
    served.restart()
    assert [*ids, arguments(served, "--total", 2)[5]] == ["1000000001", "1000000003", "1000000004"]


def test_args_under_run_share_an_id_and_number_the_nodes(served):
    ids = set()
    for _ in range(2):
        output = served.ctl("run", "-n", 3, "--", "coordctl", "vw-args").stdout
        lines = sorted(line[line.index("--unique_id") :].split() for line in output.splitlines())
        ids.add(lines[0][1])
        assert lines == [["--unique_id", lines[0][1], "--total", "3", "--node", n, "--holdout_off"] for n in "012"]
    assert len(ids) == 2


@pytest.mark.parametrize(
    "given, added",
    [
        ("-q :: --passes 2", ""),  # without -d, there may be other arguments that these would contradict
        ("-dpart", "--min_prediction -1e30 --max_prediction 1e30"),
        ("--data=part --oaa=3", "--min_prediction -1 --max_prediction 1"),
        ("-d part --loss_function=logistic --l2 1e-6", "--predict_only_model"),
        ("-d part --max_prediction=5 --l2 0", ""),
        ("-d part -i old", ""),
        ("-d /dev/stdin -t --ftrl -c -fm", "--cache_file m.cache.1 --kill_cache"),
        ("-d /dev/stdin -t --cache_file=c.01 -k", ""),
    ],
)
def test_args_add_safeguards_only_where_they_are_safe(served, given, added):
    words = arguments(served, "--", *given.split(), COORD_JOB=served.create(2), COORD_RANK=1)
    assert words[: words.index("--span_server")] == given.split()
    assert words[words.index("--node") :] == ["--node", "1", *added.split(), "--holdout_off"]


def test_args_refuse_learners_that_do_not_average(served):
    learners = "--ftrl --coin --pistol --freegrad --OjaNewton --svrg --rank=2 --lda=2 --ksvm --cbzo --nn=3"
    reductions = "--log_multi=3 --recall_tree=3 --memory_tree=9 --emt --stage_poly --marginal=m --automl=3"
    for words in *map(str.split, f"{learners} {reductions}".split()), ["--boosting", "3", "--alg", "logistic"]:
        result = served.ctl("vw-args", "--total", 2, "--", *words, status=2)
        assert "does not average" in result.stderr and words[0].partition("=")[0] in result.stderr
        assert result.stdout == "--coordctl_vw_args_failed\n"
    served.ctl("vw-args", "--total", 1, "--", "--ftrl")
    served.ctl("vw-args", "--total", 2, "--", "--boosting", 3, "--ftrl_alpha", 1, "--rank_all")


def test_a_refusal_spares_an_earlier_process_with_the_same_arguments(served):
    port = served.ready["vw_listen"].partition(":")[2]
    same = f"--span_server_port {port} --unique_id 5 --node 0"
    node = f"{sys.executable} -c 'import signal; print(flush=True); signal.pause()'"
    script = f"""exec 3< <(exec {node} {same}); earlier=$!; read started <&3
        {node} $(coordctl vw-args -- {same}) --ftrl; echo refused $?
        kill $earlier; wait $earlier; echo earlier $?"""
    env = {"COORD_ADDRESS": served.socket, "COORD_JOB": served.create(2), "COORD_RANK": 0}
    result = served.sandbox.run("bash", "-c", script, env=env)
    assert result.stdout.split() == ["refused", str(128 + signal.SIGKILL), "earlier", str(128 + signal.SIGTERM)]


def test_args_fail_with_the_cause(daemon):
    assert daemon.ctl("vw-args", "-d", "rows", status=2).stdout == "--coordctl_vw_args_failed\n"
    assert "--total is needed" in daemon.ctl("vw-args", status=2).stderr
    assert "past the limit of 65536" in daemon.ctl("vw-args", "--total", 65537, status=2).stderr
    assert "contradicts" in daemon.ctl("vw-args", "--total", 2, "--", "--total=3", status=2).stderr
    result = daemon.ctl("vw-args", env={"COORD_JOB": daemon.create(2)}, status=1)
    assert "set vw_listen" in result.stderr
    assert result.stdout == "--coordctl_vw_args_failed\n"


def test_args_name_an_address_that_other_hosts_can_dial(sandbox, hosts):
    here, there = hosts.add(1), hosts.add(2)
    daemon = sandbox.daemon(
        prefix=here, listen="0.0.0.0:26540", vw_listen="0.0.0.0:0", trust_everyone_on_the_network="yes"
    )
    command = ["coordctl", "vw-args", "--total", 2, "--address"]
    for prefix, address in (here, daemon.socket), (there, "10.77.0.1:26540"):
        assert sandbox.run(*prefix, *command, address).stdout.startswith("--span_server 10.77.0.1 ")
    daemon.settings["vw_listen"] = "127.0.0.1:0"
    daemon.restart()
    assert "only on its own loopback" in sandbox.run(*there, *command, "10.77.0.1:26540", status=1).stderr

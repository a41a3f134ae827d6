"""Jobs across network namespaces: awkward names and addresses, firewalls, silent cuts, and what cannot be shared."""

import os
import re
import shutil

import pytest
from harness import BUILD, PUPPET, Code, Puppet, label, together

PORT = 26540


def open_daemon(sandbox, prefix, listen=f"[::]:{PORT}", **settings):
    return sandbox.daemon(prefix=prefix, listen=listen, trust_everyone_on_the_network="yes", **settings)


def form(daemon, workers, job="fit"):
    """Joins a puppet for each dict of variables, by rank, and checks that they can reduce."""
    puppets = [daemon.joining(job, size=len(workers), rank=rank, **each) for rank, each in enumerate(workers)]
    together([puppet.joined() for puppet in puppets], "sum 100000")
    return puppets


def listening(hosts, host):
    return {line.split()[3] for line in hosts.shell(host, "ss -Hltn").splitlines()}


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_misleading_names_and_addresses_need_no_settings(sandbox, hosts, transport):
    (sandbox.directory / "hosts").write_text("127.0.0.1 localhost\n127.0.1.1 h1 h2\n")  # and h3 is unknown
    for host in 1, 2, 3:
        hosts.add(host)
        hosts.shell(
            host,
            f"mount --bind {sandbox.directory}/hosts /etc/hosts; ip link add docker0 type bridge; "
            "ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up",
        )
    daemon = open_daemon(sandbox, hosts.prefix(1))
    remote = f"{hosts.ipv4(1)}:{PORT}"
    ways = [(1, daemon.socket), (2, remote), (1, f"127.0.0.1:{PORT}"), (3, remote), (1, f"h1:{PORT}"), (2, remote)]
    for job, order in ("up", ways), ("down", ways[::-1]):
        workers = [{"prefix": hosts.prefix(host), "address": way, "transport": transport} for host, way in order]
        puppets = form(daemon, workers, job)
        assert [worker["host"] for worker in daemon.job(job)["workers"]] == [f"h{host}" for host, _ in order]
        together(puppets, lambda puppet: f"split {puppet.rank // 3}")
        together(puppets, "sum 10")
    assert {address.rpartition(":")[0] for address in listening(hosts, 2)} == {hosts.ipv4(2)}
    assert {address.rpartition(":")[0] for address in listening(hosts, 1)} == {"127.0.0.1", "*"}


def test_ipv6_only(sandbox, hosts):
    for host in 1, 2:
        hosts.add(host, ipv4=False, ipv6=True)
    daemon = open_daemon(sandbox, hosts.prefix(1))
    remote = f"[{hosts.ipv6(1)}]:{PORT}"
    ways = [(1, f"[::1]:{PORT}"), (2, remote), (1, remote), (2, remote), (1, daemon.socket), (1, daemon.socket)]
    for transport in "auto", "tcp":
        form(
            daemon, [{"prefix": hosts.prefix(h), "address": way, "transport": transport} for h, way in ways], transport
        )
    assert daemon.job("tcp")["workers"][1]["address"].startswith(f"[{hosts.ipv6(2)}]:")


def test_a_firewall_is_named_and_a_port_range_gets_through_it(sandbox, hosts):
    for host in 1, 2:
        hosts.add(host)
        hosts.firewall(host, PORT, "30000-30001")
    daemon = open_daemon(sandbox, hosts.prefix(1))
    workers = [{"prefix": hosts.prefix(host), "address": f"{hosts.ipv4(1)}:{PORT}"} for host in (1, 2, 1, 2)]
    blocked = [daemon.joining("blocked", size=2, rank=rank, **workers[rank]) for rank in (0, 1)]
    (message,) = {puppet.error(Code.LINK) for puppet in blocked}
    address = daemon.job("blocked")["workers"][0]["address"]
    assert message.startswith(f"{label(blocked[1], 1, 'h2')} cannot reach {label(blocked[0], 0, 'h1')} at {address}: ")
    assert "COORD_PORTS" in message

    form(daemon, [{**worker, "ports": "30000-30001"} for worker in workers])
    assert listening(hosts, 2) == {f"{hosts.ipv4(2)}:30000", f"{hosts.ipv4(2)}:30001"}
    assert "widen COORD_PORTS" in daemon.joining("more", size=1, ports="30000-30001", **workers[1]).error(Code.SYSTEM)


def test_workers_advertise_another_address_than_the_one_towards_the_daemon(sandbox, hosts):
    workers = []
    for host in 1, 2:
        hosts.add(host, ipv6=True)
        workers.append({"prefix": hosts.prefix(host), "address": f"{hosts.ipv4(1)}:{PORT}"})
    daemon = open_daemon(sandbox, hosts.prefix(1))
    form(daemon, [{**workers[0], "advertise": hosts.ipv6(1)}, {**workers[1], "advertise": hosts.ipv6(2)}])
    assert listening(hosts, 2) == {daemon.job("fit")["workers"][1]["address"]}
    assert hosts.ipv6(1) in hosts.shell(2, "ss -Htn")

    form(daemon, [{**workers[1], "advertise": hosts.ipv4(99), "ports": 30000}], "translated")  # not the host's own
    assert daemon.job("translated")["workers"][0]["address"] == f"{hosts.ipv4(99)}:30000"
    assert "0.0.0.0:30000" in listening(hosts, 2)


def test_a_host_that_is_cut_off_is_unresponsive_then_dead_and_learns_of_it_later(sandbox, hosts):
    daemon = open_daemon(sandbox, hosts.add(1), heartbeat_interval=0.1, unresponsive_after=0.5, dead_after=2)
    hosts.add(2)
    puppets = form(daemon, [{"prefix": hosts.prefix(h), "address": f"{hosts.ipv4(1)}:{PORT}"} for h in (1, 1, 2)])
    hosts.cut(2)
    for puppet in puppets:
        puppet.send("sum 10")
    lost = re.escape(label(puppets[2], host="h2"))
    (message,) = {puppet.error(Code.LOST) for puppet in puppets[:2]}
    assert re.match(f"{lost} was declared dead .* cut off", message)
    assert re.search(f"{lost} is unresponsive", daemon.log)
    hosts.heal(2)
    assert puppets[2].error(Code.LOST) == message


def test_a_job_outlives_a_reboot_of_the_daemons_host(sandbox, hosts):
    daemon = open_daemon(sandbox, hosts.add(1), heartbeat_interval=0.1)
    puppets = form(daemon, [{"prefix": hosts.add(host), "address": f"{hosts.ipv4(1)}:{PORT}"} for host in (2, 3)])
    hosts.remove(1)
    daemon.kill()
    together(puppets, "sum 10")
    daemon.prefix = hosts.add(1)
    daemon.start()
    daemon.wait_job("fit", operations=2)
    together(puppets, "leave")
    daemon.ctl("wait", "fit")


@pytest.mark.parametrize("script", ["mount -t tmpfs -o size=4k tmpfs /dev/shm", "mount -t tmpfs tmpfs /dev"])
def test_a_tiny_or_absent_dev_shm_does_no_harm_and_a_kill_leaves_nothing(sandbox, hosts, script):
    daemon = sandbox.daemon(prefix=hosts.add(1))
    hosts.shell(1, script)

    def traces():
        return hosts.shell(1, f"find /dev/ {sandbox.directory} ! -name '*.log'; ss -Hxl; tail -n +2 /proc/sysvipc/*")

    before = traces()
    puppets = form(daemon, [{"prefix": hosts.prefix(1)}] * 3)
    assert {worker["node"] for worker in daemon.job("fit")["workers"]} == {0}
    for puppet in puppets:
        puppet.kill()
    assert traces() == before


def test_containers_of_one_host_name_use_tcp_between_them(sandbox, hosts):
    for host in 1, 2:
        hosts.add(host)
        hosts.shell(host, "hostname same")
    daemon = open_daemon(sandbox, hosts.prefix(1), listen="off")
    form(daemon, [{"prefix": hosts.prefix(host), "address": daemon.socket} for host in (1, 2, 1, 2)])
    assert [worker["node"] for worker in daemon.job("fit")["workers"]] == [0, 1, 0, 1]


def test_workers_of_other_users_and_namespaces_take_part(sandbox, daemon):
    """Only root can become another user; anyone else gets one that merely has another number."""
    for source in PUPPET, BUILD / "lib/libcoordclient.so.1":
        (sandbox.directory / source.parent.name).mkdir()
        shutil.copy(source, sandbox.directory / source.parent.name)
    sandbox.directory.chmod(0o755)
    other = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    prefixes = [
        other if os.geteuid() == 0 else ["unshare", "--map-user=65534"],
        [],
        ["unshare", "--map-root-user", "--ipc", "--mount", "--pid", "--kill-child"],
        ["prlimit", "--fsize=1000000"],  # too little for shared memory
    ]
    env = {"COORD_ADDRESS": daemon.address, "COORD_JOB": daemon.create(len(prefixes))}
    puppets = [sandbox.start(*prefix, sandbox.directory / "tests/puppet", env=env, kind=Puppet) for prefix in prefixes]
    together(puppets, "join")
    together(puppets, "sum 100000")
    assert len({worker["node"] for worker in daemon.job(1)["workers"]}) == 2

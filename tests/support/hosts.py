"""Several hosts on one machine, without root: network namespaces on a bridge, all inside one user namespace.

Host N is named hN, has the addresses 10.77.0.N and fd77::N, and its own /dev/shm. A process holds each namespace open,
so nothing is added to the machine's own network and nothing outlives the test.
"""

import os
from collections.abc import Iterable

from harness import Daemon, Process, Sandbox

TOOLS = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
DAEMON_HOST = 9


class Hosts:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.holders: dict[int, Process] = {}
        self.switch = self._hold(
            ["unshare", "--user", "--map-root-user", "--net"], "ip link add br0 type bridge; ip link set br0 up"
        )

    def _hold(self, unshare: list[str], script: str) -> Process:
        holder = self.sandbox.start(*unshare, "sh", "-ec", f"{script}; echo ready; exec cat", env=TOOLS)
        assert holder.read_line() == "ready"
        return holder

    def _enter(self, holder: Process, *namespaces: str) -> list[str]:
        return ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials", "--net", *namespaces]

    def _on_switch(self, script: str) -> None:
        self.sandbox.run(*self._enter(self.switch), "sh", "-ec", script, env=TOOLS)

    def add(self, host: int, ipv4: bool = True, ipv6: bool = False) -> list[str]:
        """Boots a host, and returns its prefix."""
        self.holders[host] = self._hold(
            [*self._enter(self.switch), "unshare", "--net", "--uts", "--ipc", "--mount"],
            f"hostname h{host}; mount -t tmpfs tmpfs /dev/shm",
        )
        self._on_switch(
            f"ip link add name p{host} type veth peer name eth0 address 02:77:00:00:00:{host:02x} "
            f"netns {self.holders[host].pid}; ip link set p{host} master br0 up"
        )
        addresses = [f"{self.ipv4(host)}/24"] * ipv4 + [f"{self.ipv6(host)}/64 nodad"] * ipv6
        script = "".join(f"ip address add {address} dev eth0; " for address in addresses)
        self.shell(host, script + "ip link set lo up; ip link set eth0 up")
        return self.prefix(host)

    def daemon(self, **settings: object) -> Daemon:
        """Boots DAEMON_HOST, with a daemon that the other hosts can reach at its address."""
        prefix, listen = self.add(DAEMON_HOST), f"{self.ipv4(DAEMON_HOST)}:26540"
        settings = {"listen": listen, "trust_everyone_on_the_network": "yes", **settings}
        return self.sandbox.daemon(prefix=prefix, start=True, **settings)

    def remove(self, host: int) -> None:
        """Unplugs a host for good, so that its peers hear nothing of what becomes of it. `add` then is a reboot."""
        self._on_switch(f"ip link delete p{host}")
        self.holders.pop(host).kill()

    def prefix(self, host: int) -> list[str]:
        """Put before a command, runs it on that host, in the same process."""
        return self._enter(self.holders[host], "--uts", "--ipc", "--mount", f"--wd={os.getcwd()}")

    def shell(self, host: int, script: str) -> str:
        return self.sandbox.run(*self.prefix(host), "sh", "-ec", script, env=TOOLS).stdout

    @staticmethod
    def ipv4(host: int) -> str:
        return f"10.77.0.{host}"

    @staticmethod
    def ipv6(host: int) -> str:
        return f"fd77::{host}"

    def shape(self, host: int, rate: str, burst: str = "512kb", queue: str = "20ms") -> None:
        """Limits both directions of a host's link, as to "1gbit". After a pause, `burst` passes at once."""
        limit = f"root tbf rate {rate} burst {burst} latency {queue}"
        self.shell(host, f"tc qdisc replace dev eth0 {limit}")
        self._on_switch(f"tc qdisc replace dev p{host} {limit}")

    def firewall(self, host: int, *open_ports: object) -> None:
        """Lets TCP leave the host over IPv4 only to or from these ports or ranges."""
        tcp = "ipproto 6"  # a minimal system has no /etc/protocols
        rules = [f"priority 1 {tcp} {end} {ports} table main" for ports in open_ports for end in ("sport", "dport")]
        self.shell(host, "; ".join(f"ip rule add {rule}" for rule in [*rules, f"priority 2 {tcp} prohibit"]))

    def cut(self, host: int) -> None:
        """Drops the host's traffic in the switch, so that no sender sees an error."""
        self._on_switch(f"ip link set p{host} nomaster")

    def heal(self, host: int) -> None:
        self._on_switch(f"ip link set p{host} master br0")

    def drop(self, sender: int, receivers: Iterable[int]) -> None:
        """Loses what `sender` sends to these hosts over IPv4, without an error. The other direction still works."""
        nobody = "lladdr 02:77:00:00:ff:ff dev eth0 nud permanent"
        self.shell(sender, "; ".join(f"ip neighbour replace {self.ipv4(host)} {nobody}" for host in receivers))

    def separate(self, host: int, others: Iterable[int]) -> None:
        """`drop` in both directions."""
        for other in others:
            self.drop(host, [other])
            self.drop(other, [host])

    def stop_dropping(self, sender: int) -> None:
        self.shell(sender, "ip neighbour flush dev eth0 nud permanent")

    def connections(self, host: int, other: int) -> int:
        """How many TCP connections the two have."""
        return len(self.shell(host, f"ss -Htn state established dst {self.ipv4(other)}").splitlines())

    def reset(self, host: int, other: int) -> int:
        """Resets the TCP connections between the two, as a firewall that forgets them does. Says how many."""
        return len(self.shell(host, f"ss -HKtn state established dst {self.ipv4(other)}").splitlines())

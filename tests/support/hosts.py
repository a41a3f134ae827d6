"""Several hosts on one machine, without root: network namespaces on a bridge, all inside one user namespace.

Host N is named hN, has the addresses 10.77.0.N and fd77::N, and its own /dev/shm. A process holds each namespace open,
so nothing is added to the machine's own network and nothing outlives the test.
"""

import os

from harness import Process, Sandbox

TOOLS = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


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

    def shape(self, host: int, rate: str) -> None:
        """Limits both directions of a host's link, as to "1gbit"."""
        limit = f"root tbf rate {rate} burst 512kb latency 20ms"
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

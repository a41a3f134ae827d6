"""What model.py and wire_format.py share: hosts on rate-limited links."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Process, Sandbox
from hosts import DAEMON_HOST, Hosts

PAYLOAD_SHARE = 1448 / 1514  # of a full Ethernet frame, with TCP's timestamps


class Cluster:
    def __init__(self, sandbox: Sandbox, count: int) -> None:
        self.sandbox, self.hosts = sandbox, Hosts(sandbox)
        self.daemon = self.hosts.daemon()
        self.numbers = range(DAEMON_HOST + 1, DAEMON_HOST + 1 + count)
        self.prefixes = [self.hosts.add(number) for number in self.numbers]

    def shape(self, rate: str, **options: str) -> None:
        for number in self.numbers:
            self.hosts.shape(number, rate, **options)

    def start(self, ranks_a_host: int, *command: object, **variables: object) -> list[Process]:
        """Gives the workers by rank."""
        prefixes = [prefix for prefix in self.prefixes for _ in range(ranks_a_host)]
        variables |= {"COORD_ADDRESS": self.daemon.address, "COORD_SIZE": len(prefixes)}
        return [
            self.sandbox.start(*prefix, *command, env=variables | {"COORD_RANK": rank})
            for rank, prefix in enumerate(prefixes)
        ]


@contextlib.contextmanager
def cluster_of(count: int) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        sandbox = Sandbox(Path(directory))
        try:
            yield Cluster(sandbox, count)
        finally:
            with contextlib.redirect_stdout(None):  # it would print each process's log
                sandbox.close()


def output_of(workers: list[Process]) -> str:
    """Rank 0's, once all have succeeded."""
    output, _ = workers[0].popen.communicate()
    assert not any(worker.wait() for worker in workers), [worker.log for worker in workers]
    return output.decode()

"""Hundreds of real ranks, as threads of one process."""

import math

from harness import BUILD, SANITIZED


def costs(daemon, size, transport):
    """A rank's TCP connections and bytes of heap, on average."""
    env = {"COORD_ADDRESS": daemon.socket, "COORD_JOB": f"of{size}", "COORD_SIZE": size, "COORD_TRANSPORT": transport}
    connections, heap = map(float, daemon.sandbox.run(BUILD / "tests/many_ranks", env=env).stdout.split())
    daemon.wait_job(f"of{size}", state="succeeded")
    print(size, connections, heap)
    return connections, heap


def test_links_and_buffers_grow_no_faster_than_the_logarithm(sandbox):
    daemon = sandbox.daemon()
    (few_links, small_heap), (links, heap) = (costs(daemon, size, "tcp") for size in (16, 256))
    assert 0 < few_links < links <= 2 * math.log2(256) + 1
    assert links <= 2 * few_links
    assert SANITIZED or 0 < heap <= 2 * small_heap  # a sanitizer's allocator keeps no such count


def test_ranks_that_share_memory_need_no_tcp(sandbox):
    assert costs(sandbox.daemon(), 256, "auto")[0] == 0

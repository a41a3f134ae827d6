"""The store for init_method="coord://", through which PyTorch's other backends find their peers."""

import socket
from datetime import timedelta

import torch.distributed as dist

from .._group import Group
from .._rendezvous import choose_server


def open_store(group: Group, timeout: timedelta) -> dist.Store:
    """Collective. The first rank that other hosts can reach serves the store, on that address alone."""
    server, address = choose_server(group)
    if group.rank == server:
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            address, port, is_master=True, timeout=timeout, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        group.broadcast(port, server)
    else:
        store = dist.TCPStore(address, group.broadcast(0, server), timeout=timeout)
    group.barrier()  # the server's program might end before the others have connected
    return store

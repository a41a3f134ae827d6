"""The store for init_method="coord://", through which PyTorch's other backends find their peers."""

import ipaddress
import os
import socket
from datetime import timedelta
from urllib.parse import urlsplit

import torch.distributed as dist

from .._group import Group

LOOPBACK = "127.0.0.1"
ANY_PORT = 9  # connecting a datagram socket chooses a route, and sends nothing


def _own_address() -> str:
    """COORD_ADVERTISE, or else this host's address towards the daemon."""
    if advertised := os.environ.get("COORD_ADVERTISE"):
        return advertised
    daemon = os.environ.get("COORD_ADDRESS")
    if not daemon or "/" in daemon:
        return LOOPBACK
    routes = socket.getaddrinfo(urlsplit(f"//{daemon}").hostname, ANY_PORT, type=socket.SOCK_DGRAM)
    family, kind, _, _, destination = routes[0]
    with socket.socket(family, kind) as probe:
        probe.connect(destination)
        return str(probe.getsockname()[0])


def _share(group: Group, text: str) -> list[str]:
    lines = group.allgatherv(bytearray(f"{text}\n".encode()))
    return bytes(lines).decode().splitlines()


def open_store(group: Group, timeout: timedelta) -> dist.Store:
    """Collective. The first rank that other hosts can reach serves the store, on that address alone."""
    addresses = _share(group, _own_address())
    server = next((rank for rank, each in enumerate(addresses) if not ipaddress.ip_address(each).is_loopback), 0)
    address = addresses[server]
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

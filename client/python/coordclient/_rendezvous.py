"""Where to serve another system's own rendezvous, so that all ranks reach it."""

import ipaddress
import os
import socket
from urllib.parse import urlsplit

from ._agree import gather_json
from ._group import Group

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


def choose_server(group: Group) -> tuple[int, str]:
    """Collective. The first rank that other hosts can reach, or else rank 0, and its address."""
    addresses = gather_json(group, _own_address())
    server = next((rank for rank, each in enumerate(addresses) if not ipaddress.ip_address(each).is_loopback), 0)
    return server, addresses[server]

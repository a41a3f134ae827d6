"""A Vowpal Wabbit node's side of the rendezvous, a step at a time, for the mishaps that the real one cannot stage."""

import socket
import struct

from harness import PATIENCE, Daemon

NO_PARENT = "255.255.255.255"


class Node:
    """Each loopback address, such as 127.0.0.2, counts as a host of its own."""

    def __init__(self, daemon: Daemon, host: str = "127.0.0.1") -> None:
        address, _, port = daemon.ready["vw_listen"].partition(":")
        self.socket = socket.create_connection((address, int(port)), PATIENCE, (host, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read(self, size: int) -> bytes:
        """Fewer bytes only once the daemon has closed the connection."""
        data = b""
        while len(data) < size and (more := self.socket.recv(size - len(data))):
            data += more
        return data

    def introduce(self, unique_id: int, total: int, number: int) -> bool:
        self.socket.sendall(struct.pack("=3Q", unique_id, total, number))
        return self.accepted()

    def accepted(self) -> bool:
        return {0: False, 1: True}[struct.unpack("=I", self.read(4))[0]]

    def children(self) -> int:
        return struct.unpack("=H", self.read(2))[0]

    def send_port(self, port: int) -> None:
        self.socket.sendall(struct.pack("!H", port))

    def parent(self) -> tuple[str, int]:
        address, port = struct.unpack("!4sH", self.read(6))
        return socket.inet_ntoa(address), port

    def is_closed(self) -> bool:
        return not self.read(1)

    def close(self) -> None:
        self.socket.close()

    def __del__(self) -> None:
        self.close()

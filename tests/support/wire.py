"""A client that speaks the daemon's protocol itself, for what the library would never send."""

import socket
import struct
from pathlib import Path
from typing import Any

from harness import PATIENCE
from proto.coord_pb2 import Reply, Request


def connect(address: str | Path) -> socket.socket:
    """A bare connection to "host:port" or to a socket's path."""
    if "/" not in str(address):
        host, _, port = str(address).rpartition(":")
        return socket.create_connection((host.strip("[]"), int(port)), PATIENCE)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(address))
    connection.settimeout(PATIENCE)
    return connection


def frame(**fields: Any) -> bytes:
    """A request, with dicts for its messages: frame(id=1, status={"name": "a"})."""
    body = Request(**fields).SerializeToString()
    return struct.pack(">I", len(body)) + body


class Client:
    """Use it in a `with` block, or close it."""

    def __init__(self, address: str | Path | socket.socket, greet: bool = True) -> None:
        self.socket = address if isinstance(address, socket.socket) else connect(address)
        self.socket.settimeout(PATIENCE)
        self.news: list[Any] = []  # replies that `call` has passed over
        self._stream = self.socket.makefile("rb")
        self._last_id = 0
        if greet:
            self.welcome = self.ask(hello={"version": 1}).welcome

    def send(self, **body: Any) -> int:
        """Sends a request, and returns its id."""
        self._last_id += 1
        self.socket.sendall(frame(id=self._last_id, **body))
        return self._last_id

    def receive(self) -> Any:
        """The next reply, or None once the daemon has closed the connection."""
        try:
            header = self._stream.read(4)
            return Reply.FromString(self._stream.read(struct.unpack(">I", header)[0])) if header else None
        except ConnectionResetError:
            return None

    def call(self, **body: Any) -> Any:
        """Sends a request and returns its reply, which may be an error."""
        wanted = self.send(**body)
        while (reply := self.receive()) is not None and reply.id != wanted:
            self.news.append(reply)
        assert reply is not None, f"the daemon closed the connection after {self.news}"
        return reply

    def ask(self, **body: Any) -> Any:
        """A call that must succeed."""
        reply = self.call(**body)
        assert not reply.HasField("error"), reply.error
        return reply

    def close(self) -> None:
        self._stream.close()
        self.socket.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""Ways to take as much of a daemon as it gives. Each goes on until it is refused, and returns the refusal's message."""

import itertools
import os

from harness import Code

MIB = 1 << 20


def refusal(replies):
    error = next(reply.error for reply in replies if reply.HasField("error"))
    assert error.code == Code.LIMIT, error
    return error.message


def join(client, name, size=1):
    """The reply to a worker that joins the job of that name."""
    identity = {"token": os.urandom(16), "host": "h"}
    endpoint = {"address": "127.0.0.1", "port": 1}
    return client.call(
        join={"job": {"name": name}, "identity": identity, "size": size, "timeout_ms": 600000, "endpoint": endpoint}
    )


def start_job(client, name):
    """Makes the client the only worker of a running job, and returns its id. It sends no heartbeats."""
    reply = join(client, name)
    assert not reply.HasField("error"), reply.error
    client.ask(heartbeat={})
    return reply.standing.job


def offer(client, name, size):
    return client.call(shared={"generation": 1, "name": name, "offer": {"data": bytes(size)}})


def store_values(client, size=64 << 10):
    return refusal(offer(client, f"{size}-{number}", size) for number in itertools.count())


def store_keys(client):
    def add():
        strings = {"data": os.urandom(MIB), "lengths": [64] * (MIB // 64)}
        return client.call(shared={"generation": 1, "name": "ids", "keys": {"strings": strings}})

    return refusal(add() for _ in itertools.count())


def create(client, paths=0, **spec):
    """`paths` makes it larger, by 2 KiB each."""
    if paths:
        spec["input"] = {"paths": [b"/" + b"x" * 2047] * paths, "format": "lines", "tasks": 1}
    return client.call(create={"spec": {"size": 1, **spec}, "token": os.urandom(16)})


def create_jobs(client, paths=0):
    return refusal(create(client, paths) for _ in itertools.count())


def send_files(client, job=0):
    """To a job, or for a dry run."""
    pieces = [{"path": b"/" + b"f" * 100, "size": 1000, "length": 1000, "hosts": ["a", "b"]}] * 2000
    pages = ({"digest": 1, "first": first, "pieces": pieces} for first in itertools.count(0, len(pieces)))
    return refusal(client.call(input={"job": job, "files": page}) for page in pages)

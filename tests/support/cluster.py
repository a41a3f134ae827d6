"""A daemon that several users share."""

import contextlib
import signal
import socket

import wire
from harness import wait_until


class Cluster:
    """A daemon with a key, and the keys of its users."""

    def __init__(self, sandbox, **settings):
        self.sandbox = sandbox
        self.key = sandbox.directory / "cluster.key"
        sandbox.ctl("keygen", self.key)
        self.daemon = sandbox.daemon(key_file=self.key, heartbeat_interval=0.1, **settings)

    def key_of(self, user):
        path = self.sandbox.directory / f"{user}.key"
        if not path.exists():
            self.sandbox.ctl("keygen", "--user", user, "--key-file", self.key, path)
        return path

    def ctl(self, user, *words, **options):
        env = {"COORD_ADDRESS": self.daemon.address, "COORD_KEY_FILE": self.key_of(user)}
        return self.daemon.ctl(*words, env=env, **options)

    def team(self, user, size, job="train", **variables):
        return self.daemon.team(size, job=job, key_file=self.key_of(user), **variables)

    def client(self, user, **hello):
        """A wire.Client with the user's key. Python's own TLS has no pre-shared keys."""
        ours, theirs = socket.socketpair()
        key = ["-psk", self.key_of(user).read_text().split()[2], "-psk_identity", f"coordinatord:{user}"]
        tunnel = ["openssl", "s_client", "-quiet", "-no_ign_eof", "-nocommands", "-connect", self.daemon.address]
        with theirs:
            self.sandbox.start(*tunnel, *key, stdin=theirs, stdout=theirs)
        with contextlib.ExitStack() as unless_greeted:
            client = unless_greeted.enter_context(wire.Client(ours, greet=False))
            client.ask(hello={"version": 1, **hello})
            unless_greeted.pop_all()
        return client

    def reload(self, **settings):
        reloads = self.daemon.log.count("reloaded")
        self.daemon.settings = {name: value for name, value in (self.daemon.settings | settings).items() if value}
        self.daemon.write_config()
        self.daemon.process.signal(signal.SIGHUP)
        wait_until(lambda: self.daemon.log.count("reloaded") > reloads)

    def wait_present(self, workers):
        """Until all have connected to a daemon that has been started again."""
        for job in {worker.job for worker in workers}:
            self.daemon.wait_job(job, lambda seen: all(each["call"] == "barrier" for each in seen["workers"]))

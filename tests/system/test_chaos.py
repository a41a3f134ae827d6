"""Kills, freezes and daemon restarts at random moments. `make soak` raises CHAOS_EVENTS; CHAOS_SEED picks others."""

import os
import random
import signal
import time

import pytest
from harness import place, wait_until
from survivors import SURVIVOR, state_of, totals, write_lines

EVENTS = int(os.environ.get("CHAOS_EVENTS", 12))
SEED = int(os.environ.get("CHAOS_SEED", 1))
SIZE = 4


class Chaos:
    def __init__(self, sandbox, data, policy, layout):
        self.sandbox, self.layout, self.policy = sandbox, layout, policy
        self.draw = random.Random(f"{SEED} {policy} {layout}")
        self.daemon = sandbox.daemon(heartbeat_interval=0.05, unresponsive_after=0.5, dead_after=1.5)
        self.idle_descriptors = self.daemon.process.descriptors()
        options = ["--max-restarts", 10**6] if policy == "replace" else ["--max-size", SIZE]
        self.job = self.daemon.create(SIZE, "--input", data, "--tasks", 2, "--on-failure", policy, *options)
        self.workers = [self.start(slot) for slot in range(SIZE)]

    def start(self, slot):
        variables = {"address": self.daemon.address, "job": self.job, **place(self.layout, slot)}
        if self.policy == "replace":
            variables["rank"] = slot
        env = {f"COORD_{name.upper()}": value for name, value in variables.items()}
        return self.sandbox.start(SURVIVOR, "join", "recover 20000", "run 17 0", env=env)

    def refill(self):
        """Starts a worker again, as a scheduler would, if it has ended: one that came too early is refused."""
        for slot, worker in enumerate(self.workers):
            if worker.popen.poll() is not None:
                assert worker.popen.returncode in (1, -signal.SIGKILL), worker.log
                worker.close()
                self.workers[slot] = self.start(slot)

    def settle(self):
        """Waits until the present workers have all made a commit together."""

        def look():
            self.refill()
            job = self.daemon.job(self.job)
            assert not job["ended"], job
            return job

        def at_work(job):
            working = {w["pid"] for w in job["workers"] if w["state"] == "running" and w["operations"] > 20}
            return job["state"] == "running" and working == {worker.pid for worker in self.workers}

        return wait_until(look, at_work)

    def strike(self, spared):
        slot = self.draw.choice([slot for slot in range(SIZE) if slot != spared])
        victim, kind = self.workers[slot], self.draw.choices(["kill", "freeze", "restart"], [7, 1, 2])[0]
        if kind == "kill":
            victim.kill()
        elif kind == "restart":
            self.daemon.restart()
        else:
            victim.signal(signal.SIGSTOP)
            self.daemon.wait_job(
                self.job, lambda job: all(w["pid"] != victim.pid or w["state"] == "lost" for w in job["workers"])
            )
            victim.signal(signal.SIGCONT)
        self.refill()


@pytest.mark.parametrize(("policy", "layout"), [("replace", "shm"), ("shrink", "mixed"), ("replace", "tcp")])
def test_the_count_and_checksum_are_exact_and_nothing_leaks(sandbox, tmp_path, policy, layout):
    records = write_lines(tmp_path / "data", 20000)
    chaos = Chaos(sandbox, tmp_path / "data", policy, layout)
    events = 0
    while events < EVENTS:
        chaos.settle()
        spared = chaos.draw.randrange(SIZE)  # it keeps the commit alive through a burst
        for _ in range(chaos.draw.randint(1, 4)):
            chaos.strike(spared)
            events += 1
            time.sleep(chaos.draw.expovariate(200))  # not a wait: it moves the next blow around inside the recovery
    assert chaos.settle()["generation"] > EVENTS // 6
    chaos.workers[0].signal(signal.SIGUSR1)
    assert [worker.wait() for worker in chaos.workers] == [0] * SIZE
    (state,) = {state_of(worker.popen.stdout.read().decode().splitlines()[-1][3:]) for worker in chaos.workers}
    assert state[:3] == totals(records, state.passes)
    chaos.daemon.wait_job(chaos.job, state="succeeded")
    wait_until(chaos.daemon.process.descriptors, lambda count: count == chaos.idle_descriptors)

"""Earlier releases had no budgets, so what they stored may be past them."""

import hog
import wire
from harness import wait_until
from releases import NEW


def test_a_state_past_the_budgets_opens_whole_and_can_be_brought_under_them(sandbox, old, data, records):
    daemon = old.daemon(sandbox)
    ended = old.create(daemon, 2, "--input", data)
    old.ctl(daemon, "cancel", ended)
    before = daemon.job(ended)
    with wire.Client(daemon.socket) as client:
        job = hog.start_job(client, "large")
        assert not any(hog.offer(client, str(number), 64 << 10).HasField("error") for number in range(600))
        daemon.settings.update(memory_budget="64 MiB", disk_budget="10 MiB")
        daemon.stop()
        NEW.take_over(daemon)
    total = daemon.status()["total"]
    assert total["memory"] > total["memory_limit"] and total["disk"] > total["disk_limit"]
    assert daemon.job(ended) == before and daemon.job(job)["state"] == "running"
    assert "memory_budget" in NEW.ctl(daemon, "create", "--size", 1, status=1).stderr
    NEW.ctl(daemon, "cancel", job)
    assert NEW.create(daemon, 1) == job + 1


def test_a_disk_that_a_job_has_filled_serves_again_with_a_little_room(sandbox, hosts, oldest):
    prefix = hosts.add(1)
    disk = sandbox.directory / "disk"
    disk.mkdir()
    hosts.shell(1, f"mount -t tmpfs -o size=64m tmpfs {disk}")
    daemon = oldest.daemon(sandbox, prefix=prefix, state_dir=disk)
    with wire.Client(daemon.socket) as client:
        job = hog.start_job(client, "large")
        assert any(hog.offer(client, str(number), 64 << 10).HasField("error") for number in range(1600))
    daemon.kill()
    NEW.take_over(daemon)
    assert daemon.job(job)["state"] == "running"
    hosts.shell(1, f"mount -o remount,size=72m {disk}")  # that release kept no reserve
    for command in ["cancel", job], ["create", "--size", 1]:
        wait_until(lambda command=command: not NEW.ctl(daemon, *command, status=None).returncode)
    assert [seen["state"] for seen in daemon.status()["jobs"]] == ["cancelled", "forming"]

"""Earlier releases had no budgets, so what they stored may be past them."""

import hog
import wire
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

"""The metrics, as Prometheus's checker sees them."""

import os
import urllib.request


def test_promtool_accepts_the_metrics(sandbox):
    served = sandbox.daemon(http_listen="127.0.0.1:0")
    served.create(1)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{served.ready['http_listen']}/metrics") as response:
        text = response.read().decode()
    assert 'coordinatord_jobs_open{state="forming"} 1\n' in text
    sandbox.run(f"{os.environ['COORD_PEERS']}/prometheus/usr/bin/promtool", "check", "metrics", input=text)

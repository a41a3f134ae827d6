import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from fixtures import daemon, sandbox  # noqa: F401
from harness import PATIENCE, ROOT

PACKAGE = ROOT / "build/python"
sys.path.insert(0, str(PACKAGE))

import coordclient  # noqa: E402


@pytest.fixture
def ranks(daemon):  # noqa: F811
    """Runs work(group) with a thread for each rank, and gives the results. With raising=True, exceptions too."""

    def run(size, work, *job_options, hosts=1, raising=False):
        job = daemon.create(size, *job_options)

        def worker(rank):
            options = dict(address=daemon.address, host=f"host{rank % hosts}", timeout=PATIENCE, join_timeout=PATIENCE)
            with coordclient.join(job, rank=rank, **options) as group:
                return work(group)

        with ThreadPoolExecutor(size) as pool:
            futures = [pool.submit(worker, rank) for rank in range(size)]
        return [raising and future.exception() or future.result() for future in futures]

    return run


@pytest.fixture
def script(daemon):  # noqa: F811
    """Starts Python on a program's text, as a worker of a job."""

    def start(job, rank, text):
        env = {"PYTHONPATH": PACKAGE, "COORD_ADDRESS": daemon.address, "COORD_JOB": job, "COORD_RANK": rank}
        return daemon.sandbox.start(sys.executable, "-uc", f"import coordclient\n{text}", env=env)

    return start

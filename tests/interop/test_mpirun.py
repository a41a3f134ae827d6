"""Workers under the launchers of Open MPI and MPICH, on a host of their own, where those may listen as they like."""

import pytest
from launched import check_two_runs_at_once, job_of, write_worker
from manual import example

RANK_VARIABLES = {"openmpi": "OMPI_COMM_WORLD_RANK", "mpich": "PMI_RANK"}


@pytest.fixture(params=RANK_VARIABLES)
def mpi(request):
    return request.param


@pytest.fixture
def launch(mpi, daemon, hosts):
    directory = daemon.sandbox.directory
    write_worker(directory, RANK_VARIABLES[mpi])
    for name in "mpirun", "mpiexec":
        (directory / name).write_text(f'#!/bin/sh\nexec {name}.{mpi} "$@"\n')
        (directory / name).chmod(0o755)
    host = hosts.add(1)
    settings = {
        "COORD_ADDRESS": daemon.socket,
        "PATH": f"{directory}:{daemon.sandbox.env['PATH']}",
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
    }

    def launch(command, run, **variables):
        # Two mpiruns that start together can trip over each other in making their common directory.
        (directory / f"tmp{run}").mkdir()
        env = settings | {"RUN": run, "TMPDIR": directory / f"tmp{run}"} | variables
        return daemon.sandbox.start(*host, "env", "-C", directory, "sh", "-ec", command, env=env)

    return launch


def test_two_runs_at_once_are_two_jobs(mpi, daemon, launch):
    runs = [launch("mpirun -n 3 ./train", run, GATE="gate") for run in (1, 2)]
    assert all(name.startswith(f"{mpi}-") for name in check_two_runs_at_once(daemon, runs))


def test_the_recipe(mpi, daemon, launch):
    assert launch(example("launchers", {"openmpi": "mpirun", "mpich": "mpiexec"}[mpi]), 1).wait() == 0
    job_of(daemon.sandbox.directory, 1, 4)


def test_a_job_made_beforehand(daemon, launch):
    (daemon.sandbox.directory / "data").mkdir()
    (daemon.sandbox.directory / "data/rows").write_text("1\n2\n")
    assert launch(example("launchers", "export COORD_JOB"), 1).wait() == 0
    assert daemon.job(job_of(daemon.sandbox.directory, 1, 4))["input"]


@pytest.mark.parametrize("mpi", ["mpich"])
def test_workers_under_different_proxies_are_one_job(daemon, launch):
    assert launch("mpirun -launcher fork -hosts a,b,c -localhost 127.0.0.1 -n 3 ./train", 1).wait() == 0
    job_of(daemon.sandbox.directory, 1, 3)

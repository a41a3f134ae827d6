"""Workers under the launchers of Open MPI, MPICH and Intel MPI, on a host where those may listen as they like."""

import pytest
from launched import PEERS, check_refused, check_two_runs_at_once, job_of, write_torch_worker, write_worker
from manual import example

RANK_VARIABLES = {"openmpi": "OMPI_COMM_WORLD_RANK", "mpich": "PMI_RANK"}
LAUNCHERS = {  # the family, and the command
    "openmpi": ("openmpi", "mpirun.openmpi"),
    "openmpi5": ("openmpi", f"{PEERS}/openmpi5/bin/mpirun"),
    "mpich": ("mpich", "mpiexec.mpich"),
    "intelmpi": ("mpich", f"{PEERS}/intelmpi/bin/mpiexec.hydra -bootstrap fork -host localhost"),
}


@pytest.fixture(params=LAUNCHERS)
def mpi(request):
    return request.param


@pytest.fixture
def launch(mpi, daemon, hosts):
    directory = daemon.sandbox.directory
    family, command = LAUNCHERS[mpi]
    write_worker(directory, RANK_VARIABLES[family])
    for name in "mpirun", "mpiexec":
        (directory / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (directory / name).chmod(0o755)
    host = hosts.add(1)
    settings = {
        "COORD_ADDRESS": daemon.socket,
        "PATH": f"{directory}:{daemon.sandbox.env['PATH']}",
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }

    def launch(command, run, **variables):
        # Two mpiruns that start together can trip over each other in making their common directory.
        (directory / f"tmp{run}").mkdir()
        env = settings | {"RUN": run, "TMPDIR": directory / f"tmp{run}"} | variables
        return daemon.sandbox.start(*host, "env", "-C", directory, "sh", "-ec", command, env=env)

    return launch


def test_two_runs_at_once_are_two_jobs(mpi, daemon, launch):
    runs = [launch("mpirun -n 3 ./train", run, GATE="gate") for run in (1, 2)]
    assert all(name.startswith(f"{LAUNCHERS[mpi][0]}-") for name in check_two_runs_at_once(daemon, runs))


def test_the_recipe(mpi, daemon, launch):
    assert launch(example("launchers", {"openmpi": "mpirun", "mpich": "mpiexec"}[LAUNCHERS[mpi][0]]), 1).wait() == 0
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


@pytest.mark.parametrize("mpi", ["mpich"])
def test_pmi_port_gives_ranks_but_no_size(daemon, launch):
    write_worker(daemon.sandbox.directory, "PMI_ID")
    stale = {"PMI_RANK": 0, "PMI_SIZE": 1}
    check_refused(launch("mpiexec -pmi-port -n 3 ./train", 1, **stale), "`mpiexec -pmi-port`: set COORD_SIZE")
    assert launch("mpiexec -pmi-port -n 3 ./train", 2, COORD_SIZE=3, **stale).wait() == 0
    job_of(daemon.sandbox.directory, 2, 3)


@pytest.mark.parametrize("mpi", ["mpich", "intelmpi"])
def test_the_variables_of_an_outer_open_mpi_do_not_count(daemon, launch):
    assert launch("mpirun.openmpi -n 1 mpiexec -n 3 ./train", 1).wait() == 0
    job_of(daemon.sandbox.directory, 1, 3)


@pytest.mark.parametrize("mpi", ["openmpi"])
def test_pytorchs_init_method(daemon, launch):
    write_torch_worker(daemon.sandbox.directory, "OMPI_COMM_WORLD_RANK")
    run = launch("mpirun -n 2 ./train-torch", 1)
    assert run.wait() == 0, run.log
    assert daemon.wait_job(job_of(daemon.sandbox.directory, 1, 2), state="succeeded")["name"].startswith("openmpi-")

"""Workers under Debian's Slurm: a controller and one node, on a host of their own."""

import os
from pathlib import Path

import pytest
from harness import wait_until
from launched import check_two_runs_at_once, job_of, write_worker
from manual import example

SLURM = Path(os.environ["COORD_PEERS"]) / "slurm/usr"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=h1(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MailProg=/bin/true
PluginDir={plugins}
StateSaveLocation={directory}/slurm-state
SlurmdSpoolDir={directory}/slurm-spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName=h1 NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=h1 Default=YES
"""


@pytest.fixture
def launch(daemon):
    sandbox, directory = daemon.sandbox, daemon.sandbox.directory
    write_worker(directory, "SLURM_PROCID")
    (plugins,) = SLURM.glob("lib/*/slurm-wlm")
    (directory / "slurm.conf").write_text(CONFIGURATION.format(plugins=plugins, directory=directory))
    settings = {
        "COORD_ADDRESS": daemon.socket,
        "SLURM_CONF": directory / "slurm.conf",
        "LD_LIBRARY_PATH": plugins,
        "PATH": f"{SLURM}/bin:{SLURM}/sbin:{sandbox.env['PATH']}:/usr/sbin",
    }
    # Slurm sets its tasks' groups, which takes the real root. Its steps end with the namespace of processes.
    cluster = sandbox.start(
        *("unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"),
        "hostname h1; ip link set lo up; ip address add 10.77.0.1/32 dev lo; "
        'slurmctld-wlm -D & slurmd-wlm -D -d "$(command -v slurmstepd-wlm)" & echo started; wait',
        env=settings,
    )
    assert cluster.read_line() == "started"
    host = ["nsenter", f"--target={cluster.pid}", "--net", "--uts", f"--wd={directory}"]
    wait_until(lambda: sandbox.run(*host, "sinfo", "-ho", "%t", env=settings, status=None).stdout == "idle\n")
    return lambda command, **variables: sandbox.start(*host, "sh", "-ec", command, env=settings | variables)


def test_two_steps_of_one_job_are_two_jobs(daemon, launch):
    steps = "for run in 1 2; do RUN=$run srun --exact -n 3 ./train & done; wait"
    allocation = launch(f"salloc -n 6 sh -c '{steps}'", GATE="gate")
    names = check_two_runs_at_once(daemon, [allocation, allocation])
    assert sorted(name.rpartition("-")[0] for name in names) == ["slurm-1.0", "slurm-1.1"]


def test_two_jobs_at_once_and_the_recipe(daemon, launch):
    runs = [launch(f"srun --mpi={mpi} -n 3 ./train", RUN=run, GATE="gate") for run, mpi in ((1, "none"), (2, "pmi2"))]
    names = check_two_runs_at_once(daemon, runs)
    assert sorted(name.rpartition("-")[0] for name in names) == ["slurm-1.0", "slurm-2.0"]

    (daemon.sandbox.directory / "batch").write_text(example("launchers", "#!/bin/sh\n#SBATCH"))
    assert launch("sbatch --wait batch", RUN=3).wait() == 0
    job_of(daemon.sandbox.directory, 3, 4)


def test_mpich_counts_where_it_starts_its_proxies_with_srun(daemon, launch):
    write_worker(daemon.sandbox.directory, "PMI_RANK")
    assert launch("salloc -n 3 mpiexec.mpich -launcher slurm -localhost 127.0.0.1 ./train", RUN=1).wait() == 0
    assert daemon.job(job_of(daemon.sandbox.directory, 1, 3))["name"].startswith("mpich-")

"""Workers under Debian's Slurm: a controller and two nodes, on a host of their own."""

import pytest
from harness import ROOT, wait_until
from launched import PEERS, check_refused, check_two_runs_at_once, job_of, write_torch_worker, write_worker
from manual import example

SLURM = PEERS / "slurm/usr"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=h1(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
LaunchParameters=use_interactive_step
SlurmdParameters=config_overrides
MailProg=/bin/true
PluginDir={plugins}
StateSaveLocation={directory}/slurm-state
SlurmdSpoolDir={directory}/slurm-spool-%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd-%n.pid
NodeName=h1 NodeAddr=127.0.0.1 CPUs=16 Port=7001
NodeName=h2 NodeHostname=h1 NodeAddr=127.0.0.1 CPUs=16 Port=7002
PartitionName=all Nodes=h1,h2 Default=YES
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
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "LD_LIBRARY_PATH": plugins,
        "PATH": f"{SLURM}/bin:{SLURM}/sbin:{sandbox.env['PATH']}:/usr/sbin",
    }
    # Slurm sets its tasks' groups, which takes the real root. Its steps end with the namespace of processes.
    cluster = sandbox.start(
        *("unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"),
        "hostname h1; ip link set lo up; ip link add name eth0 type veth peer name eth1; "
        "ip address add 10.77.0.1/24 dev eth0; ip link set eth0 up; ip link set eth1 up; slurmctld-wlm -D & "
        'for node in h1 h2; do slurmd-wlm -D -N $node -d "$(command -v slurmstepd-wlm)" & done; echo started; wait',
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


def test_what_only_looks_like_a_task_is_refused(daemon, launch):
    batch = "sbatch --wait -o /dev/null -e errors.$RUN"
    not_a_task = "Neither sbatch nor salloc starts tasks"
    cases = {
        f"{batch} -n 4 --wrap ./train": not_a_task,
        f"srun -n 1 {batch} -n 4 --wrap ./train": not_a_task,
        f"mpirun.openmpi -n 1 {batch} -n 4 --wrap ./train": not_a_task,
        "salloc -n 4 ./train": not_a_task,
        "echo 'exec ./train' | SHELL=/bin/sh script -qec 'salloc -n 4' /dev/null >&2": not_a_task,
        "srun -n 1 salloc -n 4 ./train": "this worker is alone, but SLURM_NTASKS is 4",
        f"COORD_JOB=shared {batch} --open-mode=append --array=0-1 --wrap 'srun ./train'": "SLURM_ARRAY_TASK_COUNT is 2",
    }
    runs = [launch(f"{command} || {{ cat errors.$RUN >&2; exit 1; }}", RUN=run) for run, command in enumerate(cases)]
    for run, message in zip(runs, cases.values(), strict=True):
        check_refused(run, message)
    assert not daemon.status()["jobs"]


def test_steps_of_every_kind_are_one_job_each(daemon, launch):
    batch = "sbatch --wait -o /dev/null"
    sizes = {
        "srun -N 2 -n 3 ./train": 3,
        "srun -n 1 ./train : -n 2 ./train": 3,
        "script -qec 'srun -n 2 --pty ./train' /dev/null": 2,
        f"srun -n 1 {batch} -n 3 --wrap 'srun ./train'": 3,
        f"{batch} -n 4 --wrap 'srun -n 1 ./train'": 1,
        "mpirun.openmpi -n 1 srun -n 3 ./train": 3,
        "mpiexec.mpich -launcher fork -n 1 srun -n 3 ./train": 3,
    }
    runs = [launch(command, RUN=run) for run, command in enumerate(sizes)]
    array = launch(f"{batch} -n 2 --array=11-12 --wrap 'RUN=$SLURM_ARRAY_TASK_ID srun ./train'")
    for run in *runs, array:
        assert run.wait() == 0, run.log
    jobs = {job_of(daemon.sandbox.directory, run, size) for run, size in [*enumerate(sizes.values()), (11, 2), (12, 2)]}
    assert len(jobs) == len(sizes) + 2


def test_the_shell_of_srun_pty(daemon, launch):
    def type_in(line, tasks, **variables):
        return launch(f"echo '{line}; exit' | script -qec 'srun -n {tasks} --pty sh' /dev/null >&2", **variables)

    directory, both = daemon.sandbox.directory, "./train & ./train; wait"
    check_refused(type_in("./train", 2, RUN=1), "put `srun --overlap` before it")
    check_refused(type_in("./train", 1, RUN=1, COORD_JOB="mine"), "a new job needs a size")
    for run, (line, size) in enumerate([("./train", 1), ("srun --overlap ./train", 2)], start=2):
        assert type_in(line, size, RUN=run).wait() == 0
        job_of(directory, run, size)
    for run, variables in enumerate([{"COORD_JOB": daemon.create(2)}, {"COORD_SIZE": 2}], start=4):
        assert type_in(both, 2, RUN=run, **variables).wait() == 0
        lines = sorted(line.split() for line in (directory / f"out.{run}").read_text().splitlines())
        assert [(words[2], words[3], words[6]) for words in lines] == [(rank, "2", str(2 * run)) for rank in "01"]


def test_coordctl_run_and_open_mpi_count_within_slurm(daemon, launch):
    cases = [
        ("COORD_RANK", "srun -n 1 coordctl run -n 3 -- ./train"),
        ("OMPI_COMM_WORLD_RANK", "salloc -n 3 mpirun.openmpi ./train"),
        ("OMPI_COMM_WORLD_RANK", "srun -n 1 mpirun.openmpi -n 3 ./train"),
    ]
    for run, (rank_variable, command) in enumerate(cases):
        write_worker(daemon.sandbox.directory, rank_variable)
        process = launch(command, RUN=run)
        assert process.wait() == 0, process.log
        job_of(daemon.sandbox.directory, run, 3)


def test_pytorchs_init_method(daemon, launch):
    write_torch_worker(daemon.sandbox.directory, "SLURM_PROCID")
    run = launch("srun -n 2 ./train-torch", RUN=1)
    assert run.wait() == 0, run.log
    assert daemon.wait_job(job_of(daemon.sandbox.directory, 1, 2), state="succeeded")["name"].startswith("slurm-")


def test_a_torchrun_in_each_task_needs_nnodes(daemon, launch):
    script = daemon.sandbox.directory / "train.py"
    script.write_text("import coordclient.torch, torch\ntorch.distributed.init_process_group('coord')\n")
    torchrun = f"{PEERS}/torch/bin/torchrun --master-addr 127.0.0.1 --master-port 29500 train.py"
    run = launch(f"srun -n 2 sh -c '[ $SLURM_PROCID = 1 ] || {torchrun}'", PYTHONPATH=ROOT / "build/python")
    check_refused(run, "this worker is alone, but SLURM_STEP_NUM_TASKS is 2")


def test_mpich_counts_where_it_starts_its_proxies_with_srun(daemon, launch):
    write_worker(daemon.sandbox.directory, "PMI_RANK")
    assert launch("salloc -n 3 mpiexec.mpich -launcher slurm -localhost 127.0.0.1 ./train", RUN=1).wait() == 0
    assert daemon.job(job_of(daemon.sandbox.directory, 1, 3))["name"].startswith("mpich-")

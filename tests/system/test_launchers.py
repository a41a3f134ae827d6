"""How a worker reads launchers' variables. tests/interop runs the launchers that can run on one machine."""

import pytest
import yaml
from harness import PUPPET, Code, Puppet, together, wait_until
from manual import example


def torchrun(rank, size=2, **changes):
    return {
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
        "RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_WORLD_SIZE": size,
        **changes,
    }


def slurm(rank, size=2, **changes):
    return {
        "SLURM_CLUSTER_NAME": "east",
        "SLURM_JOB_ID": 4711,
        "SLURM_STEP_ID": 0,
        "SLURM_PROCID": rank,
        "SLURM_STEP_NUM_TASKS": size,
        **changes,
    }


def openmpi(rank, size=2, **changes):
    return {"PMIX_NAMESPACE": 583008257, "OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": size, **changes}


def joining(daemon, variables, prefix=()):
    worker = daemon.sandbox.start(*prefix, PUPPET, env={"COORD_ADDRESS": daemon.socket, **variables}, kind=Puppet)
    worker.send("join")
    return worker


def formed(daemon, *variables):
    return [worker.joined() for worker in [joining(daemon, each) for each in variables]]


def places(workers):
    return [(worker.rank, worker.size) for worker in workers]


def test_runs_that_differ_in_anything_are_different_jobs(daemon):
    runs = [
        (torchrun, {}),
        (torchrun, {"MASTER_PORT": 29501}),
        (torchrun, {"MASTER_ADDR": "other"}),
        (torchrun, {"TORCHELASTIC_RESTART_COUNT": 1}),
        (torchrun, {"TORCHELASTIC_RUN_ID": "\x1b[2J" + "é" * 200 + "a"}),
        (torchrun, {"TORCHELASTIC_RUN_ID": "\x1b[2J" + "é" * 200 + "b"}),
        (slurm, {}),
        (slurm, {"SLURM_STEP_ID": 1}),
        (slurm, {"SLURM_JOB_ID": 4712}),
        (slurm, {"SLURM_RESTART_COUNT": 1}),
        (slurm, {"SLURM_CLUSTER_NAME": "west"}),
        (openmpi, {}),
        (openmpi, {"PMIX_NAMESPACE": "prterun-node-77@1"}),
        (openmpi, {"OMPI_MCA_orte_precondition_transports": "01-02"}),
    ]
    teams = [[joining(daemon, launcher(rank, **changes)) for rank in (1, 0)] for launcher, changes in runs]
    for team in teams:
        assert places(worker.joined() for worker in team) == [(1, 2), (0, 2)]
    assert len({worker.job for team in teams for worker in team}) == len(runs)


def test_the_name_is_the_same_in_every_release(daemon):
    (worker,) = formed(daemon, slurm(0, 1))
    assert daemon.job(worker.job)["name"] == "slurm-4711.0-c7a455f9dac15271"


def test_default_torchruns_of_two_machines_are_different_jobs(daemon, hosts):
    joining(daemon, torchrun(0))
    joining(daemon, torchrun(1), hosts.add(1))
    jobs = wait_until(lambda: daemon.status()["jobs"], lambda jobs: sum(job["joined"] for job in jobs) == 2)
    assert [job["joined"] for job in jobs] == [1, 1]


def test_torchrun_nodes_may_disagree_on_the_count_of_restarts(daemon):
    nodes = [torchrun(rank, LOCAL_WORLD_SIZE=1, TORCHELASTIC_RESTART_COUNT=rank) for rank in (0, 1)]
    assert together(formed(daemon, *nodes), "allreduce int32 sum 3") == ["6", "6"]


def restartable(rank, restarts, **changes):
    """A worker of torchrun on a node of its own."""
    counts = {"TORCHELASTIC_MAX_RESTARTS": 3, "TORCHELASTIC_RESTART_COUNT": restarts}
    return torchrun(rank, LOCAL_WORLD_SIZE=1, **counts, **changes)


@pytest.mark.parametrize("given", ["nothing", "an id", "a name"])
def test_a_restart_need_not_wait_for_the_last_attempt_to_be_seen_dead(daemon, given):
    job = {}
    if given != "nothing":
        made = daemon.create(2, "--name", "made", "--checkpoint-dir", daemon.sandbox.directory)
        job = {"COORD_JOB": made if given == "an id" else "made"}
    first = formed(daemon, restartable(0, 0, **job), restartable(1, 0, **job))
    assert "place is taken" in joining(daemon, restartable(1, 0, **job)).error(Code.REFUSED)

    restarted = joining(daemon, restartable(1, 1, **job))
    wait_until(lambda: len(daemon.status()["jobs"]) == 2)
    for worker in first:
        worker.kill()
    daemon.wait_job(first[0].job, state="failed")
    second = [*formed(daemon, restartable(0, 0, **job)), restarted.joined()]
    assert together(second, "allreduce int32 sum 3") == ["6", "6"]
    assert daemon.job(restarted.job)["name"].startswith("restart-of-1" if job else "torchrun-")


def test_a_job_that_replaces_takes_restarted_workers_as_replacements(daemon):
    job = daemon.create(2, "--on-failure", "replace")
    survivor, lost = formed(daemon, *(restartable(rank, 0, COORD_JOB=job) for rank in (0, 1)))
    lost.kill()
    survivor.send("barrier")
    survivor.error(Code.LOST, Code.LINK)
    survivor.send("recover")
    (replacement,) = formed(daemon, restartable(1, 1, COORD_JOB=job))
    assert replacement.job == job

    for worker in survivor, replacement:
        worker.kill()
    daemon.wait_job(job, joined=0)
    workers = formed(daemon, restartable(0, 0, COORD_JOB=job), restartable(1, 2, COORD_JOB=job))
    assert [worker.job for worker in workers] == [job, job]
    assert together(workers, "allreduce int32 sum 3") == ["6", "6"]


def test_only_a_failed_job_is_started_again_and_only_for_a_launcher_that_restarts(daemon):
    cancelled, failed = daemon.create(2), daemon.create(1)
    daemon.ctl("cancel", cancelled)
    assert "cancelled" in joining(daemon, restartable(0, 1, COORD_JOB=cancelled)).error(Code.CANCELLED)
    formed(daemon, {"COORD_JOB": failed})[0].send("abort a bad batch")
    daemon.wait_job(failed, state="failed")
    assert "a bad batch" in joining(daemon, torchrun(0, 1, COORD_JOB=failed)).error(Code.ABORTED)


@pytest.mark.parametrize("inner", [torchrun, openmpi])
def test_the_inner_launcher_counts(daemon, inner):
    outer = slurm(0, 1, JOB_COMPLETION_INDEX=0)
    assert places(formed(daemon, outer | inner(1), outer | inner(0))) == [(1, 2), (0, 2)]


def test_the_kubernetes_manifest_of_the_manual(daemon):
    job = yaml.safe_load(example("launchers", "apiVersion"))["spec"]
    assert job["completionMode"] == "Indexed" and job["parallelism"] == job["completions"]
    given = {each["name"]: each.get("value") for each in job["template"]["spec"]["containers"][0]["env"]}
    pod_spec = job["template"]["spec"]
    # Kubernetes leaves a secret to root. With an fsGroup it gives the file to that group, which may then read it.
    assert pod_spec["securityContext"]["fsGroup"] and pod_spec["volumes"][0]["secret"]["defaultMode"] == 0o440
    assert list(given).index("JOB_UID") < list(given).index("COORD_JOB"), "$(NAME) sees only earlier variables"

    def pod(uid, index):
        name = given["COORD_JOB"].replace("$(JOB_UID)", uid)
        return {"JOB_COMPLETION_INDEX": index, "COORD_JOB": name, "COORD_SIZE": given["COORD_SIZE"]}

    pods = [(uid, index) for index in reversed(range(job["completions"])) for uid in ("6f1c", "90ab")]
    workers = formed(daemon, *(pod(*each) for each in pods))
    assert places(workers) == [(index, job["completions"]) for _, index in pods]
    assert len({worker.job for worker in workers}) == 2


def test_our_variables_win(daemon):
    workers = formed(daemon, *(slurm(rank, COORD_JOB="ours", COORD_RANK=1 - rank) for rank in (0, 1)))
    assert places(workers) == [(1, 2), (0, 2)]
    assert daemon.job(workers[0].job)["name"] == "ours"
    broken = slurm("x", "y", COORD_JOB="whole", COORD_RANK=0, COORD_SIZE=1)
    assert places(formed(daemon, broken)) == [(0, 1)]


def test_two_launches_fill_one_larger_job(daemon):
    workers = formed(daemon, *(slurm(rank, COORD_JOB="both", COORD_SIZE=4) for rank in (0, 1, 0, 1)))
    assert sorted(places(workers)) == [(rank, 4) for rank in range(4)]


def test_workers_started_by_hand_in_a_launched_shell(daemon):
    shell = slurm(0, 1, COORD_JOB=daemon.create(2))
    assert sorted(places(formed(daemon, shell, shell))) == [(0, 2), (1, 2)]


def test_a_launch_of_another_size_than_the_job_is_refused(daemon):
    assert "size 3" in joining(daemon, slurm(0, 2, COORD_JOB=daemon.create(3))).error(Code.REFUSED)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (slurm(0, SLURM_STEP_ID=None), "no job to join"),
        ({"RANK": 0, "WORLD_SIZE": 1}, "no job to join"),
        ({"JOB_COMPLETION_INDEX": 0, "COORD_SIZE": 1}, "this kubernetes run from others: set COORD_JOB"),
        ({"MPI_LOCALRANKID": 0, "PMI_RANK": 0, "PMI_SIZE": 1}, "this mpich run from others: set COORD_JOB"),
        (openmpi(0, PMIX_NAMESPACE=None), "this openmpi run from others: set COORD_JOB"),
        (slurm("first"), 'SLURM_PROCID must be a whole number from 0, not "first"'),
        (slurm(0, 1, WORLD_SIZE=4), "alone, but WORLD_SIZE is 4"),
        (slurm(0, 1, PMIX_RANK=1, COORD_JOB="named"), "alone, but PMIX_RANK is 1"),
        (openmpi(0, 1, FLUX_JOB_SIZE=2), "alone, but FLUX_JOB_SIZE is 2"),
        ({"FLUX_JOB_SIZE": 2, "COORD_JOB": "named"}, "a new job needs a size"),
        (torchrun(2), "no rank 2 in a job of size 2"),
    ],
)
def test_variables_that_do_not_place_a_worker(daemon, variables, message):
    assert message in joining(daemon, variables).error(Code.ARGUMENT)

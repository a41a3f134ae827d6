"""Workers of an earlier release and of this tree find the same job in a launcher's variables."""

import pytest
from harness import Code, Puppet, wait_until
from releases import NEW

LAUNCHERS = {  # the variable of the rank, and the others
    "slurm": ("SLURM_PROCID", {"SLURM_JOB_ID": 4711, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}),
    "openmpi": ("OMPI_COMM_WORLD_RANK", {"PMIX_NAMESPACE": 583008257, "OMPI_COMM_WORLD_SIZE": 2}),
    "torchrun": (
        "RANK",
        {"TORCHELASTIC_RUN_ID": "run7", "TORCHELASTIC_MAX_RESTARTS": 3, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1},
    ),
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_they_form_one_job_or_are_refused_for_their_versions(sandbox, old, launcher):
    daemon = NEW.daemon(sandbox)
    rank_variable, variables = LAUNCHERS[launcher]
    for rank, build in enumerate([old, NEW]):
        env = {"COORD_ADDRESS": daemon.address, rank_variable: rank, **variables}
        worker = sandbox.start(build.survivor, env=env, kind=Puppet)
        worker.send("join")
        wait_until(lambda: daemon.job(1), lambda job: job.get("joined"))
    answer = worker.answer()
    assert answer.code == Code.OK or "because their versions differ" in answer.text
    assert len(daemon.status()["jobs"]) == 1

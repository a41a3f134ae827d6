"""What the workers of coordctl run find in their environment."""

import json
import os
import sys

import pytest
from harness import COORDCTL, PUPPET

DUMP = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


def environments(result):
    return [json.loads(line.split(" ", 1)[1]) for line in sorted(result.stdout.splitlines())]


def test_torchruns_variables_replace_those_of_an_outer_run(daemon):
    outer = {"RANK": 7, "LOCAL_RANK": 7, "MASTER_ADDR": "outer", "MASTER_PORT": 1, "TORCHELASTIC_RUN_ID": "outer"}
    outer |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_ERROR_FILE": "outer.json"}
    found = environments(daemon.ctl("run", "-n", 3, *DUMP, env=outer))
    assert len(found) == 3 and int(found[0]["MASTER_PORT"]) > 1023
    for rank, variables in enumerate(found):
        expected = dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank))
        expected |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], "3")
        expected |= dict.fromkeys(["GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"], "0")
        expected |= {"GROUP_WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": found[0]["MASTER_PORT"]}
        expected |= {"TORCHELASTIC_USE_AGENT_STORE": "False", "TORCHELASTIC_RUN_ID": "", "TORCHELASTIC_ERROR_FILE": ""}
        assert {name: variables[name] for name in expected} == expected


def test_a_replacement_has_its_ranks_variables_and_counts_restarts(daemon):
    script = (
        "echo $RANK $TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS; [ $RANK$TORCHELASTIC_RESTART_COUNT != 10 ]"
    )
    result = daemon.ctl("run", "-n", 2, "--on-failure", "replace", "sh", "-c", script)
    assert sorted(result.stdout.splitlines()) == ["[0] 0 0/3", "[1] 1 0/3", "[1] 1 1/3"]


def test_the_library_does_not_take_the_run_for_torchruns(daemon):
    result = daemon.ctl("run", "-n", 1, "env", "-u", "COORD_JOB", PUPPET, "join", status=None)
    assert "no job to join" in result.stdout


def threads(daemon, workers, *prefix, value=""):
    command = [COORDCTL, "run", "--private", "-n", workers, *DUMP]
    result = daemon.sandbox.run(*prefix, *command, env={"OMP_NUM_THREADS": value})
    return {variables["OMP_NUM_THREADS"] for variables in environments(result)}


def with_cgroup_files(script):
    mount = f"mount -t tmpfs tmpfs /sys/fs/cgroup; (cd /sys/fs/cgroup; mkdir cpu; {script}); " + 'exec "$@"'
    return ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", mount, "sh"]


def quota(microseconds):
    """In the files of both versions of cgroups."""
    return with_cgroup_files(
        f"echo {microseconds or 'max'} 100000 >cpu.max; "
        f"echo {microseconds or -1} >cpu/cpu.cfs_quota_us; echo 100000 >cpu/cpu.cfs_period_us"
    )


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_workers_share_the_cores(daemon, workers):
    assert threads(daemon, workers, *quota(None)) == {str(max(len(os.sched_getaffinity(0)) // workers, 1))}


def test_affinity_and_quota_limit_the_threads(daemon):
    assert threads(daemon, 1, "taskset", "-c", min(os.sched_getaffinity(0))) == {"1"}
    assert threads(daemon, 1, *quota(50000)) == {"1"}


def test_the_users_number_of_threads_stays(daemon):
    assert threads(daemon, 2, value="5,2") == {"5,2"}


def test_a_nested_torchrun_is_left_to_choose_the_threads(daemon, tmp_path):
    (tmp_path / "torchrun").symlink_to(sys.executable)
    (found,) = environments(daemon.ctl("run", "-n", 1, tmp_path / "torchrun", *DUMP[1:], env={"OMP_NUM_THREADS": None}))
    assert "OMP_NUM_THREADS" not in found

"""One data set per host, and LightGBM's hooks against a stand-in; tests/interop has the real LightGBM."""

import os
import re
import resource
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from harness import BUILD, Code, Puppet, place, process_stat, together, wait_until

MIB = 1 << 20


def team(daemon, size, layout="shm", prefix=(), program="dataset_worker"):
    job = daemon.create(size)
    workers = []
    for rank in range(size):
        variables = {"address": daemon.address, "job": job, "rank": rank, **place(layout, rank)}
        env = {f"COORD_{name.upper()}": value for name, value in variables.items()}
        workers.append(daemon.sandbox.start(*prefix, BUILD / "tests" / program, env=env, kind=Puppet))
    return [worker.joined() for worker in workers]


def finish(workers):
    for worker in workers:
        worker.send("finish")
    return workers


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_each_host_sees_its_rows_in_rank_order(daemon, layout, kind):
    counts = [0, 50_000, 0, 1, 777]
    workers = team(daemon, 5, layout)
    together(workers, "misuse")
    together(workers, lambda worker: f"{kind} {counts[worker.rank]} {9 if kind == 'dense' else 5 + worker.rank}")
    by_host = ["1 9 3", "50777 9 1 4", "0 9"] if layout == "mixed" else ["50778 9 1 3 4"]
    expected = [by_host[rank % len(by_host)] for rank in range(5)]
    assert together(workers, "finish") == expected
    workers[0].send("dense 1 9")
    assert "finished" in workers[0].error(Code.ARGUMENT)
    workers[1].kill()
    assert workers[4].do("leave") == expected[4]
    workers[4].popen.stdin.close()
    assert workers[4].wait() == 0


def test_no_rows_at_all(daemon):
    assert together(team(daemon, 2), "finish") == ["0 0"] * 2


@pytest.mark.parametrize("other, named", [("dense 1 7", "dense rows of 7 columns"), ("sparse 1 6", "sparse rows")])
def test_rows_that_do_not_fit_together(daemon, other, named):
    workers = team(daemon, 3, "mixed")
    workers[1].do("dense 2 6")
    workers[1].send(other)
    assert re.match(f"cannot append {named}.* to dense rows of 6 columns", workers[1].error(Code.ARGUMENT))
    workers[2].do(other)
    for worker in finish(workers):
        assert re.match(f"rank 1 appended dense rows of 6 columns.* but rank 2 {named}", worker.error(Code.MISMATCH))


def test_a_death_fails_those_that_load_and_those_that_wait(daemon):
    loading, waiting, victim = team(daemon, 3)
    waiting.send("finish")
    victim.kill()
    assert "rank 2" in waiting.error(Code.LOST)
    answer = wait_until(lambda: loading.send("dense 1 1") or loading.answer(), lambda answer: answer.code)
    assert answer.code == Code.LOST and "rank 2" in answer.text


def status_bytes(worker, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]) * 1024


def memory_held(workers):
    """The workers' own pages and those of the shared file, while all stand still."""
    for worker in workers:
        worker.signal(signal.SIGSTOP)
    wait_until(lambda: all(process_stat(worker.pid)[0] == "T" for worker in workers))
    shared = [0]
    for link in (link for worker in workers for link in Path(f"/proc/{worker.pid}/fd").iterdir()):
        with suppress(FileNotFoundError):
            shared += [link.stat().st_blocks * 512] if "dataset" in os.readlink(link) else []
    held = max(shared) + sum(status_bytes(worker, "RssAnon") for worker in workers)
    for worker in workers:
        worker.signal(signal.SIGCONT)
    return held


def test_the_host_holds_the_data_once(daemon):
    workers = team(daemon, 3)
    before = memory_held(workers)
    together(workers, lambda worker: f"dense {[10_000, 1000, 5000][worker.rank]} 1000")
    seen = [memory_held(workers)]
    finish(workers)
    wait_until(lambda: seen.append(memory_held(workers)) or all(worker.has_output() for worker in workers))
    assert [worker.ok() for worker in workers] == ["16000 1000 0 1 2"] * 3
    peak = (max(seen) - before) / (16_000 * 1000 * 8)
    print(f"peak {peak:.3f} times the matrix, in {len(seen)} looks")
    assert 1.0 <= peak < 1.3


def test_a_limit_on_address_space(daemon):
    workers = team(daemon, 2)
    limit = status_bytes(workers[1], "VmSize") + 20 * MIB
    workers[0].do("dense 4000 1000")
    resource.prlimit(workers[1].pid, resource.RLIMIT_AS, (limit, limit))
    for worker in finish(workers):
        assert "rank 1 cannot share the data set" in worker.error(Code.MEMORY)

    (worker,) = team(daemon, 1)
    resource.prlimit(worker.pid, resource.RLIMIT_AS, (status_bytes(worker, "VmSize") + 20 * MIB, -1))
    worker.send("dense 4000 1000")
    assert "out of memory" in worker.error(Code.MEMORY)
    resource.prlimit(worker.pid, resource.RLIMIT_AS, (-1, -1))
    worker.do("dense 10 1000")
    assert 1000 < int(worker.do("finish").split()[0]) < 4000  # the chunks that fitted, all intact


def test_a_limit_on_file_size(daemon):
    workers = team(daemon, 2)
    workers[0].do("dense 9000 1000")
    resource.prlimit(workers[1].pid, resource.RLIMIT_FSIZE, (65 * MIB, 65 * MIB))
    for worker in finish(workers):
        assert re.match("rank 1 .*ulimit -f", worker.error(Code.SYSTEM))


GIB = 1 << 30
SHORTAGES = {
    "host": {"meminfo": "MemTotal: 99999999 kB\nMemAvailable: 8192 kB\n"},
    "cgroup v2": {
        "cgroup": "0::/job/step\n",
        "fs/job/step/memory.max": "max\n",
        "fs/job/memory.max": f"{GIB}\n",
        "fs/job/memory.stat": f"anon {GIB // 2}\nfile {GIB}\nshmem {GIB // 2 - 8 * MIB}\n",
    },
    "cgroup v1": {
        "cgroup": "5:cpu:/\n4:memory:/outside/the/container\n0::/\n",
        "fs/memory/memory.limit_in_bytes": f"{GIB}\n",
        "fs/memory/memory.stat": f"rss 0\ntotal_rss_huge 0\ntotal_rss {GIB - 8 * MIB}\ntotal_shmem 0\n",
    },
}


@pytest.mark.parametrize("shortage", SHORTAGES)
def test_a_shortage_is_an_error_before_the_kernel_kills(daemon, tmp_path, shortage):
    """In a mount namespace, where files of ours stand in for the kernel's."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    plenty = {"meminfo": "MemAvailable: 9999999 kB\n", "cgroup": "0::/\n", "fs/cgroup.procs": ""}
    write(plenty | SHORTAGES[shortage])
    mounts = {"meminfo": "/proc/meminfo", "cgroup": "/proc/$$/cgroup", "fs": "/sys/fs/cgroup"}
    script = "".join(f"mount --bind {tmp_path / name} {target}; " for name, target in mounts.items()) + 'exec "$0"'
    (worker,) = team(daemon, 1, prefix=["unshare", "--map-root-user", "--mount", "sh", "-ec", script])
    worker.send("dense 10 10")
    assert "only 8 MiB left" in worker.error(Code.MEMORY)
    write(plenty)
    worker.do("dense 10 10")
    assert worker.do("finish") == "10 10 0"


def test_lightgbm_hooks(daemon, layout):
    workers = team(daemon, 4, layout, program="lightgbm_worker")
    for worker in workers:
        assert "num_machines=4" in worker.error(Code.ARGUMENT)
        assert worker.ok() == worker.ok() == ""
    workers.pop().kill()
    for worker in workers:
        worker.send("go")
        assert "rank 3" in worker.error(Code.LOST)
        assert worker.wait() == 0

"""Spark in local mode: barrier stages whose tasks are workers, and its line reader as an oracle for ours."""

import gzip
import json
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, Sandbox
from manual import example

SPARK = Path(os.environ["COORD_PEERS"]) / "spark/pyspark"
MODULES = [str(path) for path in (ROOT / "build/python", SPARK.parent, *SPARK.glob("python/lib/py4j-*.zip"))]


@pytest.fixture(scope="module")
def daemon():
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        sandbox = Sandbox(Path(directory))
        yield sandbox.daemon()
        sandbox.close()


@pytest.fixture(scope="module")
def spark(daemon):
    with pytest.MonkeyPatch.context() as patch:
        for path in MODULES:
            patch.syspath_prepend(path)
        for name, value in {
            "SPARK_HOME": str(SPARK),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "SPARK_LOCAL_DIRS": str(daemon.sandbox.directory),
            "SPARK_SUBMIT_OPTS": "-XX:TieredStopAtLevel=1",
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": ":".join(MODULES),
        }.items():
            patch.setenv(name, value)
        import pyspark

        settings = [("spark.ui.enabled", "false"), ("spark.executorEnv.COORD_ADDRESS", daemon.address)]
        with pyspark.SparkContext("local[4]", "test", conf=pyspark.SparkConf().setAll(settings)) as context:
            yield context


@pytest.fixture
def new_jobs(daemon):
    """Gives the jobs made since the test began, once they have ended."""
    known = {job["id"] for job in daemon.status()["jobs"]}
    return lambda: [
        daemon.wait_job(job, ended=True) for job in sorted({job["id"] for job in daemon.status()["jobs"]} - known)
    ]


def test_the_recipe_trains_on_uneven_partitions_and_an_empty_one(spark, new_jobs):
    generator = np.random.default_rng(1)
    x = generator.normal(size=(300, 3))
    y = x @ [1.5, -2, 0.25] + generator.normal(size=300)
    table = np.column_stack([x, y]).tolist()
    names = {"rows": spark.parallelize([table[:10], [], table[10:200], table[200:]], 4).flatMap(lambda rows: rows)}
    exec(example("launchers", "import coordclient.spark"), names)
    assert names["weights"] == pytest.approx(np.linalg.lstsq(x, y, rcond=None)[0], abs=1e-9)
    assert [(job["state"], job["size"]) for job in new_jobs()] == [("succeeded", 4)]


def test_a_retried_stage_is_a_new_job(spark, new_jobs, tmp_path):
    def work(partition, numbers):
        import coordclient.spark

        with coordclient.spark.join() as group:
            total = group.allreduce(sum(numbers))
            if partition == 1 and not (tmp_path / "failed").exists():
                (tmp_path / "failed").touch()
                raise ValueError("a bad day")
            group.barrier()
            yield partition, group.rank, total, group.job_id

    results = spark.parallelize(range(100), 3).barrier().mapPartitionsWithIndex(work).repartition(1).collect()
    first, second = new_jobs()
    assert (first["state"], first["cause"]["rank"]) == ("failed", 1) and "a bad day" in first["cause"]["message"]
    assert second["state"] == "succeeded" and second["name"] != first["name"]
    assert sorted(results) == [(rank, rank, 4950, second["id"]) for rank in range(3)]


def test_an_ordinary_stage_is_refused(spark):
    def work(_):
        import coordclient.spark

        with pytest.raises(RuntimeError, match=r"use rdd\.barrier\(\)"):
            coordclient.spark.join()
        return "refused"

    assert spark.parallelize([0], 1).map(work).collect() == ["refused"]


def awkward_files():
    generator = random.Random(2)
    lines = [f"{number}é€😀".encode() * generator.randrange(4) for number in range(3000)]
    mixed = b"".join(line + generator.choice([b"\n", b"\r\n", b"\r"]) for line in lines)
    return {
        "empty": b"",
        "one-newline": b"\n",
        "blank-lines": b"\n\n\r\n\na\n\n",
        "no-last-newline": b"a\nb",
        "windows": b"a\r\n\r\nb\r\n" * 500,
        "carriage-returns": b"a\rb\r\r\n\n\rc\r",
        "marked": b"\xef\xbb\xbffirst\n\xef\xbb\xbfsecond\n",
        "only-a-mark": b"\xef\xbb\xbf",
        "nul-and-separators": "a\0b\n\x0b\x0c\x85\u2028\n \t\n".encode(),
        "longer-than-a-split": b"a\n" + b"x" * 200_000 + b"\r\nb\n",
        "mixed with a space": mixed,
        "members.gz": gzip.compress(mixed[:1001]) + gzip.compress(mixed[1001:]),
        "_SUCCESS": b"not data\n",
        ".hidden": b"not data\n",
    }


@pytest.mark.parametrize("size", [1, 23])
def test_our_lines_are_sparks(spark, daemon, tmp_path, size):
    for name, content in awkward_files().items():
        (tmp_path / name).write_bytes(content)
    theirs = spark.textFile(str(tmp_path), minPartitions=size, use_unicode=False).collect()
    job = daemon.create(size, "--input", tmp_path)
    ours = b"".join(daemon.ctl("cat", job, "--rank", rank, text=False).stdout for rank in range(size))
    assert len(theirs) > 7000 and sorted(ours.split(b"\n")[:-1]) == sorted(theirs)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_partitioned_csv_table_has_the_rows_that_spark_reads_back(spark, daemon, tmp_path, compression):
    from pyspark.sql import SparkSession

    session, table = SparkSession(spark), tmp_path / "table"
    generator = random.Random(3)
    parts = ['"', "\\", ",", "\n", "é", "pipe 5"]
    texts = ['pipe 5"'] * 6 + ["".join(generator.choices(parts, k=generator.randint(1, 5))) for _ in range(600)]
    (tmp_path / "rows").write_text("\n".join(json.dumps({"id": i, "text": text}) for i, text in enumerate(texts)))
    rows = session.read.json(str(tmp_path / "rows"), "id long, text string").selectExpr("*", "7", "id % 3 as _day")
    rows.write.partitionBy("_day").csv(str(table), compression=compression)
    columns = "id string, text string, seven string"
    theirs = session.read.csv(str(table), columns, multiLine=True).collect()

    import coordclient

    options = ["--input", str(table), "--format", "csv", "--escape", "\\", "--tasks", "40"]
    job = daemon.create(1, *options)
    with coordclient.join(address=daemon.address, job=job) as group:
        ours = [bytes(record).decode() for task in range(40) for record in group.reader(task)]
    (tmp_path / "ours").write_text("\n".join(json.dumps({"row": record}) for record in ours))
    parsed = session.read.json(str(tmp_path / "ours"), "row string").selectExpr(f"from_csv(row, '{columns}')")
    assert len(theirs) == len(texts)
    assert sorted(tuple(row[0]) for row in parsed.collect()) == sorted(tuple(row)[:3] for row in theirs)

    plan = daemon.job(job)["input"]
    assert (plan["files"], plan["passed_over"]["hidden"]) == (3, 5)  # _SUCCESS and a checksum for each file
    result = daemon.ctl("run", "-n", 1, "--input", table, "--format", "csv", "coordctl", "cat", status=1)
    assert "give --escape" in result.stderr


def test_sparks_other_files_are_refused_by_name(spark, daemon, tmp_path):
    from pyspark.sql import SparkSession

    rows = SparkSession(spark).range(100, numPartitions=1).selectExpr("string(id)")
    pairs = spark.parallelize([(number, "text") for number in range(100)], 1)
    codecs = "org.apache.hadoop.io.compress."
    writers = [
        ("an ORC file", rows.write.orc),
        ("an ORC file", lambda path: rows.write.orc(path, compression="none")),
        ("a Hadoop SequenceFile", pairs.saveAsSequenceFile),
        ("a Hadoop SequenceFile", lambda path: pairs.saveAsSequenceFile(path, codecs + "DefaultCodec")),
        ("compressed with bzip2", lambda path: rows.write.text(path, compression="bzip2")),
        ("compressed with Hadoop's deflate", lambda path: rows.write.text(path, compression="deflate")),
        ("compressed with Hadoop's lz4", lambda path: rows.write.text(path, compression="lz4")),
        ("compressed with Hadoop's snappy", lambda path: rows.write.text(path, compression="snappy")),
    ]
    for number, (what, write) in enumerate(writers):
        write(str(tmp_path / str(number)))
        assert f" is {what}, " in daemon.ctl("splits", "-n", 1, "--input", tmp_path / str(number), status=1).stderr


def test_sparks_streaming_output_is_refused(spark, daemon, tmp_path):
    from pyspark.sql import SparkSession

    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("1\n")
    writer = SparkSession(spark).readStream.text(str(tmp_path / "in")).writeStream.trigger(availableNow=True)
    writer.start(str(tmp_path / "out"), "text", checkpointLocation=str(tmp_path / "state")).awaitTermination()
    for path in "out", "out/*.txt":
        result = daemon.ctl("splits", "-n", 1, "--input", tmp_path / path, status=1)
        assert "out is a Spark streaming table" in result.stderr

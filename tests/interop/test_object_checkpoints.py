"""A checkpoint knows objects by their bytes, whatever their version tags."""

import pytest
from object_store import PYTHON
from test_object_stores import run, store  # noqa: F401

# Prints how many runs have committed before it.
RESUMING = """
import coordclient, numpy as np
with coordclient.join() as group, group.reader() as reader:
    runs = np.zeros(1, np.int64)
    group.recover_into(runs)
    print("earlier runs:", runs[0])
    next(iter(reader))
    group.commit(runs + 1)
"""


def resuming(daemon, store, tmp_path, options):  # noqa: F811
    options += f" --checkpoint-dir {tmp_path}/kept"
    return lambda status=0: run(daemon, store, 1, options, PYTHON, "-c", RESUMING, status=status)


def test_an_object_may_be_uploaded_again_in_other_parts(daemon, store, tmp_path):  # noqa: F811
    def upload(part_mib, byte):
        return store.run(f"""
            content = bytearray(b"1234567\\n" * (2 << 20))
            content[5_000_000] = ord({byte!r})
            s3.pipe_file("bucket/again/part", bytes(content), chunksize={part_mib} << 20)
            print(s3.info("bucket/again/part")["ETag"])
        """)

    job = resuming(daemon, store, tmp_path, "--input s3://bucket/again")
    tag = upload(5, "1")
    assert "earlier runs: 0" in job().stdout
    assert upload(7, "1") != tag
    assert "earlier runs: 1" in job().stdout
    upload(5, "!")
    assert "differ in their bytes" in job(status=1).stderr


@pytest.mark.parametrize(("count", "size"), [(3, 4 << 30), (4100, 1024)], ids=["large", "many"])
def test_objects_that_cannot_all_be_read_are_sampled(daemon, store, tmp_path, count, size):  # noqa: F811
    """Through file://, whose version tag is the modification time, sparse files stand for large objects."""

    def upload(ending):
        for number in range(count):
            with open(tmp_path / "data" / f"{number:04}", "wb") as file:
                file.seek(size - 1)
                file.write(ending if number == 2 else b".")

    (tmp_path / "data").mkdir()
    job = resuming(daemon, store, tmp_path, f"--input file://{tmp_path}/data --format fixed:1024")
    for runs in range(2):
        upload(b".")
        assert f"earlier runs: {runs}" in job().stdout
    upload(b"!")
    assert "differ in their bytes" in job(status=1).stderr


def test_a_parquet_table_may_be_uploaded_again(daemon, store, tmp_path):  # noqa: F811
    write = "import pyarrow as pa, pyarrow.parquet as pq\npq.write_table(pa.table({'id': range(9)}), %r, 3)"
    program = RESUMING.replace("iter(reader)", "iter(reader.batches(1))")
    options = f"--input file://{tmp_path}/table --format parquet --checkpoint-dir {tmp_path}/kept"
    for runs in range(2):
        store.run(write % f"{tmp_path}/table")
        assert f"earlier runs: {runs}" in run(daemon, store, 1, options, PYTHON, "-c", program).stdout

"""Python workers read from MinIO through fsspec."""

import gzip
import json
import signal
import socket
import sys
import tempfile
import zlib
from pathlib import Path

import pytest
from harness import PATIENCE, Sandbox
from manual import example
from object_store import PYTHON, ObjectStore

# Sums the count and the checksums of all records. Rank 1 of 3 is killed after its second commit.
SUMMING = """
import json, os, zlib, coordclient, numpy as np, s3fs

async def noting(system, path, *arguments, list_directory=s3fs.S3FileSystem._ls, **options):
    print("listed", path, flush=True)
    return await list_directory(system, path, *arguments, **options)
s3fs.S3FileSystem._ls = noting

def sync(at):
    global commits
    state[:2] += group.allreduce(ours)
    state[2], ours[:] = at.last, 0
    group.commit(state)
    commits += 1
    if (group.size, group.rank, commits) == (3, 1, 2):
        os.kill(os.getpid(), 9)

with coordclient.join() as group, group.reader() as reader:
    state, ours, commits = np.zeros(3, np.int64), np.zeros(2, np.int64), 0
    group.recover_into(state)
    while not state[2]:
        try:
            with group.schedule(sync, every_rows=4000) as schedule:
                for batch in reader.batches(500):
                    ours += len(batch), sum(map(zlib.crc32, batch))
                    schedule.rows(len(batch))
        except coordclient.Error as error:
            if error.code == coordclient.Code.INPUT:
                raise
            ours[:] = 0
            group.recover_into(state)
    print(json.dumps([group.size, *state[:2].tolist()]))
"""
COUNTING = "import coordclient\nwith coordclient.join() as group:\n print(sum(1 for _ in group.reader()))"


@pytest.fixture(scope="module")
def store():
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        sandbox = Sandbox(Path(directory))
        try:
            store = ObjectStore(sandbox)
            store.run("s3.pipe({'bucket/small/a b.txt': b'1\\n2\\n', 'bucket/small/deep/c.txt': b'3\\n'})")
            yield store
        finally:
            sandbox.close()


def lines(records):
    return b"".join(record + b"\n" for record in records)


@pytest.fixture(scope="module")
def tables(store, tmp_path_factory):
    """The records of s3://bucket/lines, which takes two pages to list, and of s3://bucket/csv."""
    root = tmp_path_factory.mktemp("tables")
    text = [b"%d %s" % (number, b"x" * (number % 500)) for number in range(90_000)]
    rows = [b'%d,"two\nlines, ""%s"""' % (number, b"y" * (number % 99)) for number in range(60_000)]
    files = {f"lines/small {number}": lines(text[number : number + 1]) for number in range(1010)}
    files |= {"lines/day=1/large": lines(text[1010:70_000]), "lines/day=2/a.gz": gzip.compress(lines(text[70_000:]), 0)}
    files |= {"lines/_SUCCESS": b"no record\n", "lines/empty": b"", "lines/empty.gz": b"", "csv/0.csv": b""}
    files |= {"csv/a.csv": lines([b"n,s", *rows[:50_000]]), "csv/b.gz": gzip.compress(lines([b"n,s", *rows[50_000:]]))}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    for name in "lines", "csv":
        store.upload(root / name, name)
    return {"lines": text, "csv": rows}


def run(daemon, store, size, options, *command, env=None, status=0):
    env = store.env | (env or {})
    return daemon.ctl("run", "-n", size, *options.split(), "--", *command, env=env, status=status, timeout=9 * PATIENCE)


@pytest.mark.parametrize(
    ("table", "options", "directories"),
    [
        ("lines", "--balance", 3),
        ("lines", "--shuffle 1 --shuffle-window 4M", 3),
        ("csv", "--format csv --header", 1),
        ("csv", "--format csv --header --shuffle 2 --shuffle-window 256K", 1),
    ],
)
def test_each_record_is_read_once_through_a_death(daemon, store, tables, table, options, directories):
    options = f"--input s3://bucket/{table}/ --on-failure shrink {options}"
    output = run(daemon, store, 3, options, PYTHON, "-c", SUMMING).stdout.splitlines()
    results = [json.loads(line.split(maxsplit=1)[1]) for line in output if "listed" not in line]
    assert results == 2 * [[2, len(tables[table]), sum(map(zlib.crc32, tables[table]))]]
    listed = [line.split()[-1] for line in output if "listed" in line]
    assert len(listed) == len(set(listed)) == directories


def test_parquet_is_read_once_through_a_death(daemon, store):
    store.run("""
        import pyarrow as pa, pyarrow.parquet as pq
        for day in range(3):
            with s3.open(f"bucket/parquet/day={day}/part 0.parquet", "wb") as file:
                pq.write_table(pa.table({"id": range(20_000 * day, 20_000 * (day + 1))}), file, row_group_size=3000)
    """)
    program = SUMMING.replace("sum(map(zlib.crc32, batch))", "batch['id'].to_numpy() @ (batch['day'].to_numpy() + 1)")
    options = "--input s3://bucket/parquet --format parquet --on-failure shrink"
    output = run(daemon, store, 3, options, PYTHON, "-c", program).stdout
    assert output.count(json.dumps([2, 60_000, sum(n * (n // 20_000 + 1) for n in range(60_000))])) == 2


def test_the_manuals_example(daemon, store):
    program = example("object-stores", "import coordclient")
    assert "3 lines" in run(daemon, store, 2, "--input s3://bucket/small", PYTHON, "-c", program).stdout


@pytest.mark.parametrize(("pattern", "count"), [("small/**/*.txt", 3), ("sm*/*.txt", 2), ("small/deep/c.txt", 1)])
def test_a_created_job_takes_globs_and_single_objects(daemon, store, pattern, count):
    job = daemon.create(1, "--input", f"s3://bucket/{pattern}")
    env = store.env | {"COORD_ADDRESS": daemon.address, "COORD_JOB": job}
    assert int(daemon.sandbox.run(PYTHON, "-c", COUNTING, env=env).stdout) == count


@pytest.mark.parametrize(
    ("url", "change", "cause"),
    [
        ("s3://bucket/changing", "s3.pipe(url, b'new\\n')", "it has another version tag"),
        ("s3://bucket/changing", "s3.rm(url)", "it is gone"),
        ("file://DIRECTORY/changing", "s3.pipe(url, b'longer\\n')", "it has 7 bytes, not 4"),
    ],
)
def test_an_object_that_changes_is_an_error(daemon, store, tmp_path, url, change, cause):
    url = url.replace("DIRECTORY", str(tmp_path))
    start = f"import coordclient, fsspec\nurl = {url!r}\ns3 = fsspec.url_to_fs(url)[0]\ns3.pipe(url, b'old\\n')\n"
    program = f"{start}with coordclient.join() as group:\n {change}\n print(list(group.reader()))"
    result = run(daemon, store, 1, f"--input {url}", PYTHON, "-c", program, status=1)
    assert f"cannot read {url}: it has changed since it was listed: {cause}" in result.stderr


@pytest.mark.parametrize(
    ("url", "python", "env", "cause"),
    [
        ("s3://missing/table", PYTHON, {}, "bucket does not exist"),
        ("s3://bucket/missing", PYTHON, {}, "no such object or folder"),
        ("s3://bucket/small", PYTHON, {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "check the credentials"),
        ("s3://bucket/small", sys.executable, {}, "the Python package fsspec is missing"),
        ("nowhere://bucket/small", PYTHON, {}, "Protocol not known: nowhere"),
    ],
)
def test_errors_name_their_cause(daemon, store, url, python, env, cause):
    program = COUNTING if python == PYTHON else f"import sys\nsys.modules['fsspec'] = None\n{COUNTING}"
    result = run(daemon, store, 1, f"--input {url}", python, "-c", program, env=env, status=1)
    assert cause in result.stderr.splitlines()[-1]
    shown = result.stderr + daemon.log + json.dumps(daemon.status())
    assert store.secret not in shown and "wrong-secret" not in shown


def test_throttling_and_replies_that_break_off_are_retried(daemon, store):
    program = """
import http.server, os, threading
faults = ["break", "throttle"]
class Store(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, missing = 206, b"1\\n2\\n3\\n", 0
        if "list-type" in self.path:
            entry = b'<Contents><Key>t/a</Key><ETag>"e"</ETag><Size>6</Size></Contents>'
            status, body = 200, b"<ListBucketResult>%s</ListBucketResult>" % entry
        elif faults and faults.pop() == "throttle":
            status, body = 503, b"<Error><Code>SlowDown</Code></Error>"
        elif self.server.breaks:
            self.server.breaks, missing = False, 2
        else:
            body = body[int(self.headers["Range"].removeprefix("bytes=").split("-")[0]) :]
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) - missing])
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store)
server.breaks = True
threading.Thread(target=server.serve_forever, daemon=True).start()
os.environ["FSSPEC_S3_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_port}"
"""
    program += COUNTING + "\nassert not faults and not server.breaks"
    assert run(daemon, store, 1, "--input s3://bucket/t", PYTHON, "-c", program).stdout.split()[-1] == "3"


@pytest.mark.parametrize("while_listing", [True, False])
def test_ctrl_c_does_not_wait_for_a_silent_store(daemon, store, while_listing):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE)
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        manifest = daemon.sandbox.directory / "manifest"
        manifest.write_text("s3://bucket/silent 100000000\n")
        job = daemon.create(1, *(["--input", "s3://bucket/silent"] if while_listing else ["--manifest", manifest]))
        env = store.env | {"AWS_ENDPOINT_URL": endpoint, "FSSPEC_S3_ENDPOINT_URL": endpoint}
        env |= {"COORD_ADDRESS": daemon.address, "COORD_JOB": job}
        program = f"import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n{COUNTING}"
        worker = daemon.sandbox.start(PYTHON, "-c", program, env=env)
        with silent.accept()[0]:
            worker.signal(signal.SIGINT)
            assert worker.wait() == -signal.SIGINT
    assert worker.log.endswith("KeyboardInterrupt\n")


def test_a_program_may_end_while_it_reads_ahead(daemon, store, tables):
    program = "import coordclient\ngroup = coordclient.join()\nreader = group.reader()\nnext(iter(reader))"
    env = store.env | {"COORD_ADDRESS": daemon.address}
    env["COORD_JOB"] = daemon.create(1, "--input", "s3://bucket/lines", "--shuffle", 1, "--shuffle-window", "64K")
    assert daemon.sandbox.run(PYTHON, "-c", program, env=env).stderr == ""


def test_a_forgotten_reader_may_be_collected_in_a_thread_that_fetches_for_it(daemon, store):
    program = """
import gc, threading, coordclient, fsspec.implementations.local as local
gc.disable()
is_forgotten, is_collected = threading.Event(), threading.Event()

def collecting(system, path, cat_file=local.LocalFileSystem.cat_file, **extent):
    if path.endswith("second"):
        is_forgotten.wait()
        gc.collect()
        is_collected.set()
    return cat_file(system, path, **extent)
local.LocalFileSystem.cat_file = collecting

with coordclient.join() as group:
    cycle = [group.reader()]
    cycle.append(cycle)
    print(next(cycle[0]))
    del cycle
    is_forgotten.set()
    is_collected.wait()
"""
    inputs = []
    for name in "first", "second":
        (daemon.sandbox.directory / name).write_text(f"{name}\n" * 20_000)
        inputs += ["--input", f"file://{daemon.sandbox.directory / name}"]
    env = store.env | {"COORD_ADDRESS": daemon.address, "COORD_JOB": daemon.create(1, *inputs)}
    assert daemon.sandbox.run(PYTHON, "-c", program, env=env).stdout == "b'first'\n"

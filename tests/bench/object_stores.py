"""One worker reads lines from MinIO on loopback, in turns with plain fsspec downloads of the same objects."""

import json
import statistics
import tempfile
from pathlib import Path

from harness import Sandbox
from object_store import PYTHON, ObjectStore

OBJECT_MB, SMALL, LARGE, PAIRS = 32, 4, 40, 11  # the counts are of objects
UPLOAD = f"""
content = (b"x" * 99 + b"\\n") * {OBJECT_MB * 10_000}
s3.pipe("bucket/small/0", content)
for name in [f"small/{{n}}" for n in range(1, {SMALL})] + [f"large/{{n}}" for n in range({LARGE - SMALL})]:
    s3.cp_file("bucket/small/0", "bucket/" + name)
"""
READ = """
import json, os, resource, sys, time, coordclient, fsspec
s3 = fsspec.filesystem("s3")

def read():
    reader.rewind()
    return 100 * sum(len(batch) for batch in reader.batches(4096))

def download():
    s3.get("bucket/small/", "downloaded/", recursive=True)
    return sum(entry.stat().st_size for entry in os.scandir("downloaded"))

def download_to_memory():
    return sum(len(s3.cat_file(name)) for name in s3.find("bucket/small"))

def download_lines():
    return 100 * sum(len(s3.cat_file(name).splitlines()) for name in s3.find("bucket/small"))

def speed(function):
    start = time.perf_counter()
    size = function()
    assert size == SIZE
    return size / (time.perf_counter() - start) / 1e6

with coordclient.join() as group, group.reader() as reader:
"""
RACE = f"""
    os.chdir(sys.argv[1])
    ways = read, download, download_to_memory, download_lines
    print(json.dumps([[speed(way) for way in ways] for _ in range({PAIRS + 1})][1:]))
"""
MEMORY = """
    speed(read)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def work(store, program, folders, objects):
    inputs = [word for folder in folders for word in ("--input", f"s3://bucket/{folder}")]
    text = READ.replace("SIZE", str(objects * OBJECT_MB * 10**6)) + program
    scratch = store.sandbox.directory
    result = store.sandbox.ctl(
        "run", "--private", "-n", 1, *inputs, "--", PYTHON, "-c", text, scratch, env=store.env, timeout=120
    )
    return json.loads(result.stdout.split(maxsplit=1)[1])


def main():
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        sandbox = Sandbox(Path(directory))
        try:
            store = ObjectStore(sandbox)
            store.run(UPLOAD)
            turns = work(store, RACE, ["small"], SMALL)
            memory = work(store, MEMORY, ["small"], SMALL), work(store, MEMORY, ["small", "large"], LARGE)
        finally:
            sandbox.close()
    print(f"S3 text: {SMALL} objects of {OBJECT_MB} MB in 100-byte lines, medians of {PAIRS} turns")
    print(f"  reader.batches(4096)        {statistics.median(turn[0] for turn in turns):6.0f} MB/s")
    for index, name in enumerate(["fsspec get, to files", "fsspec cat_file", "fsspec cat_file, splitlines"], 1):
        ratio = statistics.median(turn[0] / turn[index] for turn in turns)
        print(f"  {name:27} {statistics.median(turn[index] for turn in turns):6.0f} MB/s; the reader has {ratio:.2f}")
    print(
        f"  peak memory: {memory[0]:.0f} MiB for {SMALL * OBJECT_MB} MB, {memory[1]:.0f} MiB for {LARGE * OBJECT_MB} MB"
    )


if __name__ == "__main__":
    main()

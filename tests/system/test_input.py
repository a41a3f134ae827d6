"""Input as coordctl sees it: listing, formats, manifests, `cat` and `splits`."""

import csv
import gzip
import io
import json
import os
import pty
import random
import re
import subprocess
import sys
import time

import pytest
from harness import BUILD, COORDCTL, ROOT


def write(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def shares(daemon, size, *options):
    job = daemon.create(size, *options)
    return [daemon.ctl("cat", job, "--rank", rank, text=False).stdout for rank in range(size)]


def plan(daemon, *words):
    return json.loads(daemon.ctl("splits", *words, "--json").stdout)


def refusal(sandbox, *options):
    result = sandbox.ctl("splits", "-n", 2, *options, status=None)
    assert result.returncode in (1, 2) and not result.stdout, result
    return result.stderr


def packed(program, data):
    return subprocess.run(program.split(), input=data, stdout=subprocess.PIPE, check=True).stdout


def test_each_file_is_listed_once_and_in_a_fixed_order(daemon, tmp_path):
    names = [
        "d/b",
        "d/a/z",
        "d/B",
        "d/_SUCCESS",
        "d/.b.crc",
        "d/_tmp/x",
        "g/2.txt",
        "g/1.txt",
        "g/_3.txt",
        "_own",
        "x[1]",
    ]
    write(tmp_path, {name: name.encode() for name in names} | {"d/empty": b""})
    (tmp_path / "d/link").symlink_to("b")
    (tmp_path / "d/loop").symlink_to(".")
    inputs = [f"--input={tmp_path}/{path}" for path in ["g/*.txt", "d", "./d/b", "_own", "g/1.txt", "x[1]"]]
    assert b"".join(shares(daemon, 2, *inputs)).decode().split() == "g/1.txt g/2.txt d/B d/a/z d/b _own x[1]".split()


def test_a_glob_gives_only_what_it_names(daemon, tmp_path):
    write(tmp_path, {name: name.encode() for name in ["above", "d/.own", "d/a", "d/b", "d/c"]})
    for glob, names in {"d/.*": "d/.own", "d/{c,a,x}": "d/a d/c", "d/../a*": "above"}.items():
        assert shares(daemon, 1, "--input", tmp_path / glob)[0].decode().split() == names.split()


@pytest.mark.parametrize("name", ["run[1]", "run{1,2}", "run?", "run**", "run\\1"])
def test_a_relative_glob_stays_in_the_current_directory_whatever_its_name(sandbox, tmp_path, name):
    write(tmp_path, {f"{name}/a.txt": b"right\n", "run1/a.txt": b"wrong\n"})
    result = sandbox.ctl("run", "--private", "-n1", "--input", "*.txt", "coordctl", "cat", cwd=tmp_path / name)
    assert result.stdout == "[0] right\n"


def test_bad_input_is_refused_with_its_cause(sandbox, tmp_path):
    text = b"a,b\n1,2\n"
    files = {
        "ok": text,
        "blank/none": b"",
        "marks/_SUCCESS": text,
        "mixed/1": text,
        "mixed/2": b"a,c\n3,4\n",
        "wide": text.decode().encode("utf-16"),
        "bare": text.decode().encode("utf-16-be"),
        "wide.gz": gzip.compress(text.decode().encode("utf-16")),
        "b.bz2": packed("bzip2", text),
        "x": packed("xz", text),
        "part.snappy": b"\0\0\0\x08\0\0\0\x0a\x08\x1c" + text,
        "cut.gz": gzip.compress(text)[:-3],
        "open.csv": text * 150000 + b'5,"6\n7,8\n',
    }
    write(tmp_path, files)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "dangling").symlink_to("gone")
    for words, cause in {
        "missing": "missing: No such file",
        "dangling": "dangling: No such file",
        "*.none": r"no file matches .*\*.none",
        "mixed/**.csv": r"\*\* must stand alone",
        "pipe": "pipe is not a regular file",
        "blank": "input is empty: .*blank has no records",
        "marks": "input is empty: .*start with _ or .",
        "ok --skip-lines 1 --header": "input is empty",
        "mixed --format csv --header": "columns of .*mixed/2 differ from those of .*mixed/1.*'a,c'",
        "wide": "wide is UTF-16.*iconv -f UTF-16 ",
        "bare": "bare is UTF-16.*iconv -f UTF-16BE",
        "wide.gz": "wide.gz is UTF-16",
        "b.bz2": "b.bz2 is compressed with bzip2.*bunzip2",
        "x": "x is compressed with xz.*unxz",
        "part.snappy": "snappy.*hadoop fs -text",
        "cut.gz": "cut.gz: it is truncated",
        "open.csv --format csv": "open.csv, line 300001: a quote opens a field and is not closed",
        "ok --format fixed:3": "ok has 8 bytes, which is no multiple",
        "ok --format fixed:4K": "size must be a whole number",
        "ok --format tsv": "not one of: lines, csv, paragraphs, fixed:BYTES, whole",
        "ok --format paragraphs --header": "--header does not apply",
        "ok --format csv --delimiter ab": "must be one byte",
        "ok --format csv --escape ab": "--escape must be one byte",
        "ok --format csv --escape ,": "--escape must be .* not the delimiter",
        "ok --escape x": "--escape does not apply",
        "ok --max-record 2": "line 1: a record is past the limit of 2 bytes.*--max-record",
        "ok --format whole --max-record 2": "ok is past the limit of 2 bytes",
        "missing --tasks 1025": "limit of 1024",
    }.items():
        path, *options = words.split()
        assert re.search(cause, refusal(sandbox, "--input", tmp_path / path, *options)), words


def test_a_record_past_256_mib_and_a_million_splits_are_refused(daemon, tmp_path):
    write(tmp_path, {"small": b"a\n", "large": b""})
    os.truncate(tmp_path / "large", (256 << 20) + 1)
    assert "limit of 268435456 bytes" in refusal(daemon, "--input", tmp_path, "--format", "whole")
    for command in "create", "splits":
        result = daemon.ctl(command, "-n", 1025, "--tasks", 1024, "--input", tmp_path / "small", status=1)
        assert "limit of 1048576 splits" in result.stderr


def python_rows(text, delimiter):
    """Each row as the file spells it, by the lines that Python's csv module takes for it."""
    lines = list(io.StringIO(text, newline=""))
    reader, first = csv.reader(lines, delimiter=delimiter), 0
    for fields in reader:
        if fields:
            yield re.sub(r"(\r\n|\r|\n)\Z", "", "".join(lines[first : reader.line_num]))
        first = reader.line_num


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_csv_agrees_with_pythons_csv_module(daemon, tmp_path, delimiter):
    chance = random.Random(delimiter)
    parts = ['"', '""', ",", "\t", "\n", "\r", "\r\n", " ", "é", "text", delimiter + '"', "x" * 200]
    texts = ["".join(chance.choices(parts, k=count)) for count in [*range(150), 140000]]  # the last is scanned
    # Closes a quote that is open, and is a row either way.
    texts = [text + 'end"\n' for text in texts]
    write(tmp_path, {f"{i:03}": text.encode("utf-8-sig" if i % 3 else "utf-8") for i, text in enumerate(texts)})
    expected = "".join(row + "\n" for text in texts for row in python_rows(text, delimiter))
    found = shares(daemon, 7, "--input", tmp_path, "--format", "csv", "--delimiter", delimiter, "--tasks", 30)
    assert b"".join(found) == expected.encode()
    assert max(map(len, found)) < 1.01 * len(expected.encode()) / 7


def test_a_scan_shows_its_progress_on_a_terminal(sandbox, tmp_path):
    write(tmp_path, {"rows": b"1234,5678\n" * 400000})
    ours, theirs = pty.openpty()
    sandbox.ctl("splits", "-n", 2, "--input", tmp_path, "--format", "csv", stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"scanning the input: 26%" in terminal.read(4096)


def test_files_saved_in_different_ways_give_the_same_rows(daemon, tmp_path):
    files = {
        "1": b"title\nid,name\n1,a\n\n2,b",
        "2": b'\xef\xbb\xbftitle\r\n"id","name"\r\n3,c\r\n',
        "3.br": b"title\rid,name\r4,d\r",
        "4.gz": gzip.compress(b"title\nid,name\n5,") + gzip.compress(b"e\n") + bytes(20),
        "5": packed("zstd", b"title\nid,name\n") + packed("zstd --long=29", b"6,f\n"),
        "6": b"title\nid,name\n",
    }
    write(tmp_path, files)
    options = "--input", tmp_path, "--format", "csv", "--header", "--skip-lines", 1
    assert sorted(b"".join(shares(daemon, 3, *options)).split()) == b"1,a 2,b 3,c 4,d 5,e 6,f".split()
    assert daemon.ctl("cat", daemon.create(999, *options), "--rank", 998, "--header").stdout == "id,name\n"


@pytest.mark.parametrize("training", ["true", f"echo leave | {BUILD}/tests/puppet >/dev/null"], ids=["none", "joined"])
def test_a_slow_rank_gets_its_share_after_all_others_are_done(daemon, tmp_path, training):
    write(tmp_path, {"data": b"a\nb\n"})
    os.mkfifo(done := tmp_path / "done")
    script = f"{training}; case $COORD_RANK in 0) exec 3>{done};; 1) cat {done};; esac; coordctl cat"
    result = daemon.ctl("run", "-n", 2, "--input", tmp_path / "data", "sh", "-ec", script)
    assert sorted(result.stdout.splitlines()) == ["[0] a", "[1] b"]
    refusal = daemon.ctl("cat", 1, "--rank", 0, status=1).stderr
    assert "job 1 has ended (succeeded), so its file list is no longer kept; create a new job" in refusal


def test_cat_writes_each_format_so_that_it_can_be_read_again(daemon, tmp_path):
    write(tmp_path, {"1": b"\na\nb\n \n\nc", "2": b"d\ne"})
    for name, output in {"paragraphs": b"a\nb\n\nc\n\nd\ne\n\n", "fixed:3": b"\na\nb\n \n\ncd\ne"}.items():
        assert b"".join(shares(daemon, 3, "--input", tmp_path, "--format", name)) == output
    assert shares(daemon, 3, "--input", tmp_path, "--format", "whole") == [b"\na\nb\n \n\nc", b"d\ne", b""]
    job = daemon.create(1, "--input", tmp_path / "2", "--tasks", 2)
    assert daemon.ctl("cat", job, "--rank", 0, "--split", 1).stdout == "e\n"
    assert "there is no rank 1" in daemon.ctl("cat", job, "--rank", 1, status=2).stderr


@pytest.mark.parametrize("words", ["", "$COORD_JOB --rank $COORD_RANK"])
def test_a_pipeline_cannot_hide_unreadable_input(daemon, tmp_path, words):
    write(tmp_path, {"cut.gz": gzip.compress(random.Random(0).randbytes(100000).hex("\n", 20).encode())[:-9]})
    result = daemon.ctl("run", "-n", 2, "--input", tmp_path, "sh", "-c", f"coordctl cat {words} | wc -l", status=1)
    assert re.search("rank 0 cannot read its input: .*cut.gz: it is truncated", result.stderr.splitlines()[-1])


@pytest.mark.parametrize("name", ["KILL", "TERM"])
@pytest.mark.parametrize("launched", [True, False])
def test_a_pipeline_cannot_hide_that_cat_was_killed(daemon, tmp_path, launched, name):
    write(tmp_path, {"rows": b"row\n" * 200000})
    cat = "sh -c 'echo $$ >pid; exec coordctl cat'"
    script = f"{cat} | {{ read row; kill -{name} $(cat pid); cat; }} | {{ cat >/dev/null; touch model; }}"
    if launched:
        result = daemon.ctl("run", "-n", 1, "--input", "rows", "sh", "-c", script, cwd=tmp_path, status=1)
    else:
        worker = {"COORD_JOB": daemon.create(1, "--input", tmp_path / "rows"), "COORD_RANK": 0}
        env = worker | {"COORD_ADDRESS": daemon.socket}
        result = daemon.sandbox.run("sh", "-c", script, env=env, cwd=tmp_path, status=128 + 9)
    cause = "rank 0 has only part of its input: its coordctl cat was killed"
    assert cause in result.stderr and cause in daemon.job(1)["cause"]["message"]
    assert not (tmp_path / "model").exists()


FORKING_PARENT = """
import os, subprocess
go, release = os.pipe()
cat = subprocess.Popen(["sh", "-c", "read go; exec coordctl cat"], stdin=go, stdout=subprocess.PIPE)
if not os.fork():
    os.write(release, b"go\\n")
    cat.stdout.read()
    os._exit(0)
assert cat.wait() == 1 and os.wait()[1] == 0
print("alive")
"""


@pytest.fixture
def failing_worker(daemon, tmp_path):
    """Runs a command as a rank whose cat fails."""
    write(tmp_path, {"rows": b"row\n"})
    job = daemon.create(1, "--input", tmp_path / "rows")
    (tmp_path / "rows").unlink()
    env = {"COORD_ADDRESS": daemon.socket, "COORD_JOB": job, "COORD_RANK": 0}
    return lambda *words, **options: daemon.sandbox.run(*words, env=env, cwd=tmp_path, **options)


@pytest.mark.parametrize(
    "script",
    [
        "rows=$(coordctl cat); echo alive",
        "rows=$(coordctl cat | wc -l); echo alive",
        "exec > >(cat); coordctl cat | wc -l; echo alive",
        "exec > >(cat); coordctl cat; echo alive",
        "{ coordctl cat; echo alive; } 2>&1 | cat",
        "shopt -s lastpipe; coordctl cat | while read row; do :; done; echo alive",
        f"exec {sys.executable} -c '{FORKING_PARENT}'",
    ],
)
def test_a_failing_cat_spares_what_is_no_part_of_its_pipeline(failing_worker, script):
    assert failing_worker("bash", "-c", script).stdout.endswith("alive\n")


def test_a_failing_cat_spares_a_pager(failing_worker):
    keyboard, terminal = pty.openpty()
    cat = "{ read go <started; exec coordctl cat; }"
    pager = "{ stty -icanon </dev/tty; echo >started; cat; }"
    failing_worker("setsid", "-wc", "sh", "-c", f"mkfifo started; {cat} | {pager}", stdin=terminal, stdout=terminal)
    os.close(terminal)
    os.close(keyboard)


@pytest.mark.parametrize(
    "script",
    [
        "coordctl cat | LEARNER",
        "coordctl cat --mistyped | LEARNER",
        "timeout 60 coordctl cat | cat | timeout 60 LEARNER",
        "LEARNER <(read go <started; exec coordctl cat); exit",
    ],
)
def test_a_failing_cat_kills_its_learner(failing_worker, tmp_path, script):
    os.mkfifo(tmp_path / "started")
    learner = """sh -c '[ -z "$1" ] || echo >started; cat $1; touch model' learner"""
    failing_worker("bash", "-c", script.replace("LEARNER", learner), status=128 + 9)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("start", ["", "trap '' PIPE; "])
def test_a_reader_may_stop_early(daemon, tmp_path, start):
    write(tmp_path, {"rows": b"row\n" * 200000})
    result = daemon.ctl("run", "-n", 2, "--input", tmp_path, "sh", "-c", start + "coordctl cat | head -n 1")
    assert result.stdout.count("row") == 2


def test_interleaved_ranks_each_get_a_fair_sample(daemon, tmp_path):
    numbers = [b"%d\n" % number for number in range(1001)]
    write(tmp_path, {"1.gz": gzip.compress(b"".join(numbers[:900])), "2": b"".join(numbers[900:])})
    for options in [], ["--shuffle", 1, "--tasks", 2]:
        job = daemon.create(4, "--input", tmp_path, *options)
        ranks = [list(map(int, daemon.ctl("cat", job, "--rank", r, "--interleave").stdout.split())) for r in range(4)]
        assert sorted(number for rank in ranks for number in rank) == list(range(1001))
        assert all(len(rank) in (250, 251) and 100 < sum(number % 2 for number in rank) < 150 for rank in ranks)
    assert "there is no rank 4" in daemon.ctl("cat", job, "--rank", 4, "--interleave", status=2).stderr
    job = daemon.create(102, "--input", tmp_path / "2")
    assert "needs a record for each" in daemon.ctl("cat", job, "--rank", 0, "--interleave", status=1).stderr


def test_a_workers_cat_waits_for_a_daemon_that_is_away(daemon, tmp_path):
    write(tmp_path, {"rows": b"a\nb\n"})
    worker = {"COORD_JOB": daemon.create(2, "--input", tmp_path / "rows"), "COORD_RANK": 1}
    daemon.kill()
    patient = daemon.sandbox.start(COORDCTL, "cat", "--address", daemon.socket, env=worker)
    for command in "cat", "vw-args":
        start = time.monotonic()
        assert "cannot reach" in daemon.ctl(command, env=worker | {"COORD_JOIN_TIMEOUT": 0.2}, status=1).stderr
        assert time.monotonic() - start > 0.19
    assert "cannot reach" in daemon.ctl("cat", "--rank", 0, env=worker, status=1).stderr  # an onlooker does not wait
    daemon.start()
    assert patient.read_line() == "b" and patient.wait() == 0


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"a\nb\nc\n", "{} has changed .* 6 bytes, not 4"),
        (b"x\ny\n", "{} has changed .* modification time.*--manifest"),
        (None, "cannot open {}"),
    ],
)
def test_a_file_that_changed_since_it_was_listed_is_named(daemon, tmp_path, content, cause):
    path = tmp_path / "data"
    path.write_bytes(b"a\nb\n")
    os.utime(path, (1, 1))
    job = daemon.create(1, "--input", path)
    path.write_bytes(content) if content else path.unlink()
    result = daemon.ctl("cat", job, "--rank", 0, status=1)
    assert not result.stdout and re.search(cause.format(re.escape(str(path))), result.stderr)
    assert daemon.job(job)["state"] == "forming"


def test_a_paged_plan_is_the_dry_runs_and_outlasts_a_restart(daemon, tmp_path):
    lines = [f"s3://b/{i}\t{1000 + i}\th{i % 50},h{i * 7 % 50}\n" for i in range(24000)]
    (tmp_path / "list").write_text("".join(lines))
    options = "--manifest", tmp_path / "list", "--tasks", 3, "--hosts", ",".join(f"h{i}" for i in range(50))
    job = daemon.create(700, *options)
    assert "s3://b/" in daemon.ctl("cat", job, "--rank", 0, status=1).stderr  # which puts the plan in force
    daemon.restart()
    assert daemon.job(job)["input"]["splits"] == 2100
    stored = plan(daemon, job, "--ranges")
    assert stored == plan(daemon, "-n", 700, *options, "--ranges")
    assert sum(r["length"] for s in stored["splits"] for r in s["ranges"]) == sum(range(1000, 25000))
    assert sum(stored["rank_bytes"]) == stored["input"]["bytes"]
    assert stored["input"]["imbalance"] < 0.001 and stored["input"]["local_bytes"] > 0.99 * stored["input"]["bytes"]


def test_a_compressed_file_that_unbalances_the_plan_is_named(daemon, tmp_path):
    write(tmp_path, {"big\x1b.gz": gzip.compress(b"1\n2\n"), "small": b"3\n"})
    text = daemon.ctl("splits", "-n", 4, "--input", tmp_path).stdout
    assert re.search(r"Warning: .*big\\x1b.gz is read whole", text) and "imbalance 269.2%" in text


def test_a_manifests_blocks_may_come_in_any_order_and_repeat(daemon, tmp_path):
    write(tmp_path, {"z z": b"1\n22\n", "a": b"3\n", "c.gz": gzip.compress(b"4\n")})
    (tmp_path / "list").write_text("z z\t3+2\na 2\nz z\t0+3\n./a 2\nc.gz 0+9\nc.gz 9+13\nempty 0\n")
    assert shares(daemon, 1, "--manifest", tmp_path / "list") == [b"1\n22\n3\n4\n"]
    (tmp_path / "list").write_text("/disk/f 5 only:a\n/disk/f 7 only:b\n")
    assert plan(daemon, "-n", 2, "--manifest", tmp_path / "list", "--hosts", "b,a")["rank_bytes"] == [7, 5]


def test_a_bad_manifest_is_refused_with_its_line(sandbox, tmp_path):
    for text, cause in {
        "path size\nf 1\n": "line 1: .*not a size",
        "f,100,a\n": "line 1: .*put tabs",
        "f 0+5\n\nf 6+5\n": "line 3: it starts at byte 6 .* end at 5",
        "f 5 a b\n": "line 1: hosts must be separated by commas",
        "f\t5\ta\t2024-01-02\n": "line 1: .*no field may follow",
        "f 5 only:\n": "line 1: no host follows",
        "f 5 only:a\nf 5 only:a,b\n": "line 1: line 2 has .*f too",
        "f 5 a\nf 5 b\n": "line 2: line 1 has .*f too",
        "f 5 " + ",".join(map(str, range(65))): "limit of 64 hosts",
        "f" * 5000 + " 5": "limit of 4095 bytes",
        "# nothing\nf 0\n": "input is empty",
        "f 5 only:far\n": "f exists only on far.*--hosts",
    }.items():
        (tmp_path / "list").write_text(text)
        assert re.search(cause, refusal(sandbox, "--manifest", tmp_path / "list")), text


def test_a_million_and_one_files_are_refused(sandbox, tmp_path):
    (tmp_path / "list").write_text("".join(f"/{i:07} 1\n" for i in range(1000001)))
    assert "limit of 1000000 files" in refusal(sandbox, "--manifest", tmp_path / "list")


def test_the_manuals_examples(sandbox, tmp_path):
    examples = re.findall(r"```console\n(.*?)```", (ROOT / "docs/input.md").read_text(), re.S)
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*?)(?=\$|\Z)", "".join(examples), re.M)
    assert len(steps) > 3
    for command, output in steps:
        assert sandbox.run("sh", "-c", command, cwd=tmp_path).stdout == output, command

"""Folders and files as Spark, Hadoop and compressors leave them, and copies of them."""

import gzip
import os
import re
import shutil
import struct
import zlib

import pytest
from test_input import packed, plan, refusal, shares, write


def names(daemon, *inputs):
    return shares(daemon, 1, *(f"--input={path}" for path in inputs))[0].decode().split()


def test_sparks_quotes_need_the_escape_and_then_allow_any_cut(daemon, tmp_path):
    rows = [b'%d,"pipe 5\\"",7\n' % number for number in range(6)]
    write(tmp_path, {"first": b"".join(rows), "later": b"a,b,c\n" + b"".join(rows)})
    assert re.search(
        "first, line 1: .*give --escape", refusal(daemon, "--input", tmp_path / "first", "--format", "csv")
    )
    job = daemon.create(3, "--input", tmp_path / "later", "--format", "csv")
    for rank in range(3):
        assert re.search("later, line 2: .*give --escape", daemon.ctl("cat", job, "--rank", rank, status=1).stderr)
    assert shares(daemon, 6, "--input", tmp_path / "first", "--format", "csv", "--escape", "\\") == rows


def test_backslashes_in_standard_csv_are_text(daemon, tmp_path):
    rows = [b'1,"C:\\a\\",7\n', b'2,"C:\\b\\",7\n', b'3,"{""\\""}"\n']
    write(tmp_path, {"paths": b"".join(rows)})
    assert shares(daemon, 3, "--input", tmp_path / "paths", "--format", "csv") == rows
    (tmp_path / "either").write_bytes(b'"a\\",12\n",\n2,"\n')
    options = "--input", tmp_path / "either", "--format", "csv"
    assert "or --escape '\"'" in refusal(daemon, *options)
    assert shares(daemon, 2, *options, "--escape", '"') == [b'"a\\",12\n', b'",\n2,"\n']


def test_headers_may_differ_in_how_they_escape(daemon, tmp_path):
    write(tmp_path, {"1": b'"5\\"",a\\b\n1,2\n', "2": b'5","a\\\\b"\n3,4\n'})
    assert shares(daemon, 1, "--input", tmp_path, "--format", "csv", "--header", "--escape", "\\") == [b"1,2\n3,4\n"]


def test_a_title_is_not_taken_for_the_header(daemon, tmp_path):
    options = "--input", tmp_path, "--format", "csv", "--header"
    for title in [b"sep=,\n", b"```csv\n"]:
        write(tmp_path, {"table": title + b"# a,b,c\n1,2,3\n"})
        assert "--skip-lines" in refusal(daemon, *options)
        assert shares(daemon, 1, *options, "--skip-lines", title.count(b"\n")) == [b"1,2,3\n"]


TABLE = b"id,name,price\n1,a,2.5\n2,b,-1\n"


@pytest.mark.parametrize("form", ["csv", "lines"])
def test_notes_above_the_header_are_refused_with_the_lines_to_skip(daemon, tmp_path, form):
    options = "--input", tmp_path, "--format", form, "--header"
    for notes in [b"Sales\n\n", b"Sales,,\n,,\n", b"# a, b, c, d\n# e, f, g\n", b"Made:,2024\n", b",,Cost\n"]:
        write(tmp_path, {"table": gzip.compress(notes + TABLE)})
        count = notes.count(b"\n")
        assert re.search(f"table, line 1: .*--skip-lines {count}, or --trust-header", refusal(daemon, *options)), notes
        assert shares(daemon, 1, *options, "--skip-lines", count) == [b"1,a,2.5\n2,b,-1\n"]
    assert shares(daemon, 1, *options, "--trust-header") == [TABLE]
    write(tmp_path, {"table": b"Sales\nby day\n" + TABLE + b"The end\n"})
    assert re.search("table, line 2: .*--skip-lines 2,", refusal(daemon, *options, "--skip-lines", 1))


def test_a_title_above_a_table_of_words_is_refused(sandbox, tmp_path):
    write(tmp_path, {"table": b"Staff\nname,city,role\nAnn,Oslo,cook\nBo,Rome,cook\n"})
    assert "--skip-lines 1," in refusal(sandbox, "--input", tmp_path, "--format", "csv", "--header")


def test_unusual_headers_are_headers(daemon, tmp_path):
    for form, header, rows in [
        ("csv", b"text,,", b"a,,\nb,,\nc,,\n"),
        ("csv", b"text,,", b"a,b,c\nd,e,f\ng,h,i\n"),
        ("csv", b"text,,", b"a,NA,nan\nb,1,2\nc,3,4\n"),
        ("csv", b",a,b", b"unit,m,kg\nx,1,2\ny,3,4\n"),
        ("csv", b"name,,score", b"al,x,absent\nbo,y,1\ncy,z,2\n"),
        ("csv", b"a,b", b"r1,x,missing\nr2,y,4\nr3,z,6\n"),
        ("csv", b"# x,y", b"1,2\n3,4\n5,6\n"),
        ("csv", b"# x y z", b"1,2,3\n4,5,6\n7,8,9\n"),
        ("csv", b'"x"', b'"a","b"\n"c","d"\n"e","f"\n'),
        ("csv", b"name;price", b"a;1,5\nb;2,5\nc;3,5\n"),
        ("csv", b"name;tags", b"a;x,y,z\nb;x,y,z\nc;x,y,z\n"),
        ("lines", b'{"version":1}', b'{"a":1,"b":2,"c":3}\n' * 3),
    ]:
        write(tmp_path, {"table": header + b"\n" + rows})
        assert shares(daemon, 1, "--input", tmp_path, "--format", form, "--header") == [rows], header


@pytest.mark.parametrize(
    ("log", "folder", "what"),
    [
        ("_spark_metadata/0", "t", "a Spark streaming"),
        ("metadata/v1.metadata.json", "t/data", "an Iceberg"),
        ("metadata/00001-9c12d441.gz.metadata.json", "t/data", "an Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused_however_it_is_reached(daemon, tmp_path, log, folder, what):
    write(tmp_path, {f"t/{log}": b"{}", f"{folder}/day=1/a.csv": b"1\n"})
    for path in "", "t", "t/*", "**/*.csv", folder, f"{folder}/day=1/", f"{folder}/*/", f"{folder}/*/a.csv":
        assert f"{tmp_path}/t is {what} table" in refusal(daemon, "--input", f"{tmp_path}/{path}"), path
    assert names(daemon, tmp_path / folder / "day=1/a.csv") == ["1"]


def test_other_folders_may_be_called_metadata(daemon, tmp_path):
    write(tmp_path, {"data/1.txt": b"1\n", "metadata/1.metadata.json": b"2\n"})
    assert names(daemon, tmp_path / "data", tmp_path) == ["1", "2"]


def test_a_folder_is_listed_as_spark_does_and_the_rest_is_counted(daemon, tmp_path):
    data = ["_day=1/part-0.csv", "_day=2/part-0.csv", "old.csv"]
    hidden = ["_SUCCESS", "_day=1/.part-0.csv.crc", "_temporary/0/x", "new.csv._COPYING_", "_day=1_$folder$", ".a=b"]
    write(tmp_path / "t", {name: name.encode() for name in data + hidden} | {"part-3.gz": b"", "part-4.zst": b""})
    (tmp_path / "t/same").symlink_to("old.csv")
    for path in "t", "t/*", "t/**", "t/**/*":
        assert names(daemon, tmp_path / path) == data, path
        job = daemon.create(1, "--input", tmp_path / path)
        counts = {"hidden": 6, "empty": 2, "repeated": 1, "hidden_example": f"{tmp_path}/t/_temporary"}
        assert plan(daemon, job)["input"]["passed_over"] == counts, path
    daemon.restart()
    assert daemon.job(job)["input"]["passed_over"] == counts
    line = f"Passed over: 2 without records, 1 listed already, 6 hidden, such as {tmp_path}/t/_temporary\n"
    assert line in daemon.ctl("splits", job).stdout and line in daemon.ctl("status", job).stdout


def test_a_manifest_counts_what_it_passes_over(daemon, tmp_path):
    (tmp_path / "list").write_text("a 2\na 2\nb 0\n")
    counts = plan(daemon, "-n", 1, "--manifest", tmp_path / "list")["input"]["passed_over"]
    assert (counts["empty"], counts["repeated"]) == (1, 1)


def test_two_stars_stand_for_any_depth(daemon, tmp_path):
    files = ["logs/a.csv", "logs/x/b.csv", "logs/x/b.txt", "logs/x/y/c.csv", "logs/_tmp/d.csv", "other/y/e.csv"]
    write(tmp_path, {name: name.encode() for name in files})
    (tmp_path / "logs/x/up").symlink_to("..")
    for glob, found in {
        "logs/**/*.csv": "logs/a.csv logs/x/b.csv logs/x/y/c.csv",
        "logs/**/**/b.{txt,{csv,no}}": "logs/x/b.csv logs/x/b.txt",
        "{other,logs}/**/y/": "logs/x/y/c.csv other/y/e.csv",
        "logs/**/_tmp/*": "logs/_tmp/d.csv",
        "*/y/e.csv": "other/y/e.csv",
    }.items():
        assert names(daemon, f"{tmp_path}/{glob}") == found.split(), glob


def skippable(number, content):
    return struct.pack("<2I", 0x184D2A50 + number, len(content)) + content


def test_empty_members_and_skippable_frames_hold_no_records(daemon, tmp_path):
    empty = packed("zstd", b"")
    files = {
        "1.gz": gzip.compress(b"") * 3000 + gzip.compress(b"1\n") + gzip.compress(b""),
        "2": skippable(15, b"x" * 70000) + empty + packed("zstd", b"2\n") + skippable(14, b"") + empty,
        "3.zst": skippable(3, b"only"),
        "4.gz": gzip.compress(b""),
        "5.gz": b"5\n",  # a browser has decompressed it
    }
    write(tmp_path, files)
    assert names(daemon, tmp_path) == ["1", "2", "5"]


def test_every_optional_part_of_gzip_and_zstd_is_read(daemon, tmp_path):
    head = b"\x1f\x8b\x08\x1f" + bytes(6) + b"\xff\xff" + bytes(0xFFFF) + b"name\0comment\0"
    files = {"1": head + struct.pack("<H", zlib.crc32(head) & 0xFFFF) + gzip.compress(b"1\n")[10:]}
    write(tmp_path, files | {"2": packed("pzstd", b"2\n"), "3": packed("zstd --no-check", b"3\n")})
    assert names(daemon, tmp_path) == ["1", "2", "3"]


def test_a_zstd_dictionary_is_named_as_the_cause(sandbox, tmp_path):
    write(tmp_path / "samples", {str(number): b"row %d of the table\n" % number * 20 for number in range(100)})
    sandbox.run("zstd", "--train", "-r", tmp_path / "samples", "-o", tmp_path / "words")
    write(tmp_path, {"a.zst": packed(f"zstd -D {tmp_path}/words", b"row 1\n")})
    assert "needs a dictionary" in refusal(sandbox, "--input", tmp_path / "a.zst")


def test_what_is_not_text_is_refused_by_name(sandbox, tmp_path):
    good = gzip.compress(b"1\n")
    for name, content, cause in [
        ("part-0", b"ORC\n\x06\x12\x04\x08\x02P\0", "is an ORC file"),
        ("part-0", b"SEQ\x06\x19org.apache.hadoop.io.Text", "is a Hadoop SequenceFile.*hadoop fs -text"),
        ("part-0", b"RCF\x01\0\0\0\0\x01", "is a Hive RCFile"),
        ("part-0", b"PAR1\x15\0", "is a Parquet file.*--format parquet"),
        ("part-0", b"ARROW1\0\0\xff\xff", "is an Arrow"),
        ("part-0", b"\x93NUMPY\x01\0", "is a NumPy array"),
        *[("part-0", zlib.compress(b"\n" * 99, level), "is compressed with zlib") for level in (1, 3, 6, 9)],
        ("part-0", good[:2] + b"\x07" + good[3:], "is a gzip file of an unknown method"),
        ("a.gz", good[:3] + b"\x20" + good[4:], "unknown header flags"),
        ("a.tfrecord-00001", b"\x05" + bytes(7), "is a TFRecord file"),
        ("a.orc.gz", gzip.compress(b"ORC\n\x06\0"), "is an ORC file"),
        ("a.gz", b"\0" + good[1:], "is named like a compressed file"),
        ("a.gz", good + b"2\n", "other bytes follow"),
        ("a.gz", good[:-8] + bytes(4) + good[-4:], "incorrect data check"),
        ("a.zst", packed("zstd", b"1\n") + b"2,3,4,5\n", "other bytes follow"),
        ("a.zst", skippable(1, b"abc")[:-1], "truncated"),
        ("delta/_delta_log/0.json", b"{}", "delta is a Delta Lake table"),
    ]:
        write(tmp_path, {name: content})
        assert re.search(cause, refusal(sandbox, "--input", tmp_path / name.split("/")[0])), content


def test_text_may_start_like_a_container(daemon, tmp_path):
    texts = [b"ORCL\x01Oracle\n", b"SEQ\x01name\n", b"Obj\x01x\n", b"PAR1,PAR2\n", b"x\x01y\n", b"x^2\n"]
    write(tmp_path, {str(number): text for number, text in enumerate(texts)})
    assert shares(daemon, 1, "--input", tmp_path) == [b"".join(texts)]


def test_a_copy_with_another_time_has_not_changed(daemon, tmp_path):
    rows = b"1234,5678\n" * 300000
    write(tmp_path, {"data": rows})
    job = daemon.create(2, "--input", tmp_path / "data", "--format", "csv")
    shutil.copyfile(tmp_path / "data", tmp_path / "copy")
    os.utime(tmp_path / "copy", (5, 5))
    os.replace(tmp_path / "copy", tmp_path / "data")
    assert b"".join(daemon.ctl("cat", job, "--rank", rank, text=False).stdout for rank in range(2)) == rows
    (tmp_path / "data").write_bytes(rows[:123456] + b"!" + rows[123457:])
    assert "has other bytes" in daemon.ctl("cat", job, "--rank", 1, status=1).stderr


@pytest.mark.parametrize(
    ("copy", "cause"),
    [("earlier", None), ("rounded", None), ("edited", "or is a copy"), ("other", "other bytes")],
)
def test_a_large_input_is_known_by_a_sample(daemon, tmp_path, copy, cause):
    """The link stands for a path that leads to another disk on the worker's host."""
    for name in "listed", "copy":
        write(tmp_path, {name: b"other" if (name, copy) == ("copy", "other") else b"first"})
        os.truncate(tmp_path / name, 65 << 20)
    os.utime(tmp_path / "listed", ns=(0, 7_500_000_001))
    (link := tmp_path / "data").symlink_to("listed")
    job = daemon.create(1024, "--input", link, "--format", "fixed:1024")
    link.unlink()
    link.symlink_to("copy")
    if copy in ("rounded", "other"):
        os.utime(link, (7, 7))
    if copy == "edited":
        with open(link, "r+b") as file:
            os.pwrite(file.fileno(), b"!", 5000)
    result = daemon.ctl("cat", job, "--rank", 0, status=1 if cause else 0)
    assert cause in result.stderr if cause else result.stdout.startswith("first")

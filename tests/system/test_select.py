"""coord-select as users run it: tables as they save them, their mistakes, and faults in mid-search."""

import fcntl
import json
import math
import os
import random
import re
import signal
from pathlib import Path

import pytest
from harness import BUILD, ROOT, SANITIZED, wait_until

CSV = ["--format", "csv", "--header"]
QUICK = ["--population", 12, "--generations", 6]


def planted(count, width, truth, classes=True):
    """A header and rows. The label y comes first, and depends on the columns numbered in `truth`."""
    draw = random.Random(count)
    rows = [["y", *(f"x{j}" for j in range(width))]]
    for _ in range(count):
        x = [draw.gauss(0, 1) for _ in range(width)]
        y = sum(x[j] for j in truth) + draw.gauss(0, 0.5)
        rows.append([str(int(y > 0)) if classes else f"{y:.2f}", *(f"{value:.2f}" for value in x)])
    return rows


def text(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def by_label(rows):
    return [rows[0], *sorted(rows[1:])]


def changed(rows, line, column, cell):
    rows = [list(row) for row in rows]
    rows[line - 1][column - 1] = cell
    return rows


SMALL = planted(60, 6, [1, 5])


@pytest.fixture
def run(daemon):
    def run(table, *options, job=CSV, workers=2, status=0):
        """Gives the JSON, if it succeeded, and the messages."""
        path, output = daemon.sandbox.directory / "t.csv", daemon.sandbox.directory / "out.json"
        table = text(table) if isinstance(table, list) else table
        path.write_bytes(table.encode() if isinstance(table, str) else table)
        command = ["coord-select", "--label", "y", "--keep", 2, "--output", output, *options]
        done = daemon.ctl("run", "-n", workers, "--input", path, *job, "--", *command, status=None)
        assert bool(done.returncode) == bool(status), done
        return None if status else json.loads(output.read_text()), done.stdout + done.stderr

    return run


def test_the_documented_command_finds_the_planted_columns(daemon):
    truth = [0, 7, 8, 15, 21, 30, 33, 39]
    (daemon.sandbox.directory / "t.csv").write_text(text(by_label(planted(2000, 40, truth, classes=False))))
    command = re.search("^coordctl (run .*)", (ROOT / "docs/feature-selection.md").read_text(), re.M)[1]
    done = daemon.ctl(*command.split(), cwd=daemon.sandbox.directory)
    names = [f"x{j}" for j in truth]
    assert re.findall(r"x\d+", done.stdout) == names
    assert float(re.search("held-out loss ([0-9.]+)", done.stdout)[1]) == pytest.approx(0.25, rel=0.1)
    assert 20 < len(re.findall(r"generation \d+: best loss", done.stderr)) < 100
    rounds = daemon.job(daemon.status()["jobs"][0]["id"])["rounds"]
    assert json.loads(rounds["answer"])["columns"] == names


@pytest.mark.parametrize("job", [CSV, []], ids=["header", "no header"])
def test_shuffle_and_balance_change_nothing(run, job):
    rows = planted(1000, 20, [3, 19])[0 if job else 1 :]
    options = *QUICK, "--seed", 1, "--label", 1
    assert run(rows, *options, job=[*job, "--shuffle", 5, "--balance"])[0] == run(rows, *options, job=job)[0]


def test_a_seed_repeats_exactly_whatever_the_order_of_rows(run):
    rows = planted(1000, 20, [3, 19])

    def course(rows, seed):
        result, log = run(rows, *QUICK, "--seed", seed)
        return result["columns"], result["loss"], sorted(re.findall("generation .*", log))

    assert course(rows, 5) == course(by_label(rows), 5) != course(rows, 6)


def test_saved_forms_give_the_result_of_the_clean_table(run):
    clean, _ = run(SMALL, *QUICK)
    assert (clean["columns"], clean["model"], clean["rows"]) == (["x1", "x5"], "logistic", 60)
    german = text(SMALL, ";", "\r\n").replace(".", ",")
    words = [SMALL[0], *([{"0": "well", "1": "ill"}[row[0]], *row[1:]] for row in SMALL[1:])]
    quoted = [[f'"{cell}"' for cell in row] for row in SMALL]
    forms = [
        ("\ufeff" + german + ";;;;;;\r\n\r\n", ["--header"]),
        (text([quoted[0], *([cell.replace(".", ",") for cell in row] for row in quoted[1:])]), CSV),
        (text(by_label(words), "\t", "\t\n"), CSV),
        ("Survey\n" + text(SMALL, " , "), [*CSV, "--skip-lines", 1]),
        (text(SMALL, "  ", " \n"), CSV),
    ]
    for table, job in forms:
        assert run(table, *QUICK, job=job)[0] == clean, table
    assert run(text(SMALL, ":"), *QUICK, "--delimiter", ":")[0] == clean
    numbered, _ = run(SMALL[1:], *QUICK, "--label", 1, job=[])
    assert (numbered["columns"], numbered["loss"]) == (["3", "7"], clean["loss"])

    extra = [["", *SMALL[0], "note", "same"]]
    extra += [[str(i), *row, '"a, ""b""\nc"', "7"] for i, row in enumerate(by_label(SMALL)[1:])]
    result, log = run([*extra, ["60", "", *extra[1][2:]]], *QUICK)
    assert result == clean | {"column_numbers": [4, 8]}
    for notice in "2 constant columns: note, same", "unnamed column: number 1", "want of a label: 1":
        assert notice in log


def test_empty_cells_and_workers_without_rows(run):
    rows = changed(changed(SMALL, 5, 3, ""), 9, 2, "NA")
    alone, log = run(rows, *QUICK, workers=1)
    assert alone["columns"] == ["x1", "x5"] and "mean: 2" in log
    # One row has nearly all the bytes, so the splits that lie within it hold no row.
    assert run(changed(rows, 30, 4, rows[29][3] + " " * 50000), *QUICK, workers=4)[0] == alone


def test_one_workers_rows_settle_the_decimal_mark_for_all(run):
    rows = [["y", "a", "b"], *([str(i % 2), f"{1 + i % 2},{100 + i}", str(i % 7)] for i in range(40))]
    _, log = run(text(rows, ";"), status=1)
    assert "t.csv, line 2, column 2 (a): '1,100' can be read in two ways; give --decimal" in log
    rows = changed(rows, 41, 2, "2,5")
    assert run(text(rows, ";"))[0] == run(text(rows, ";").replace(",", "."), "--decimal", "point")[0]


def test_names_stay_text(run):
    result, log = run(text(SMALL).encode().replace(b"x1", b'"a ""b"",\x1b[2J"').replace(b"x5", b"Gr\xf6\xdfe"), *QUICK)
    assert result["columns"] == ['a "b",\\x1b[2J', "Gr\\xf6\\xdfe"] and "\x1b" not in log


def test_long_names_and_cells_are_cut_between_characters(run):
    long = "a" + "я" * 50
    rows = changed(SMALL, 1, 2, long)
    for table, options, message in [
        (rows, ["--label", "цена"], f"no column 'цена'; the header has 'y', '{long[:20]}', 'x1'"),
        (changed(rows, 9, 2, long), [], f"column 2 ({long[:40]}): '{long[:30]}' is not a number"),
        ([[long], *rows], [], f"the header, '{long[:30]}', has one column"),
        (rows, ["--label", "я" * 600], "no column 'яяя"),
    ]:
        assert message in run(table, *options, status=1)[1].splitlines()[-1]
    noted = [[*row, "ab"[i % 2] if i else long] for i, row in enumerate(SMALL)]
    assert f"text column as categories: {long[:30]}\n" in run(noted, *QUICK)[1]


def test_under_another_launcher_the_job_gets_the_delimiter(daemon):
    path = daemon.sandbox.directory / "t.csv"
    path.write_text(text([[*row, '"two\nlines"'] for row in SMALL], ";"))
    command = ["coord-select", "--input", path, "--header", "--delimiter", ";", "--label", "y", "--keep", 2, *QUICK]
    for job, options in ("implied", []), ("given", ["--format", "csv"]):
        env = {"COORD_ADDRESS": daemon.address, "COORD_JOB": job, "COORD_SIZE": 1}
        assert daemon.sandbox.run(*command, *options, env=env).stdout.startswith("x1\nx5\n")


MISTAKES = [
    (changed(SMALL, 55, 4, "1.2x"), [], CSV, "t.csv, line 55, column 4 (x2): '1.2x' is not a number"),
    (changed(SMALL, 9, 1, "maybe"), [], CSV, "line 9, column 1 (y): 'maybe' is not a number like most labels"),
    (changed(SMALL, 50, 2, '"0,5"'), [], CSV, "line 50, column 2 (x0): '0,5' has another decimal mark"),
    (changed(SMALL, 40, 7, "1,2"), [], CSV, "line 40, column 8: the row has 8 cells"),
    ([*SMALL, ["1", "2"]], [], CSV, "line 62, column 3 (x1): the row has 2 cells"),
    (changed(SMALL, 7, 2, '"a\nb"'), [], ["--header"], "line 7, column 2 (x0): a quote is not closed; if a cell"),
    (text(changed(SMALL, 8, 3, ""), " ", " \n"), [], CSV, "line 8, column 7 (x5): the row has 6 cells"),
    (SMALL, [], [], "add --header"),
    (SMALL, ["--label", 1], [], "line 1, column 1: 'y' is not a number"),
    ([["Survey"], *SMALL], [], CSV, "--skip-lines"),
    (SMALL, ["--exclude", "x1,z"], CSV, "--exclude: there is no column 'z'; the header has 'y', 'x0'"),
    (changed(SMALL, 1, 3, "y"), [], CSV, "2 columns are named 'y'"),
    ([SMALL[0], [""] * 7], [], CSV, "no rows with a label in column 'y'"),
    (by_label(SMALL)[:15], [], CSV, "the label 'y' has the same value in every row"),
    (SMALL, ["--force", "x0,x1,x2"], CSV, "3 columns are forced, but --keep is 2"),
    (SMALL, ["--categorical", "z"], CSV, "--categorical: there is no column 'z'"),
    (SMALL, ["--categorical", "x0", "--force", "x0"], CSV, "--force: column 'x0' is an identifier"),
    ([row[:2] for row in SMALL], ["--categorical", "x0"], CSV, "every column is constant or an identifier"),
    (SMALL, ["--categorical", "y", "--model", "least-squares"], CSV, "the label 'y' is --categorical"),
    (SMALL, ["--output", "/dev/null/out.json"], CSV, "cannot write /dev/null/out.json"),
]


def test_a_fault_in_the_table_is_named_with_its_place(run):
    for table, options, job, message in MISTAKES:
        assert message in run(table, *options, job=job, status=1)[1].splitlines()[-1]


def test_a_mistake_uses_up_no_restarts(run):
    for table, options, message in [
        (changed(SMALL, 55, 4, "1.2x"), [], "line 55, column 4"),
        (SMALL, ["--output", "/dev/null/out.json"], "cannot write"),
        (SMALL, ["--kepe", 2], "'--kepe' is not an option"),
        (SMALL, ["--conductor", "genetik"], "must be genetic"),
        (planted(20, 120, [1]), ["--keep", 110, "--population", 10000], "lower --keep, --population"),
    ]:
        for workers in 1, 3:
            _, log = run(table, *options, job=[*CSV, "--on-failure", "replace"], workers=workers, status=1)
            assert message in log.splitlines()[-1] and "starting it again" not in log and "restarts" not in log


def test_a_doubtful_table_or_a_short_result_gets_a_notice(run):
    words = [SMALL[0], *([{"0": "no", "1": "yes"}[row[0]], *row[1:]] for row in SMALL[1:])]
    numbers = planted(60, 6, [1, 5], classes=False)
    for table in words, numbers:
        assert "coord-select" not in run(table, *QUICK, "--quiet")[1]
    for table, options, notice in [
        (changed(changed(words, 5, 1, "Yes"), 6, 1, "Yes"), [], "differ only in upper and lower case"),
        (changed(words, 5, 1, "yse"), [], "a class has only one row"),
        (changed(numbers, 61, 1, "120.5"), [], "one row's label, 120.5, outweighs"),
        (changed(numbers, 5, 1, "-999"), [], "one row's label, -999, outweighs"),
        (SMALL[1:], ["--label", 1], "if the first line is data, leave out --header"),
        (SMALL, ["--conductor", "greedy", "--generations", 1], "ended with 1 of the 2 columns"),
    ]:
        (line,) = re.findall("coord-select: .*", run(table, *QUICK, "--quiet", *options)[1])
        assert notice in line


def test_a_bad_option_is_refused_before_joining(sandbox):
    for options, message in [
        (["--keep", 0], "--keep must be a whole number from 1 to 1000"),
        (["--cross", 0.7], "add up to more than 1"),
        (["--seed"], "--seed needs a value"),
        (["--quiet=1"], "'--quiet=1' takes no value"),
        (["-k3"], "'-k' is not an option"),
        (["--header"], "put it before the --"),
        (["--conductor", "genetik"], "must be genetic, greedy or a path"),
        (["--conductor", "./none.so"], "./none.so: cannot open"),
        (["--conductor", BUILD / "lib/libcoordclient.so"], "undefined symbol: coord_select_conductor"),
    ]:
        done = sandbox.run("coord-select", "--label", "y", "--keep", 2, *options, status=None)
        assert done.returncode and message in done.stderr


def test_keeping_all_columns_or_more_ends(run):
    for keep in 6, 7:
        result, log = run(SMALL, "--keep", keep)
        assert result["columns"] == SMALL[0][1:] and "all 6 usable columns are kept" in log


def test_forced_and_excluded_columns(run):
    assert run(SMALL, *QUICK, "--force", "x0", "--exclude", "x1")[0]["columns"] == ["x0", "x5"]
    assert run(SMALL, "--force", "x3, x2")[0]["columns"] == ["x2", "x3"]


def test_other_conductors_and_a_sample_rate(run):
    rows = planted(1000, 12, [4, 11], classes=False)
    results = [
        run(rows, "--generations", 6, *options)[0]
        for options in (["--conductor", "greedy"], ["--conductor", BUILD / "examples/climb.so"], ["--sample-rate", 0.1])
    ]
    assert results[0]["columns"] == ["x4", "x11"] and results[0] == results[1] == results[2]


def customers(count, classes):
    """A table sorted by its label, which depends on x0, plan, the codes in branch, and shop with its 1,000 values. Also
    the loss of the true model. `classes` is 0 for a number."""
    draw = random.Random(classes)

    def effects(names):
        return {name: [draw.gauss(0, 1.5) for _ in range(max(classes, 1))] for name in names}

    plans = effects(["basic", "plus", "None", '"a, ""b"""', ""])
    branches, shops = effects(map(str, range(30))), effects(f"s{i}" for i in range(1000))
    slopes, rows, loss = [(-1) ** c for c in range(max(classes, 1))], [], 0
    for _ in range(count):
        x, names = draw.gauss(0, 1), [draw.choice(list(column)) for column in (plans, branches)]
        names.append(f"s{draw.randrange(1000)}")
        parts = zip(slopes, plans[names[0]], branches[names[1]], shops[names[2]], strict=True)
        scores = [slope * x + sum(rest) for slope, *rest in parts]
        if classes:
            odds = [math.exp(score) for score in scores]
            (y,) = draw.choices(range(classes), odds)
            loss -= math.log(odds[y] / sum(odds)) / count
        else:
            y, loss = round(scores[0] + draw.gauss(0, 1), 2), 1
        noise = f"{draw.gauss(0, 1):.2f}", draw.choice("abc"), f"t{draw.randrange(count // 3)}"
        rows.append([y, f"{x:.2f}", *names, *noise])
    header = ["y", "x0", "plan", "branch", "shop", "x1", "colour", "ticket", "key", "number"]
    return [header, *([*map(str, row), f"k{i}", str(i)] for i, row in enumerate(sorted(rows)))], loss


@pytest.mark.parametrize(
    "form, shown",
    [
        ('"41,{:03} kr"', r"41,\d{3} kr"),
        ("2024-05-01 12:00:{:02}", r"2024-05-01 12:00:\d\d"),
        ("\x1b[2J{:02}" + "é" * 40, r"\\x1b\[2J\d\dé+\.\.\."),
    ],
    ids=["amounts", "times", "long, with controls"],
)
def test_a_column_taken_for_an_identifier_is_shown_with_a_value_and_a_remedy(run, form, shown):
    rows = [[*SMALL[0], "paid"], *([*row, form.format(i)] for i, row in enumerate(SMALL[1:]))]
    for table, options, status in (rows, [], 0), (rows, ["--force", "paid"], 1), ([row[::7] for row in rows], [], 1):
        _, log = run(table, *QUICK, *options, status=status)
        assert re.search(f"paid.*as '{shown}'", log) and "write them as plain numbers" in log, log


@pytest.mark.parametrize("classes", [0, 2, 4, 12])
def test_categorical_columns_are_chosen_whole_and_identifiers_are_not(run, classes):
    """In the search a worker sees one row of each shop, so it must have what all workers know of them."""
    rows, true_loss = customers(20000, classes)
    options = "--keep", 4, "--categorical", "branch", "--conductor", "greedy", "--rows", 1000
    result, log = run(rows, *options, workers=3)
    assert (result["columns"], result["categorical"]) == (rows[0][1:5], rows[0][2:5])
    assert result["classes"] == classes and true_loss < result["loss"]
    assert result["baseline_loss"] - result["loss"] > 0.65 * (result["baseline_loss"] - true_loss)
    for notice in (
        "left out 1 identifier column, whose values hardly repeat: key",
        "left out 1 column numbering the rows by label, which --force would keep: number",
        "took 3 text columns as categories: plan, shop, colour",
        "so --exclude any: ticket",
    ):
        assert notice in log
    if classes in (0, 4):
        shuffled = [rows[0], *random.Random(1).sample(rows[1:], len(rows) - 1)]
        assert run(shuffled, *options, workers=3)[0] == result


@pytest.mark.parametrize("labels", [2, 5, 1000])
def test_categories_that_say_nothing_score_nothing(run, labels):
    """A mean label that took in the row's own label, or all but that, would predict it from these columns."""
    draw = random.Random(labels)
    rows = [["y", "pairs", "dozen", "nearly_constant", "half_keys"]]
    for i, y in enumerate(draw.choices(range(labels), k=4000)):
        rows.append([str(y), f"p{i // 2}", f"d{i % 12}", f"r{i // 2}" if i < 40 else "r", f"k{i}" if i % 2 else ""])
    result, _ = run(by_label(rows), "--keep", 4, workers=3)
    assert result["categorical"] == rows[0][1:] and -0.03 < result["score"] < 0.002


def test_a_category_of_one_worker_a_gap_and_the_spellings_of_a_code(run):
    """The label is a function of the code, and the last rows alone have the code 3."""
    means = {"1": 5, "1.0": 5, '"1"': 5, "-2": 0, "-2.0": 0, "": 9, "NA": 9, "other": 2, "3": 7}
    codes = [list(means)[i % 8] for i in range(1900)] + ["3"] * 100
    rows = [["y", "code", "x"], *([str(means[code]), code, str(i % 11)] for i, code in enumerate(codes))]
    options = "--keep", 1, "--model", "least-squares"
    assert "'other' is not a number like most of its column" in run(rows, *options, status=1)[1]
    result, log = run(rows, *options, "--categorical", "code", workers=4)
    assert result["columns"] == ["code"] and result["score"] > 0.999 and "column's mean" not in log
    plain = re.sub(r'\.0|"|NA', "", text(rows))
    assert run(plain, *options, "--categorical", 2, workers=4)[0] == result


@pytest.mark.parametrize("classes", [0, 3])
def test_days_of_a_trend_are_kept_and_numbers_of_rows_sorted_by_label_are_not(run, classes):
    draw = random.Random(classes)
    sales = [day + draw.gauss(0, 150) for day in range(1500)]
    labels = [(sale > 500) + (sale > 1000) if classes else round(sale) for sale in sales]
    days = sorted(range(1500), key=lambda day: -labels[day])
    rows = [["y", "day", "x", "number"]]
    rows += [[str(labels[day]), str(day), str(day % 7), str(i) if i % 100 else ""] for i, day in enumerate(days)]
    for workers in 1, 3:
        result, log = run(rows, "--keep", 1, workers=workers)
        assert result["columns"] == ["day"]
        assert "--force would keep: number\n" in log and "so --exclude any: day\n" in log


@pytest.mark.parametrize("names, declared", [("# none\n", []), ("# codes\r\n\r\nb\r\na\r\n", ["a", "b"])])
def test_the_documented_way_to_declare_a_file_of_names(daemon, run, names, declared):
    (daemon.sandbox.directory / "columns").mkdir()
    (daemon.sandbox.directory / "columns/categorical.column.names").write_text(names)
    words = re.search("^--categorical (.*)", (ROOT / "docs/feature-selection.md").read_text(), re.M)[1]
    listed = daemon.sandbox.run("/bin/sh", "-c", f"printf %s {words}", cwd=daemon.sandbox.directory).stdout
    rows = [["y", "a", "b"], *([str(i % 2), str(i % 3), str(i % 5)] for i in range(60))]
    assert run(rows, "--categorical", listed)[0]["categorical"] == declared


def peak_memory(daemon, workers, rows):
    """The most bytes that any worker has held. They stay until the result is read from its pipe."""
    name = f"memory{workers}"
    path, output = daemon.sandbox.directory / f"{name}.csv", daemon.sandbox.directory / name
    path.write_text("".join(f"{i % 1009:04},{i % 7},c{i // 2:07}\n" for i in range(rows)))
    os.mkfifo(output)
    command = ["coord-select", "--input", path, "--label", 1, "--keep", 2, "--quiet", "--output", output]
    env = {"COORD_ADDRESS": daemon.address, "COORD_JOB": name, "COORD_SIZE": workers, "COORD_TRANSPORT": "tcp"}
    started = [daemon.sandbox.start(*command, env=env | {"COORD_RANK": rank}) for rank in range(workers)]
    daemon.wait_job(name, lambda job: (job.get("rounds") or {}).get("answer"))
    reports = [Path(f"/proc/{worker.pid}/status").read_text() for worker in started]
    assert json.loads(output.read_text())["rows"] == rows
    assert not any(worker.wait() for worker in started)
    return 1024 * max(int(re.search(r"VmHWM:\s*(\d+)", report)[1]) for report in reports)


def test_a_workers_memory_follows_its_own_share(daemon):
    """The label and the categories, whose number grows with the table, are merged across all workers."""
    share = 100_000
    growth = peak_memory(daemon, 6, 6 * share) - peak_memory(daemon, 2, 2 * share)
    assert SANITIZED or growth < 4 * (4 * share)  # a sanitizer holds on to freed memory


class Search:
    """Three workers under no launcher. Their messages go to a pipe that is nearly full, which holds the conductor up in
    an early generation until the test makes room."""

    TRUTH = ("x2", "x11", "x29")
    HEADER, *ROWS = by_label(planted(1500, 30, [2, 11, 29], classes=False))
    TABLE = text([HEADER, *([*row[:-1], f"level {round(4 * float(row[-1]))}"] for row in ROWS)])  # x29 is text

    def __init__(self, daemon, name, *options):
        self.daemon, self.name = daemon, name
        path, self.output = daemon.sandbox.directory / "t.csv", daemon.sandbox.directory / f"{name}.json"
        if not path.exists():
            path.write_text(self.TABLE)
        self.command = ["coord-select", "--input", path, "--header", "--label", "y", "--keep", 3, "--population", 16]
        self.command += ["--generations", 25, "--output", self.output, *options]
        self.pipe = os.pipe()
        self.room = fcntl.fcntl(self.pipe[1], fcntl.F_SETPIPE_SZ, 1)
        os.write(self.pipe[1], b"\n" * (self.room - 360))
        self.workers = [self.start(rank) for rank in range(3)]
        self.conductor = self.wait_round(4)["conductor"]

    def start(self, rank):
        env = {"COORD_ADDRESS": self.daemon.address, "COORD_JOB": self.name, "COORD_SIZE": 3, "COORD_RANK": rank}
        return self.daemon.sandbox.start(*self.command, env=env, stderr=self.pipe[1])

    def wait_round(self, number):
        return self.daemon.wait_job(self.name, lambda job: (job.get("rounds") or {}).get("round", 0) >= number)[
            "rounds"
        ]

    def release(self):
        fcntl.fcntl(self.pipe[1], fcntl.F_SETPIPE_SZ, 2 * self.room)
        os.read(self.pipe[0], self.room - 360)

    def finish(self):
        """The result, and each generation's progress."""
        statuses = [worker.wait() for worker in self.workers]
        os.close(self.pipe[1])
        with open(self.pipe[0]) as pipe:
            log = pipe.read()
        assert not any(statuses), log
        result = json.loads(self.output.read_text())
        assert (tuple(result["columns"]), result["rows"]) == (self.TRUTH, 1500)
        return result, set(re.findall("generation .*", log))


def test_a_killed_conductor_or_daemon_changes_nothing(daemon):
    calm = Search(daemon, "calm")
    calm.release()
    expected = calm.finish()

    search = Search(daemon, "conductor", "--on-failure", "replace")
    search.workers[search.conductor].kill()
    search.release()
    daemon.wait_job(search.name, lambda job: job["state"] != "running")
    search.workers[search.conductor] = search.start(search.conductor)
    assert search.finish() == expected

    search = Search(daemon, "daemon")
    daemon.kill()
    search.release()
    daemon.start()
    assert search.finish() == expected


def test_the_survivors_of_a_shrink_use_all_rows(daemon):
    search = Search(daemon, "shrink", "--on-failure", "shrink")
    search.workers.pop(search.conductor).kill()
    search.release()
    search.finish()


def test_a_quorum_goes_on_without_a_stalled_worker(daemon):
    search = Search(daemon, "stall", "--quorum", 0.6, "--round-timeout", 0.02)
    stalled = search.workers[(search.conductor + 1) % 3]
    stalled.signal(signal.SIGSTOP)
    search.release()
    wait_until(lambda: daemon.job(search.name)["rounds"], lambda seen: seen["round"] >= 12 or seen["name"] != "search")
    assert not search.output.exists()
    stalled.signal(signal.SIGCONT)
    search.finish()

"""How well coord-select chooses, with its defaults: select_quality.py BIN DATA [CASE]...

scikit-learn judges the choice of pixels. Exits with 1 if a goal is missed.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

BIN, DATA = Path(sys.argv[1]).resolve(), Path(sys.argv[2])


def select(
    job: Sequence[object], *options: object, workers: int = 4, wrapper: Sequence[object] = ()
) -> tuple[list[int], float]:
    """The chosen columns, from 0 and after the label, which comes first; and the seconds taken."""
    with tempfile.NamedTemporaryFile() as output:
        launcher = [BIN / "coordctl", "run", "-n", workers, "--private", "--format", "csv", *job, "--", *wrapper]
        command = [*launcher, BIN / "coord-select", "--quiet", "--label", 1, "--output", output.name, *options]
        start = time.monotonic()
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        return [number - 2 for number in json.load(output)["column_numbers"]], time.monotonic() - start


def planted() -> bool:
    """4,000 rows of 100 columns that correlate by 0.3, sorted by a noisy label that depends on 8 of them."""
    met = True
    for kind in "classes", "numbers":
        found, seconds = 0, []
        for seed in range(20):
            random = np.random.default_rng(seed)
            x = 0.7**0.5 * random.normal(size=(4000, 100)) + 0.3**0.5 * random.normal(size=(4000, 1))
            truth = sorted(random.choice(100, 8, replace=False))
            y = x[:, truth] @ (random.uniform(0.5, 1.5, 8) * random.choice([-1, 1], 8)) + random.logistic(size=4000)
            rows = np.column_stack([y > 0 if kind == "classes" else y, x])[np.argsort(y)]
            with tempfile.NamedTemporaryFile() as table:
                np.savetxt(table.name, rows, "%.4f", ",")
                chosen, taken = select(["--input", table.name], "--keep", 8, "--seed", seed)
            found += chosen == truth
            seconds.append(taken)
        median = statistics.median(seconds)
        print(f"planted, {kind}: all 8 for {found} of 20 seeds; median {median:.1f} s, most {max(seconds):.1f} s")
        met &= found >= 19
    return met


def categories() -> bool:
    """20,000 sorted rows: 20 columns of numbers, 20 of 3 to 3,000 categories, and two identifiers. The label depends on
    2 of the first and on one of each size of the second."""
    met, rows, sizes, truth = True, 20000, [3, 30, 300, 3000] * 5, [0, 1, 20, 21, 22, 23]
    for classes in 0, 2, 5:
        found, seconds = 0, []
        for seed in range(5):
            random = np.random.default_rng(seed)
            x, codes = random.normal(size=(rows, 20)), random.integers(sizes, size=(rows, 20))
            scores = x[:, :2] @ random.permuted(np.tile(np.linspace(-1, 1, max(classes, 2)), (2, 1)), axis=1)
            for j in range(4):
                scores += random.normal(size=(sizes[j], max(classes, 2)))[codes[:, j]]
            scores += random.gumbel(size=scores.shape)
            y = scores.argmax(axis=1) if classes else scores[:, 0].round(3)
            with tempfile.NamedTemporaryFile("w") as table:
                for number, i in enumerate(np.argsort(y)):
                    cells = y[i], *x[i].round(3), *(f"c{code}" for code in codes[i]), f"key{number}", number
                    print(*cells, sep=",", file=table)
                table.flush()
                chosen, taken = select(["--input", table.name], "--keep", 6, "--seed", seed)
            found += chosen == truth
            seconds.append(taken)
        print(f"categories, {classes} classes: all 6 for {found} of 5 seeds; median {statistics.median(seconds):.1f} s")
        met &= found == 5
    return met


def memory() -> bool:
    """The greatest peak of any worker, on 4,000,000 rows of a label and four numbers."""
    x = np.random.default_rng(0).integers(1000, size=(4_000_000, 5))
    x[:, 0] = x[:, :3].sum(axis=1) > 1500
    peaks = []
    with tempfile.NamedTemporaryFile() as table:
        np.savetxt(table.name, x, "%d", ",")
        for workers in 1, 2, 4, 8, 16:
            with tempfile.NamedTemporaryFile() as kibibytes:
                wrapper = "/usr/bin/time", "--append", "--output", kibibytes.name, "--format", "%M"
                select(["--input", table.name], "--keep", 2, workers=workers, wrapper=wrapper)
                peaks.append(max(map(int, kibibytes)) / 1024)
            print(f"memory, {workers} workers: {peaks[-1]:.0f} MiB")
    return peaks[-1] < peaks[0] / 8


def fashion() -> bool:
    train, test = (np.loadtxt(DATA / name, np.uint8, delimiter=",") for name in ("train.csv", "test.csv"))

    def accuracy(pixels: Sequence[int]) -> float:
        model = make_pipeline(PCA(whiten=True), LogisticRegression(max_iter=1000))  # whitened, it converges sooner
        return float(model.fit(train[:, 1:][:, pixels], train[:, 0]).score(test[:, 1:][:, pixels], test[:, 0]))

    reached = []
    for conductor in "genetic", "greedy":
        pixels, seconds = select(["--input", DATA / "train.csv"], "--keep", 30, "--conductor", conductor)
        reached.append(accuracy(pixels))
        print(f"coord-select, {conductor}: {reached[-1]:.2%} in {seconds:.0f} s")
    randoms = [accuracy(list(np.random.default_rng(seed).choice(784, 30, replace=False))) for seed in range(5)]
    print(f"30 random pixels, 5 draws: mean {statistics.mean(randoms):.2%}, best {max(randoms):.2%}")
    single = accuracy(list(np.argsort(-f_classif(train[:, 1:].astype(float), train[:, 0])[0])[:30]))
    print(f"the 30 best by one-column F score: {single:.2%}")
    return min(reached) > max(*randoms, single)


if __name__ == "__main__":
    cases = {"planted": planted, "categories": categories, "memory": memory, "fashion": fashion}
    outcomes = [cases[name]() for name in sys.argv[3:] or cases]
    sys.exit(not all(outcomes))

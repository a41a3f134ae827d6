"""The workers of test_lightgbm_train.py. Each trains on its share of a table, and compares with one process."""

import os
import pickle
import signal
import sys
import time
import unittest
import warnings
from pathlib import Path

import coordclient
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from coordclient.lightgbm import network, train
from coordclient.lightgbm._commits import digest_of_data
from coordclient.lightgbm._functions import describe_functions
from coordclient.lightgbm._share import encode, read_share

BASE = {"num_threads": 1, "verbosity": -1, "num_leaves": 8, "force_col_wise": True, "learning_rate": 0.3}
ROWS, ROUNDS = 3000, 8
UNEVEN, ONE_EMPTY = (0.1, 0.2, 0.7), (0.3, 0.3, 0.6)  # where the shares of four ranks are cut
expect = unittest.TestCase()  # the peer has no pytest


def table(seed):
    """Sorted by the first column, which the target follows."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(ROWS, 5))
    rows[:, 0] = np.sort(random.uniform(0, 10, ROWS))
    rows[:600, 4] = np.nan
    target = rows[:, 0] + 2 * np.sin(rows[:, 0]) + rows[:, 1] + random.normal(size=ROWS) / 2
    return rows, target, random.uniform(0.2, 3, ROWS)


X, Y, W = table(1)
VX, VY, VW = table(2)


def share(group, *arrays, cuts=UNEVEN):
    start, end = ([0, *(int(cut * ROWS) for cut in cuts), ROWS])[group.rank : group.rank + 2]
    return tuple(None if array is None else array[start:end] for array in arrays)


def alone(params, rows, labels, weight=None, sizes=None, rounds=ROUNDS, **options):
    return lightgbm.train(BASE | params, lightgbm.Dataset(rows, labels, weight=weight, group=sizes), rounds, **options)


def together(group, params, rows, labels, weight=None, cuts=UNEVEN, rounds=ROUNDS, **options):
    rows, labels, weight = share(group, rows, labels, weight, cuts=cuts)
    booster = train(group, BASE | params, rows, labels, weight=weight, num_boost_round=rounds, **options)
    texts = group.allgather(np.frombuffer(booster.model_to_string().encode(), np.uint8))
    assert (texts == texts[0]).all()
    return booster


def assert_same(ours, theirs, rows=VX, case=None):
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), rtol=1e-4, atol=1e-5, err_msg=str(case))


def assert_scores(ours, theirs, tolerance=1e-6, case=None):
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), tolerance, err_msg=f"{case} {list(ours)}")


def same_trees(group):
    # Across ranks LightGBM estimates a leaf's rows from its hessian, so a limit on them would act a little differently.
    free = {"min_data_in_leaf": 0, "min_sum_hessian_in_leaf": 5}
    counts = np.maximum(np.round(Y - 3), 0) * (X[:, 0] > 2.5)  # all 0 on the first two ranks
    classes = np.digitize(X[:, 0] + X[:, 1] / 4, [4, 8])
    for params, labels, weight, cuts in [
        ({}, Y, None, UNEVEN),
        ({"min_child_samples": 400}, Y, None, UNEVEN),
        ({"application": "mse", "reg_sqrt": True, **free}, Y, W, ONE_EMPTY),
        ({"objective": "huber", "boost_from_average": False}, Y, None, (1, 1, 1)),
        ({"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}, Y, None, UNEVEN),
        ({"colsample_bytree": 0.6, "seed": 5, "max_bin_by_feature": [200, 9, 20, 5, 30]}, Y, None, UNEVEN),
        ({"objective": "poisson", **free}, counts, W, UNEVEN),
        ({"objective": "tweedie", **free}, counts, None, UNEVEN),
        ({"objective": "xentropy", **free}, 1 / (1 + np.exp(5 - Y)), W, UNEVEN),
        ({"objective": "xentlambda", **free}, 1 / (1 + np.exp(5 - Y)), None, UNEVEN),
        ({"objective": "binary", "is_unbalance": True, **free}, Y > 7, W, UNEVEN),
        ({"objective": "multiclass", "num_class": 3, **free}, classes, None, UNEVEN),
        ({"objective": "multiclass", "num_class": 4, **free}, classes + 1, None, UNEVEN),  # no row has class 0
        ({"min_gain_to_split": 1e9}, Y, None, UNEVEN),
        ({"objective": "multiclassova", "num_class": 3, **free}, classes, None, UNEVEN),
        ({"objective": lambda scores, data: (scores - data.get_label(), np.ones(len(scores)))}, Y, None, ONE_EMPTY),
    ]:
        ours = together(group, params, X, labels, weight, cuts, rounds=4)
        assert_same(ours, alone(params, X, labels, weight, rounds=4), X, params)
    first = alone({}, X, Y)
    assert_same(together(group, {}, X, Y, init_model=first), alone({}, X, Y, init_model=first))
    slowing = [lightgbm.reset_parameter(learning_rate=lambda round: 0.5 / (1 + round))]
    assert_same(together(group, {}, X, Y, callbacks=slowing), alone({}, X, Y, callbacks=slowing))
    times = 1_700_000_000 + np.arange(ROWS).reshape(-1, 1)  # predict rounds an array of integers to float32
    assert_same(together(group, {}, times, Y), alone({}, times, Y), times)
    sparse = scipy.sparse.csr_matrix(np.where(X > 0.5, X, 0))
    assert_same(together(group, {}, sparse, Y, cuts=ONE_EMPTY), alone({}, sparse, Y), sparse)


def same_error(group):
    """Where rows are drawn at random, or a percentile lies between two rows."""
    for params, labels, weight in [
        ({"objective": "mae"}, lambda y: y, None),
        ({"objective": "quantile", "alpha": 0.9}, lambda y: y, W),
        ({"objective": "mape"}, lambda y: y + 5, None),
        ({"data_sample_strategy": "goss"}, lambda y: y, None),
        ({"subsample": 0.5, "subsample_freq": 1, "bin_construct_sample_cnt": 1000}, lambda y: y, None),
        ({"boosting": "rf", "subsample": 0.7, "subsample_freq": 1}, lambda y: y, None),
        ({"objective": "binary", "neg_bagging_fraction": 0.5, "bagging_freq": 1}, lambda y: y > 6, None),
    ]:
        params |= {"learning_rate": 0.15}
        ours = together(group, params, X, labels(Y), weight, rounds=30, valid=share(group, VX, labels(VY)))
        valid = {"valid_sets": [lightgbm.Dataset(VX, labels(VY))]}
        theirs = alone(params, X, labels(Y), weight, rounds=30, **valid)
        assert_scores(ours.best_score["valid_0"], theirs.best_score["valid_0"], 0.05, params)
    booster = together(group, {"objective": "quantile", "alpha": 0.8}, X, Y, rounds=30, valid=share(group, VX, VY))
    residuals = VY - booster.predict(VX)
    assert_scores(booster.best_score["valid_0"], {"quantile": np.maximum(0.8 * residuals, -0.2 * residuals).mean()})
    assert abs(np.mean(booster.predict(X) > Y) - 0.8) < 0.01


def metrics_alone(booster, params, labels, weight=None, sizes=None, feval=None):
    """What one process reports for this model on all the validation rows."""
    scores = booster.predict(VX, raw_score=True)
    data = lightgbm.Dataset(VX, labels, weight=weight, group=sizes, init_score=scores)
    return {name: value for _, name, value, _ in lightgbm.Booster(BASE | params, data).eval_train(feval)}


def metrics(group):
    def median_error(scores, data):
        return "median", np.median(np.abs(scores - data.get_label()) * data.get_weight()), False

    for params, labels, feval in [
        ({"metric": "rmse,mae,l2,huber,fair,mape,quantile"}, lambda y: y, median_error),
        ({"objective": "gamma", "metrics": ["gamma", "gamma_deviance", "poisson", "tweedie"]}, lambda y: y + 9, None),
        ({"objective": "binary", "metric": "binary,auc,binary_error,average_precision"}, lambda y: y > 6, None),
        ({"objective": "binary", "metric": ["auc"]}, lambda y: y > 6, None),
        ({"objective": "xentropy", "metric": ["xentropy", "xentlambda", "kldiv"]}, lambda y: (y + 9) / 30, None),
        ({"objective": "softmax", "num_class": 2, "metric": "multi_error,multi_logloss"}, lambda y: y > 6, None),
    ]:
        valid = {"held out": share(group, VX, labels(VY), VW, cuts=ONE_EMPTY)}
        booster = together(group, params, X, labels(Y), valid=valid, feval=feval)
        expected = metrics_alone(booster, params, labels(VY), VW, feval=feval)
        assert_scores(booster.best_score["held out"], expected)
    params = {"objective": "binary", "metric": "auc"}
    booster = together(group, params, X, Y > 6, valid=share(group, VX, VY > 6, cuts=ONE_EMPTY))
    assert_scores(booster.best_score["valid_0"], metrics_alone(booster, params, VY > 6))


def early_stopping(group):
    params, ours, theirs = {"learning_rate": 0.7}, {}, {}
    callbacks = [lightgbm.early_stopping(3), lightgbm.record_evaluation(theirs)]
    expected = alone(params, X, Y, rounds=99, valid_sets=[lightgbm.Dataset(VX, VY)], callbacks=callbacks)
    valid, callbacks = share(group, VX, VY), [lightgbm.early_stopping(3), lightgbm.record_evaluation(ours)]
    for booster in (
        together(group, params, X, Y, rounds=99, valid=valid, callbacks=callbacks),
        together(group, params, X, Y, rounds=99, valid=valid, callbacks=callbacks[:1] if group.rank == 2 else []),
        together(group, params | {"n_iter_no_change": 3, "n_estimators": 99}, X, Y, valid=[valid]),
    ):
        assert 3 < booster.best_iteration == expected.best_iteration == booster.num_trees() < 90
        assert_scores(booster.best_score["valid_0"], expected.best_score["valid_0"])
        assert pickle.loads(pickle.dumps(booster)).best_iteration == expected.best_iteration
    assert_scores(ours["valid_0"], theirs["valid_0"])


def ranking(group):
    """Queries of 7 rows, so every cut between two ranks goes through one."""
    ids, sizes = np.arange(ROWS) // 7, np.bincount(np.arange(ROWS) // 7)
    labels, valid_labels = (np.digitize(rows[:, 1] + rows[:, 2] / 2, [0, 1]) for rows in (X, VX))
    params = {"objective": "lambdarank", "metric": "ndcg,map", "eval_at": [1, 3], "min_data_in_leaf": 0}
    (own_ids,) = share(group, ids.astype(float if group.rank else str), cuts=ONE_EMPTY)
    valid = share(group, VX, valid_labels, VW, ids)
    booster = together(group, params, X, labels, cuts=ONE_EMPTY, groups=own_ids, valid=valid, rounds=2)
    assert_same(booster, alone(params, X, labels, sizes=sizes, rounds=2), X)
    expected = metrics_alone(booster, params, valid_labels, VW, sizes)
    assert len(expected) == 4
    assert_scores(booster.best_score["valid_0"], expected)


def shops():
    """Each rank sees other towns, and the first sees none."""
    towns = np.array([f"town {7 * number % 10}" for number in X[:, 0].astype(int)], object)
    towns[:300] = None
    frame = pd.DataFrame({"town": towns, "size": X[:, 1], "staff": np.arange(ROWS) % 5, "rent": X[:, 4]})
    return frame, Y + frame["staff"].to_numpy()


def frames(group):
    frame, labels = shops()
    whole = frame.astype({"town": "category"})
    expected = alone({}, whole, labels)
    own, own_labels = share(group, frame, labels)
    own = own.astype({"staff": ["int8", "float32", "Int64", "object"][group.rank]})
    batches = pa.Table.from_pandas(own.assign(y=own_labels), preserve_index=False).to_batches(200)
    fresh = frame[2000:].astype({"town": "category"})
    for data, label in (own.astype({"town": "category"}), pd.Series(own_labels)), (iter(batches), "y"):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            booster = train(group, BASE, data, label, valid=(own, own_labels), num_boost_round=ROUNDS)
        assert_scores(booster.best_score["valid_0"], {"l2": np.mean((expected.predict(whole) - labels) ** 2)}, 1e-5)
        for copy in booster, pickle.loads(pickle.dumps(booster)), lightgbm.Booster(model_str=booster.model_to_string()):
            assert_same(copy, expected, fresh)
        assert booster.feature_name() == list(frame)
    earlier = alone({}, frame[1500:].astype({"town": "category"}), labels[1500:])
    booster = train(group, BASE, own, own_labels, num_boost_round=30, init_model=earlier)
    np.testing.assert_allclose(booster.predict(fresh, num_iteration=ROUNDS), earlier.predict(fresh))
    assert np.std(booster.predict(whole) - labels) < 1.1 * np.std(expected.predict(whole) - labels)


def refusals(group):
    rows, labels = share(group, X, Y)
    frame, is_odd = pd.DataFrame(rows, columns=list("abcde")), group.rank == 2
    valid, noise = share(group, VX, VY), lambda *_: ("noise", group.rank, False)
    penalty = {"lambda_l2": 2 if is_odd else 1}
    two_classes, over_one = {"objective": "softmax", "num_class": 2}, (labels > 5) * (2 if is_odd else 1)
    ones, ranker = np.ones(len(labels)), {"objective": "lambdarank"}

    def graded(odd_label):
        return {"label": ones * (odd_label if is_odd else 1), "groups": np.arange(len(labels)) // 10}

    for message, params, changes in [
        ("seed is 1 on rank 1, but 0 on rank 0", {"random_state": group.rank}, {}),
        ("lambda_l2 is 3 on rank 2, but not set", {"reg_lambda": 3} if is_odd else {}, {}),
        ("num_iterations is 6 on rank 2", {}, {"num_boost_round": 5 + is_odd}),
        ("eta is 0.2 on rank 2", {}, {"callbacks": [lightgbm.reset_parameter(eta=[0.1 + is_odd / 10] * 100)]}),
        ("lambda_l2 is 2 on rank 2", {}, {"callbacks": [lambda env: env.model.reset_parameter(penalty)]}),
        ("only in its serial learner", {"linear_trees": True}, {}),
        ("voting chooses", {"tree": "voting"}, {}),
        ("use_quantized_grad", {"use_quantized_grad": True}, {}),
        ("with dart", {"objective": "l1", "boosting": "dart"}, {}),
        ("label holds text", {}, {"label": np.where(labels > 5, "yes", "no")}),
        ("rank 2: label is missing", {}, {"label": labels * (np.nan if is_odd else 1)}),
        ("rank 2: .* from 0 to 1, not 2", two_classes, {"label": over_one}),
        ("rank 2: .* from 0 to 1, not 2", two_classes, {"label": labels > 5, "valid": (rows, over_one)}),
        ("rank 2: poisson needs labels from 0", {"objective": "poisson"}, {"label": labels**2 * (1 - 2 * is_odd)}),
        ("rank 2: cross_entropy needs labels", {"objective": "xentropy"}, {"label": over_one}),
        ("rank 2: multiclassova needs labels from 0 to 1", two_classes | {"objective": "ovr"}, {"label": over_one}),
        ("rank 2: kullback_leibler needs labels", {"metric": "kldiv"}, {"label": over_one}),
        ("rank 2: the metric gamma needs labels above 0", {"objective": "gamma"}, {"label": ones - is_odd}),
        ("rank 2: lambdarank needs whole labels from 0 to 30, .* not 40", ranker, graded(40)),
        ("rank 2: lambdarank .* not 0.5", ranker, graded(0.5)),
        ("rank 2: ndcg needs whole labels from 0 to 2", {"objective": "xendcg", "label_gain": [0, 1, 3]}, graded(3)),
        ("labels run from 1 to 2.* map them to 0 and 1", {"objective": "binary"}, {"label": (labels > 5) + 1}),
        ("every training label is 0", {"objective": "binary"}, {"label": ones * 0}),
        ("every training label is 1", two_classes, {"label": ones}),
        ("nothing to split", {"min_data_in_leaf": ROWS}, {"num_boost_round": 2}),
        ("rank 2 gave weight, but rank 0 did not", {}, {"weight": labels**2 if is_odd else None}),
        ("not the queries' sizes", {}, {"groups": [len(rows)]}),
        ("fewer training queries", {}, {"groups": np.zeros(len(rows))}),
        ("rank 2: column 0 is 'e'", {}, {"data": frame[list("edcba")] if is_odd else frame}),
        ("column 'a' holds categories of text in rank 2", {}, {"data": frame.astype({"a": str}) if is_odd else frame}),
        ("rank 2's data has 4 columns", {}, {"data": rows[:, int(is_odd) :]}),
        ("no rank has any rows", {}, {"data": None, "label": None}),
        ("no rank has any rows of the validation set", {}, {"valid": ([], [])}),
        ("valid is .* on rank 2", {}, {"valid": None if is_odd else valid}),
        ("noise differs between ranks", {}, {"valid": valid, "feval": noise}),
        (
            "cannot compute the metric auc_mu",
            two_classes | {"metric": "auc_mu"},
            {"label": labels > 5, "valid": (valid[0], valid[1] > 5)},
        ),
    ]:
        with expect.assertRaisesRegex(ValueError, message):
            train(group, BASE | params, **{"data": rows, "label": labels} | changes)


def network_reports(group):
    def run(params, rows, labels):
        with network(group) as added:
            lightgbm.train(BASE | params | added, lightgbm.Dataset(rows, labels), 2)

    shuffled = X[group.rank :: 4], Y[group.rank :: 4]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run({"num_threads": 1, "verbose": -1 - group.rank}, *shuffled)
    with expect.assertWarnsRegex(RuntimeWarning, "outside rank .'s range of column"):
        run({}, *share(group, X, Y))
    with expect.assertWarnsRegex(RuntimeWarning, "seed is 1 on rank 1"):
        run({"seed": group.rank}, *shuffled)
    frame, labels = share(group, *shops())
    for message, params, data in [
        ("column 0 is 'town' with .* categories", {}, (frame.astype({"town": "category"}), labels)),
        ("rank 1 has no rows", {}, share(group, X, Y, cuts=ONE_EMPTY)),
        ("only in its serial learner", {"linear_tree": True}, shuffled),
    ]:
        with expect.assertRaisesRegex(ValueError, message):
            run(params, *data)


def digests(group):
    """What a commit knows its data by. Every variant has the same values, in other places."""
    table, held = np.where(X > 0.5, X, 0), np.arange(ROWS) % 5

    def digest(form, rows=table, labels=Y, is_held=held == 0, order=np.s_[:], cuts=UNEVEN):
        rows, labels, is_held = share(group, rows[order], labels[order], is_held[order], cuts=cuts)
        sets = [read_share(form(rows[chosen]), labels[chosen]) for chosen in (~is_held, is_held)]
        return digest_of_data(group, *encode(group, sets, {}, None))

    for form in np.float32, scipy.sparse.csr_matrix, pd.DataFrame:
        first = digest(form)
        assert digest(form, order=np.s_[::-1], cuts=ONE_EMPTY) == first
        assert digest(form, is_held=held == 1) != first
        assert digest(form, rows=table[:, ::-1]) != first
        assert digest(form, labels=np.roll(Y, 5)) != first
    assert digest(lambda rows: pd.DataFrame(rows, columns=list("abcde"))) != digest(pd.DataFrame)


def functions(group):
    """What a commit knows the program's functions by."""
    source = """
import argparse, functools, lightgbm, numpy as np
COST, args, TABLE = {cost}, argparse.Namespace(alpha={alpha}, output={output!r}), {{"weights": np.array([{weight}])}}
def penalty(errors): return errors {sign} COST
class Loss:
    def __init__(self, power): self.power = power
    def raised(self, errors): return errors**self.power
    def __call__(self, scores, data, shift): return self.raised(penalty(scores)) * args.alpha * TABLE["weights"]
def scaled(factor): return lambda scores, data: ("m", factor, False)
def report(env): print(args.output, env.{field})
given = functools.partial(Loss({power}), shift={shift}), [scaled({factor})], [
    lightgbm.early_stopping({patience}), lightgbm.reset_parameter(eta=lambda i: {eta}), report,
    lightgbm.log_evaluation({period})]
"""
    numbers = "cost", "alpha", "weight", "power", "shift", "factor", "patience", "eta"
    first = dict.fromkeys(numbers, 1) | {"sign": "*", "field": "iteration", "output": "a", "period": 1}

    def described(**changes):
        program = {"__name__": "program"}
        exec(source.format(**first | changes), program)
        return describe_functions(*program["given"])

    assert described(output="b", period=2) == described()
    for name, value in [*((name, 2) for name in numbers), ("sign", "+"), ("field", "model")]:
        assert described(**{name: value}) != described(), name


def interrupted(group, folder, *deaths):
    """Trains on the job's input. For each of `deaths`, "RANK:ROUND" or "1:end", that rank is killed then, once."""
    numbers, history, rounds = np.loadtxt(group.reader(), delimiter=",", ndmin=2), {}, []

    def die_at(moment):
        mark = Path(folder, f"{group.rank}:{moment}")
        if mark.name in deaths and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def die(env):
        rounds.append(env.iteration)
        die_at(env.iteration)
        if "1:end" in deaths:
            time.sleep(0.001)  # a round outlasts --checkpoint-interval, so the last commit is written

    callbacks = [die, lightgbm.early_stopping(int(os.environ["PATIENCE"])), lightgbm.record_evaluation(history)]
    rows, labels = numbers[:, 1:], numbers[:, 0]
    options = {"valid": (rows[:50] * 0.9, labels[:50]), "num_boost_round": 1000, "callbacks": callbacks}
    booster = train(group, BASE | {"learning_rate": 0.1}, rows, labels, **options)
    if "1:end" in deaths:
        group.barrier()
        die_at("end")
        group.barrier()  # it fails, so rank 0 is replaced too, and the job goes back to its checkpoint
    checksum = booster.predict(np.abs(VX[:, 1:4])).sum()
    first_round = rounds[0] if rounds else "none"
    print(f"model {booster.best_iteration} {len(history['valid_0']['l2'])} {checksum:.3f} from round {first_round}")


with coordclient.join() as group:
    if sys.argv[1] == "interrupted":
        interrupted(group, *sys.argv[2:])
    else:
        for name in sys.argv[1:]:
            globals()[name](group)
            print("passed", name)

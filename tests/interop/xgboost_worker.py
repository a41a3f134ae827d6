"""The workers of test_xgboost.py. Every rank makes the same table, and keeps its share of the rows."""

import json
import os
import signal
import sys
from unittest import mock

import coordclient
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import xgboost
from coordclient.xgboost import train

ROUNDS = 8


def table(rows, seed):
    """Sorted by the label, so that ranks see different classes, and only the last sees the town "Aden"."""
    random = np.random.default_rng(seed)
    towns = {"Aden": 9, "Bonn": 0, "Cork": 2, "Doha": 1}
    data = pd.DataFrame({"a": random.normal(size=rows), "b": random.integers(0, 9, rows)})
    data["town"] = random.choice(list(towns), rows, p=[0.1, 0.3, 0.3, 0.3])
    label = (data.a + data.b / 4 + data.town.map(towns) + random.normal(size=rows)).to_numpy()
    order = np.argsort(label)
    return data.iloc[order].reset_index(drop=True), label[order]


DATA, LABEL = table(3000, 1)
VALID, VALID_LABEL = table(1000, 2)


def share(group, values, tenths=(0, 0, 3, 6, 10)):
    """Rank 0 has no rows."""
    return values[len(values) * tenths[group.rank] // 10 : len(values) * tenths[group.rank + 1] // 10]


def valid_share(group, values):
    """Rank 2 has no rows."""
    return share(group, values, (0, 2, 5, 5, 10))


def matrix(data, *label, **fields):
    return xgboost.DMatrix(data.astype({"town": "category"}), *label, enable_categorical=True, **fields)


def cubic_mean(predictions, rows):
    return "cubic", float(np.mean(np.abs(predictions - rows.get_label()) ** 3) ** (1 / 3))


def squared_error(predictions, rows):
    return predictions - rows.get_label(), np.ones_like(predictions)


def classes(*bounds):
    return lambda label: np.digitize(label, bounds)


def compare(group, params, target=lambda label: label, ranking=False, weighted=False, **options):
    """The reported metrics are those of one process that evaluates the model, and near those of its own model."""
    data, valid = DATA, VALID
    fields, valid_fields = {"label": target(LABEL)}, {"label": target(VALID_LABEL)}
    if weighted:
        fields["weight"], valid_fields["weight"] = 1.0 + DATA.b.to_numpy(), 1.0 + VALID.b.to_numpy()
    if ranking:
        data, valid = DATA.sample(frac=1, random_state=1), VALID.sample(frac=1, random_state=1)
        fields = {"label": fields["label"][data.index], "qid": np.arange(len(data)) // 10}
        valid_fields = {"label": valid_fields["label"][valid.index], "qid": np.arange(len(valid)) // 10}
    own = {name.replace("qid", "groups"): share(group, values) for name, values in fields.items()}
    own_valid = [
        valid_share(group, valid_fields[name]) if name in fields else None for name in ("label", "weight", "qid")
    ]
    own_valid.insert(0, valid_share(group, valid))
    ours, alone, again = {}, {}, {}
    options["num_boost_round"] = ROUNDS
    booster = train(group, params, share(group, data), **own, valid=own_valid, evals_result=ours, **options)
    if group.rank:
        return None
    options |= {"evals": [(matrix(valid, **valid_fields), "valid_0")], "verbose_eval": False}
    xgboost.train(params, matrix(data, **fields), evals_result=alone, **options)
    options["num_boost_round"] = 1  # a round that learns nothing, to evaluate the model
    xgboost.train(params | {"eta": 0}, matrix(data, **fields), xgb_model=booster, evals_result=again, **options)
    return [{name: scores[-1] for name, scores in each["valid_0"].items()} for each in (ours, again, alone)]


def objectives(group):
    binary = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss", "aucpr"]}
    several = {"objective": "multi:softprob", "num_class": 3, "eval_metric": ["mlogloss", "auc"]}
    ranking = {"objective": "rank:ndcg", "eval_metric": ["auc", "ndcg@3"]}
    return {
        "squared": compare(group, {}),
        "absolute": compare(group, {"objective": "reg:absoluteerror"}),
        "quantile": compare(group, {"objective": "reg:quantileerror", "quantile_alpha": 0.95}, weighted=True),
        "two targets": compare(group, {}, lambda label: np.c_[label, label**2]),
        "two classes": compare(group, binary, classes(2), weighted=True),
        "three classes": compare(group, several, classes(1, 3)),
        "ranking": compare(group, ranking, classes(1, 3), ranking=True),
        "custom": compare(group, {"base_score": 0}, obj=squared_error, custom_metric=cubic_mean),
    }


class StopOnOneRank(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        model.predict(matrix(VALID))  # XGBoost would make this a collective
        return epoch == 2


def forms(group):
    data, label, found = share(group, DATA), share(group, LABEL), {}
    history, stopping = {}, xgboost.callback.EarlyStopping(rounds=3)
    valid = valid_share(group, VALID), valid_share(group, VALID_LABEL > 2)
    params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"], "nthread": 1 + group.rank % 2}
    booster = train(
        group, params, data, label > 2, valid=valid, num_boost_round=99, callbacks=[stopping], evals_result=history
    )
    found["stopping"] = booster.num_boosted_rounds(), booster.best_iteration, history["valid_0"]["auc"]
    found["stopped"] = train(
        group, {}, data, label, callbacks=[StopOnOneRank()] * (group.rank == 2)
    ).num_boosted_rounds()

    fresh = matrix(pd.DataFrame({"a": 0.0, "b": 4, "town": ["Cork", "Doha"]}))  # its codes are 0 and 1
    with_null = data.assign(b=data.b.where(data.index != 2999))  # floats on the last rank, integers on the others
    frames = {"own categories": with_null.astype({"town": "category"}), "arrow": pa.table(data.reset_index(drop=True))}
    found["fresh"] = {
        name: train(group, {"max_depth": 4}, each, label).predict(fresh).tolist() for name, each in frames.items()
    }

    numbers = np.c_[DATA.a, DATA.town == "Aden"]
    own = share(group, numbers) if len(label) else None
    sparse = None if own is None else scipy.sparse.csr_matrix(own)
    found["matrices"] = [
        float(train(group, {}, each, label).inplace_predict(np.ones((1, 2)))[0]) for each in (own, sparse)
    ]
    return found


def mistakes(group):
    data, label, is_odd = share(group, DATA), share(group, LABEL), group.rank == 2

    def error(params, label=label, **options):
        try:
            train(group, params, data, label, **options)
        except ValueError as error:
            return str(error)

    found = [
        error({"seed": group.rank}),
        error({"max_depth": 3} if is_odd else {}),
        error({}, num_boost_round=5 + is_odd),
        error({}, label[1:] if is_odd else label),
        error({}, label * np.nan if is_odd else label),
        error({}, weight=np.ones(len(label)) if is_odd else None),
        error({}, "price"),
        error({"objective": "rank:pairwise"}, groups=np.arange(len(label)) // 10),
        error({}, valid=(None, None)),
        error([("eval_metric", "mae"), ("eval_metric", "rmse")]),
        error({"booster": "gblinear"}),
        error({"objective": "survival:cox"}),
        error({"objective": "reg:squared"}),
        error({"objective": "binary:logistic"}, (label > 2) * (1 + is_odd)),
        error({"objective": "multi:softprob", "num_class": 2}, (label > 2) + 1),
        error({"objective": "reg:gamma"}, np.full(len(label), 1 - is_odd)),
        error({"objective": "rank:ndcg"}, np.full(len(label), 40 * is_odd), groups=data.index // 10),
        error({"objective": "multi:softprob", "num_class": 2}, label > 2, valid=(data, (label > 2) * (1 + is_odd))),
    ]
    with mock.patch("xgboost.__version__", "3.2.0"):
        return [*found, error({})]


def everything(group):
    """It ends with a failure within XGBoost's round, on one rank."""
    found = {"objectives": objectives(group), "forms": forms(group), "mistakes": mistakes(group)}
    print(json.dumps(found), flush=True)
    objective = mock.Mock(side_effect=RuntimeError("no gradient")) if group.rank == 3 else squared_error
    train(group, {}, share(group, DATA), share(group, LABEL), obj=objective)


def victim_objective(group, marker, number):
    """Rank 2 gets the signal in its fourth round, once in the job, while the others go into XGBoost's allreduce."""
    rounds = iter(range(ROUNDS))

    def objective(predictions, rows):
        if next(rounds) == 3 and group.rank == 2 and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), getattr(signal, number))
        return squared_error(predictions, rows)

    return objective


def struck(group, *fault):
    options = {"num_boost_round": ROUNDS, "obj": victim_objective(group, *fault)}
    return train(group, {}, share(group, DATA), share(group, LABEL), **options).num_boosted_rounds()


def recovering(group, *fault):
    while True:
        group.recover()
        try:
            return struck(group, *fault)
        except coordclient.Error as error:
            print(error, file=sys.stderr)


if __name__ == "__main__":
    with coordclient.join() as job:
        print(json.dumps(globals()[sys.argv[1]](job, *sys.argv[2:])))

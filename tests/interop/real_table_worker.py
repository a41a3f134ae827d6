"""The worker of test_real_table.py: LEARNER TRAINING_FILE TEST_FILE.

It trains on its share of the job's input. Then one rank a task trains a plain model on the whole file, without
coordclient, and prints both models' errors on the test rows.
"""

import io
import json
import sys

import coordclient
import numpy as np
import pandas as pd

ROUNDS = 30
CUTS = ["Fair", "Good", "Very Good", "Premium", "Ideal"]
OBJECTIVES = {
    "lightgbm": {"regression": "regression", "two classes": "binary", "several classes": "multiclass"},
    "xgboost": {
        "regression": "reg:squarederror",
        "two classes": "binary:logistic",
        "several classes": "multi:softprob",
    },
}


def features_and_label(task, table):
    if task == "regression":
        return table.drop(columns="price"), np.log(table.price)
    cut = table.cut.map(CUTS.index)
    return table.drop(columns="cut"), (cut == 4).astype(int) if task == "two classes" else cut


def error(task, predictions, label):
    """RMSE, or log loss."""
    if task == "regression":
        return float(np.sqrt(np.mean((predictions - label) ** 2)))
    chances = np.c_[1 - predictions, predictions] if task == "two classes" else predictions
    return float(-np.mean(np.log(chances[np.arange(len(label)), label])))


def with_categories(data):
    return data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), "category"))


def lightgbm_predictions(params, booster, data, label, test):
    import lightgbm

    alone = lightgbm.train(params, lightgbm.Dataset(data, label), ROUNDS)
    return booster.predict(test), alone.predict(test)


def xgboost_predictions(params, booster, data, label, test):
    import xgboost

    alone = xgboost.train(params, xgboost.DMatrix(data, label, enable_categorical=True), ROUNDS)
    return booster.inplace_predict(test), alone.inplace_predict(test)


def main(learner, training_file, test_file):
    trained = []
    with coordclient.join() as group:
        reader, rank = group.reader(), group.rank
        share = pd.read_csv(io.BytesIO(b"\n".join([reader.header, *reader])))
        train = getattr(coordclient, learner).train
        for task, objective in OBJECTIVES[learner].items():
            params = {"objective": objective, "learning_rate": 0.2, "verbosity": -1 if learner == "lightgbm" else 0}
            params |= {"num_class": len(CUTS)} if task == "several classes" else {}
            booster = train(group, params, *features_and_label(task, share), num_boost_round=ROUNDS)
            trained.append((task, params, booster))
    for task, params, booster in trained[rank : rank + 1]:
        data, label = features_and_label(task, pd.read_csv(training_file))
        test, truth = features_and_label(task, pd.read_csv(test_file))
        predict = lightgbm_predictions if learner == "lightgbm" else xgboost_predictions
        both = predict(params, booster, with_categories(data), label, with_categories(test))
        print(json.dumps({task: [error(task, predictions, truth) for predictions in both]}))


main(*sys.argv[1:])

"""Fits one peer to one table, and prints its test error. It needs nothing of hpsearch."""

import sys
from functools import partial


def catboost(train, test, label, task, seconds, scratch):
    """With its defaults, and no time limit."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    columns = train.drop(columns=label).select_dtypes(exclude="number").columns
    x, test_x = (
        rows.drop(columns=label).fillna(dict.fromkeys(columns, "")).astype(dict.fromkeys(columns, str))
        for rows in (train, test)
    )
    kind = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = kind(cat_features=list(columns), verbose=0, train_dir=scratch).fit(x, train[label])
    return model.predict(test_x) if task == "regression" else model.predict_proba(test_x)


def autogluon(train, test, label, task, seconds, scratch, presets=None):
    from autogluon.tabular import TabularPredictor

    metric = "root_mean_squared_error" if task == "regression" else "log_loss"
    model = TabularPredictor(
        label, problem_type=task, eval_metric=metric, path=f"{scratch}/models", verbosity=0
    )
    model.fit(train, time_limit=seconds, presets=presets)
    if task == "regression":
        return model.predict(test)
    return model.predict_proba(test)[sorted(train[label].unique())]


PEERS = {
    "catboost": catboost,
    "autogluon": autogluon,
    "autogluon-best": partial(autogluon, presets="best_quality"),
}


def main(peer, table, label, task, seconds, scratch):
    import pandas as pd
    from sklearn.metrics import log_loss, root_mean_squared_error

    train, test = (pd.read_csv(f"{table}/{role}.csv.gz") for role in ("train", "test"))
    predictions = PEERS[peer](train, test, label, task, int(seconds), scratch)
    if task == "regression":
        print(root_mean_squared_error(test[label], predictions))
    else:
        print(log_loss(test[label], predictions, labels=sorted(train[label].unique())))


if __name__ == "__main__":
    main(*sys.argv[1:])

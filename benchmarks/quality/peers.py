"""Fits one peer to one table, and writes its test error to a file. It needs nothing of hpsearch."""

import json
import sys
from functools import partial
from pathlib import Path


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


def lightgbm(train, test, label, task, seconds, scratch):
    """With its defaults, and its own splits on categories."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    columns = train.drop(columns=label).select_dtypes(exclude="number").columns
    x, test_x = (
        rows.drop(columns=label).astype(dict.fromkeys(columns, "category")) for rows in (train, test)
    )
    model = (LGBMRegressor if task == "regression" else LGBMClassifier)(verbose=-1).fit(x, train[label])
    return model.predict(test_x) if task == "regression" else model.predict_proba(test_x)


def linear(train, test, label, task, seconds, scratch):
    """Ridge or logistic regression, on standardised numbers and an indicator for each common category."""
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=200),
    )
    model = make_pipeline(columns, Ridge() if task == "regression" else LogisticRegression(max_iter=1000))
    model.fit(train.drop(columns=label), train[label])
    return (model.predict if task == "regression" else model.predict_proba)(test.drop(columns=label))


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
    "lightgbm": lightgbm,
    "linear": linear,
}


def main(peer, table, entry, seconds, scratch):
    import pandas as pd
    from sklearn.metrics import log_loss, root_mean_squared_error

    about = json.loads(entry)
    label, task, codes = about["label"], about["task"], dict.fromkeys(about.get("codes", ()), str)
    train, test = (pd.read_csv(f"{table}/{role}.csv.gz", dtype=codes) for role in ("train", "test"))
    for rows in (train, test):
        for name in about.get("dates", ()):
            rows[name] = pd.to_datetime(rows[name]).dt.as_unit("s").astype("int64")
    predictions = PEERS[peer](train, test, label, task, int(seconds), scratch)
    if task == "regression":
        error = root_mean_squared_error(test[label], predictions)
    else:
        error = log_loss(test[label], predictions, labels=sorted(train[label].unique()))
    Path(scratch, "error").write_text(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])

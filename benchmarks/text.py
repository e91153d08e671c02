"""Test accuracy on a column of text, beside TF-IDF with logistic regression on the same rows.

    python benchmarks/text.py TRAIN.csv TEST.csv [--text text] [--label label] [--trials 11]

The baseline's terms and penalty are chosen on a fifth of the training rows, and it is then fitted on all.
"""

import argparse
import tempfile
import time

import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union

import hpsearch

WORDS = TfidfVectorizer(sublinear_tf=True)
PAIRS = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2, max_features=100_000)
NGRAMS = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(3, 5), max_features=50_000)
TERMS = {"words": WORDS, "words and pairs": PAIRS, "words, pairs and n-grams": make_union(PAIRS, NGRAMS)}


def baseline(train: pl.DataFrame, test: pl.DataFrame) -> tuple[float, str]:
    fitted, held_out = train_test_split(train, test_size=0.2, random_state=0)
    scores = {}
    for name, terms in TERMS.items():
        x, held_out_x = terms.fit_transform(fitted["text"]), terms.transform(held_out["text"])
        for c in (1, 10, 100):
            model = LogisticRegression(C=c, max_iter=300).fit(x, fitted["label"])
            scores[name, c] = model.score(held_out_x, held_out["label"])
    name, c = max(scores, key=scores.get)
    model = make_pipeline(TERMS[name], LogisticRegression(C=c, max_iter=300))
    return model.fit(train["text"], train["label"]).score(test["text"], test["label"]), f"{name}, C = {c}"


def search(train: pl.DataFrame, test: pl.DataFrame, trials: int) -> tuple[float, str]:
    space = {"data": {"train": train, "label": "label"}, "objective": "accuracy"}
    with tempfile.TemporaryDirectory() as output:
        model = hpsearch.run(space, trials=trials, workers=1, output=output).model
        return (model.predict(test)["prediction"] == test["label"]).mean(), f"{trials} trials"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs=2)
    parser.add_argument("--text", default="text")
    parser.add_argument("--label", default="label")
    parser.add_argument("--trials", type=int, default=11)
    options = parser.parse_args()
    train, test = (
        pl.read_csv(path, infer_schema=False).select(text=options.text, label=options.label).fill_null("")
        for path in options.files
    )
    for name, method in ("hpsearch", lambda *both: search(*both, options.trials)), ("TF-IDF", baseline):
        started = time.perf_counter()
        accuracy, detail = method(train, test)
        print(f"{name}: {accuracy:.4f} ({detail}), {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()

"""with_lightgbm.py fit | predict | explain | evaluate | compare TABLE"""

import sys

import lightgbm
import numpy as np
import pandas

CATEGORIES = ("c3", "c12", "c60", "c2000")


def read(file):
    frame = pandas.read_csv(file, dtype=dict.fromkeys(CATEGORIES, "category"), parse_dates=["at"])
    return frame.drop(columns="y").astype({"at": "int64"}), frame["y"].to_numpy()


def main(action, file):
    rows, labels = read(file)
    if action == "fit":
        lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, labels)).save_model("lightgbm.txt")
        return

    def predictions():
        return lightgbm.Booster(model_file="lightgbm.txt").predict(rows, pred_contrib=action == "explain")

    def scores(errors):
        return np.array([np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors))])

    if action == "evaluate":
        print(scores(predictions() - labels))
    elif action == "compare":
        one, other, random = predictions() - labels, predictions() - labels, np.random.default_rng(0)
        resamples = (random.integers(len(labels), size=len(labels)) for _ in range(200))
        print(np.std([scores(one[each]) - scores(other[each]) for each in resamples], axis=0))
    else:
        pandas.DataFrame(predictions()).to_csv("out.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""with_estimator.py TABLE"""

import pickle
import sys
from pathlib import Path

import pandas

from hpsearch.sklearn import SearchRegressor

frame = pandas.read_csv(sys.argv[1])
estimator = SearchRegressor(trials=3, random_state=0).fit(frame.drop(columns="y"), frame["y"])
Path("estimator.pickle").write_bytes(pickle.dumps(estimator))

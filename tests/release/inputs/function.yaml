# An Optuna objective under the default methods, with None as a choice, an attribute and a file.
function: tune.py:objective
study: {trials: 8, workers: 1}

"""with_optuna.py search TRIALS | list"""

import sys

import optuna
from objective import objective

if sys.argv[1] == "search":
    optuna.create_study(storage="sqlite:///optuna.db").optimize(objective, int(sys.argv[2]))
else:
    for trial in optuna.load_study(study_name=None, storage="sqlite:///optuna.db").trials:
        print(trial.number, trial.value, trial.params)

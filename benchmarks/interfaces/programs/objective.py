"""A trial that costs nothing."""


def objective(trial):
    return (trial.suggest_float("x", -10, 10) - 2) ** 2 + trial.suggest_int("n", 0, 9)

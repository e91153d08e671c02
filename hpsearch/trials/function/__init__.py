"""An Optuna `objective(trial)` as the trial."""

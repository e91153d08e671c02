"""The study in Optuna's tables, and the folders beside it."""

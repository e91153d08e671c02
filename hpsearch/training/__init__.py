"""Keras: the epoch loop, its strategies and its checkpoints. No Optuna."""

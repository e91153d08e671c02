"""Keras: the network, the epoch loop and one trial of training. No Optuna."""

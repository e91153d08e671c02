"""Training with Keras: the epoch loop, strategies, checkpoints and groups of hosts."""

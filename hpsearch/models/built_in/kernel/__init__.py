"""Kernel networks: radial units under a learned distance, on the training rows or at drawn points.

The distance is learned as a Gaussian process's, and the output layer is solved for, not trained.
"""

"""Kernel networks: one radial unit for each training row, under a learned distance.

The distance is learned as a Gaussian process's, and the output layer is solved for, not trained.
"""

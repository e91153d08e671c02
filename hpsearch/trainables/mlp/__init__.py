"""The built-in network: a multilayer perceptron for tables."""

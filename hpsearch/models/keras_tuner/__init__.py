"""Trains the model that `model` names, on a table or on what `data.loader` returns."""

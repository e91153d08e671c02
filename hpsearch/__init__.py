"""From a table and a search space to a trained, exported Keras model."""

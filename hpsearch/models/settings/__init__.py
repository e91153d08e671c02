"""The sections of a space file that describe a Keras model."""

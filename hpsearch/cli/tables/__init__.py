"""The commands that only tables and Keras models have."""

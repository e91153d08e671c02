"""The Keras models that hpsearch trains itself, and their export."""

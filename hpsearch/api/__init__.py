"""The wiring of data, study, workers and export. Nothing here loads TensorFlow in the calling process."""

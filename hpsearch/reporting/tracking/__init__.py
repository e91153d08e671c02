"""MLflow, Pub/Sub and TensorBoard. Each tracker runs in a process of its own, behind `tracker.Tracker`."""

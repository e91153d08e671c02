"""What is predicted: a `Task` for each kind of label, listed in `registry`."""

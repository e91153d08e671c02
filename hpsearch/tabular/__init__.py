"""Tables: reading them, their columns, labels and metrics."""

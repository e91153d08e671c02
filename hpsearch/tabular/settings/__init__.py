"""The `data` section of a space file."""

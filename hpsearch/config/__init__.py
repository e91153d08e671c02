"""The space file, as validated and immutable settings."""

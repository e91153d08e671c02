"""The `hpsearch` command."""

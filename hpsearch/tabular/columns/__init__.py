"""What is learned from: a `ColumnKind` for each kind of column, listed in `registry`."""

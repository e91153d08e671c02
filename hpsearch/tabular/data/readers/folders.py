"""Tells a folder's data from the files that its writer keeps beside them."""

import re

_NEVER_DATA = re.compile(r"(^|/)((\.|~\$|_SUCCESS)[^/]*|_[^/.]*)$")
"""Hidden files, Excel's locks, and markers such as `_metadata` and `_committed_1`."""
_HIDDEN = re.compile(r"(^|/)[_.]")


def data_files(paths: list[str]) -> list[str]:
    """The paths are relative to the folder, or to the part of a glob that has no wildcard."""
    visible = [path for path in paths if not _HIDDEN.search(path)]
    # Parquet's writers keep such names for themselves, `_temporary/` too. Elsewhere, `_2024.csv` is data.
    is_parquet = any(path.endswith((".parquet", ".parq", ".pq")) for path in visible)
    return [path for path in (visible if is_parquet else paths) if not _NEVER_DATA.search(path)]

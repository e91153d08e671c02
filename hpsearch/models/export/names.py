"""Names for columns that Keras, SavedModel, LiteRT and ONNX all keep as they are."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import count

from hpsearch.base.objective import Array
from hpsearch.tabular.data.encoding import Encoding

Columns = Mapping[str, Array]
"""Inputs or outputs, by name."""
_RESERVED = {"prediction", "probabilities", "self", "network", *(word.lower() for word in keyword.kwlist)}
_SAFE = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")


def input_names(encoding: Encoding) -> dict[str, str]:
    """Column -> input name. A column keeps its own name where that is safe and unique in any letter case."""
    columns = [feature.column for feature in encoding.features]
    taken = _RESERVED | ({"lower", "upper"} if encoding.label.gives_intervals else set())
    names, suffixes = {}, dict[str, Iterator[int]]()
    for column in sorted(columns, key=lambda column: not _SAFE.fullmatch(column)):
        name = stem = column if _SAFE.fullmatch(column) else _simplified(column)
        unused = suffixes.setdefault(stem, count(2))  # In another alphabet, every column may have one stem.
        while name.lower() in taken:
            name = f"{stem}_{next(unused)}"
        taken.add(name.lower())
        names[column] = name
    return {column: names[column] for column in columns}


def _simplified(column: str) -> str:
    unaccented = unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode()
    words = "_".join(re.findall(r"[A-Za-z0-9]+", unaccented))[:90]
    return words if words[:1].isalpha() else f"column_{words}".rstrip("_")

"""Reads rows for a trained model, the way its training rows were read."""

from typing import Any

from hpsearch.data.coded import as_input
from hpsearch.data.encoding import Encoding
from hpsearch.data.examples import Examples
from hpsearch.data.table import parse, parse_labels, read_files
from hpsearch.spec.sources import as_rows


def read_examples(source: Any, encoding: Encoding, *, labelled: bool) -> Examples:
    frame = read_files(as_rows(source))
    inputs = {f.column: as_input(parse(frame[f.column], f.is_text)) for f in encoding.features}
    return Examples(inputs, parse_labels(frame[encoding.label.column], encoding.label) if labelled else None)

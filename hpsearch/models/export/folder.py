"""The files that the export of a Keras model adds to its folder."""

from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError
from hpsearch.storage.export_folder import damage_in, read_info
from hpsearch.tabular.data.encoding import Encoding

DIAGNOSTICS_FILE = "diagnostics.json"
ENCODING_FILE = "assets/encoding.json"


def read_folder(folder: Path) -> tuple[Path, dict[str, Any], Encoding]:
    """As `read_info`, with the encoding of a Keras model."""
    found, info = read_info(folder)
    if info.get("formats") == []:
        raise InputError(
            f"{found}: it holds the files that your own code left, which only that code can load."
        )
    with damage_in(found / ENCODING_FILE):
        return found, info, Encoding.model_validate_json((found / ENCODING_FILE).read_bytes())

"""A name in a Python file, written `file.py:name`. Nothing here runs the file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from hpsearch.errors import KeyPath, SettingError
from hpsearch.spec.section import Text


@dataclass(frozen=True)
class Code:
    file: Path
    name: str

    def __str__(self) -> str:
        """Without the folder, which differs from machine to machine."""
        return f"{self.file.name}:{self.name}"

    def digest(self, key: KeyPath) -> str:
        """Of the file's text. `key` is the setting to blame when it cannot be read."""
        try:
            return hashlib.sha256(self.file.read_bytes()).hexdigest()[:12]
        except OSError as error:
            raise SettingError(key, f"{self.file} cannot be read: {error.strerror}.") from None


def _parse(given: Any) -> Code:
    if isinstance(given, Code):
        return given
    file, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"expected a Python file and a name in it, such as model.py:build; got {given!r}.")
    folder = given.folder if isinstance(given, Text) else Path.cwd()
    return Code((folder / Path(file).expanduser()).resolve(), name)


CodeName = Annotated[
    Code,
    PlainValidator(_parse),
    PlainSerializer(lambda code: f"{code.file}:{code.name}"),
    WithJsonSchema({"type": "string", "pattern": r"\.py:\w+$"}),
]

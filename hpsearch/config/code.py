"""The user's code: `file.py:name`, or from Python the object itself. Nothing here runs a file."""

import hashlib
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import cloudpickle
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from hpsearch.base.errors import KeyPath, SettingError
from hpsearch.config.contents import digest_of_code, digest_of_values
from hpsearch.config.section import Text


@dataclass(frozen=True)
class Code:
    file: Path
    name: str
    pickled: bytes | None = field(default=None, repr=False)
    """The object itself. `file` is then where it was defined, which may be a notebook's cell."""
    source: str = field(default="", repr=False)
    """Of that object, or a digest of its bytecode where Python has no source."""
    bound_as: str = field(default="", repr=False)
    """The object's qualified name and a digest of its values, if it has any."""
    behaviour: str = field(default="", repr=False)
    """A digest of the object's bytecode, and of the helpers and the global values that it uses."""
    arguments: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """`sys.argv` of the program that gave the object."""
    script: str | None = field(default=None, repr=False, compare=False)
    """That program's file."""

    pinned: Mapping[Path, bytes] = field(default_factory=dict, repr=False, compare=False)
    """The file and the modules that it imports, as they were when the run started."""

    def __str__(self) -> str:
        """Without the folder, which differs from machine to machine."""
        return self.name if self.pickled else f"{self.file.name}:{self.name}"

    @property
    def identity(self) -> str:
        """Differs for another program, such as a closure over other data, and not for an edit of this one."""
        return self.bound_as or str(self)

    def text(self) -> bytes:
        return self.pinned[self.file] if self.pinned else self.file.read_bytes()

    def digest(self, key: KeyPath) -> str:
        """Of the file's text. `key` is the setting to blame when it cannot be read."""
        try:
            return hashlib.sha256(self.source.encode() if self.pickled else self.text()).hexdigest()[:12]
        except OSError as error:
            raise SettingError(key, f"{self.file} cannot be read: {error.strerror}.") from None


def _of_object(given: Any) -> Code:
    defined = getattr(given, "func", given)  # as in functools.partial
    defined = defined if inspect.isroutine(defined) or inspect.isclass(defined) else type(defined)
    try:
        pickled = cloudpickle.dumps(given)
    except Exception as error:
        raise ValueError(
            f"it cannot be sent to a worker process: {error}. Create that object inside it."
        ) from None
    try:
        file, source = inspect.getfile(defined), inspect.getsource(defined)
    except (OSError, TypeError):
        file = getattr(getattr(defined, "__code__", None), "co_filename", "?")
        source = digest_of_code(defined)
    bound_as = f"{defined.__qualname__}#{values}" if (values := digest_of_values(given)) else ""
    program = tuple(sys.argv), getattr(sys.modules["__main__"], "__file__", None)
    return Code(Path(file), defined.__name__, pickled, source, bound_as, digest_of_code(given), *program)


def _parse(given: Any) -> Code:
    if isinstance(given, Code):
        return given
    if callable(given) or hasattr(given, "build"):
        return _of_object(given)
    file, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"expected a Python file and a name in it, such as model.py:build; got {given!r}.")
    folder = given.folder if isinstance(given, Text) else Path.cwd()
    return Code((folder / Path(file).expanduser()).resolve(), name)


CodeName = Annotated[
    Code,
    PlainValidator(_parse),
    PlainSerializer(lambda code: code.name if code.pickled else f"{code.file}:{code.name}"),
    WithJsonSchema({"type": "string", "pattern": r"\.py:\w+$"}),
]

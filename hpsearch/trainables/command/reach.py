"""Refuses a search over a parameter that the program never gets, whose "best" value would be noise."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hpsearch.errors import SettingError
from hpsearch.spec.command import CommandLine
from hpsearch.spec.dimensions import Choice, Dimension
from hpsearch.spec.free_space import FreeSpace

PARAMS_VARIABLE = "HPSEARCH_PARAMS"
_BYTES_READ = 2**24


def refuse_unused_parameters(line: CommandLine, space: FreeSpace, search_path: str) -> None:
    used, known = line.placeholders(), [name for names in space.names() for name in names]

    def known_as(name: str) -> str:
        return max((each for each in known if f".{name}".endswith(f".{each}")), key=len, default=name)

    def is_used(name: str, dimension: Dimension) -> bool:
        """A choice also shows in which of its settings are passed."""
        branches = dimension.settings.items() if isinstance(dimension, Choice) else ()
        return known_as(name) in used or any(
            is_used(f"{name}.{value}.{key}", each)
            for value, nested in branches
            for key, each in nested.items()
        )

    unused = dict.fromkeys(
        known_as(name) for name, each in space.dimensions().items() if not is_used(name, each)
    )
    if unused and "args" not in used and not _mentions_variable(line, search_path):
        first = next(iter(unused))
        raise SettingError(
            ("command",),
            f"the space searches {', '.join(unused)}, which the program is never given. "
            f"Add --{first}={{{first}}}, or {{args}} for every parameter. If the program reads "
            f"{PARAMS_VARIABLE}, say so: name that variable in a comment of its script, "
            f"or start the command with: env READS={PARAMS_VARIABLE}",
        )


def _mentions_variable(line: CommandLine, search_path: str) -> bool:
    if any(PARAMS_VARIABLE in word for word in line.words):
        return True
    for path in _files_named(line, search_path):
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    if PARAMS_VARIABLE.encode() in file.read(_BYTES_READ):
                        return True
    return False


def _files_named(line: CommandLine, search_path: str) -> Iterator[Path]:
    """What each word could name: a file, a program, or a module for `python -m`. Also inside `sh -c`."""
    for word in {*line.words, *re.findall(r"[\w./-]+", " ".join(line.words))}:
        module = word.replace(".", "/").strip("/")
        yield from (line.folder / name for name in (word, f"{module}.py", f"{module}/__main__.py"))
        if program := shutil.which(word, path=search_path):
            yield Path(program)

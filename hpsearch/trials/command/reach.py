"""What can be seen to reach the program: its parameters, and the variables that its scripts mention."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hpsearch.base.errors import SettingError
from hpsearch.config.dimensions import Choice, Dimension
from hpsearch.config.free_space import FreeSpace
from hpsearch.trials.command.line import CommandLine

PARAMS_VARIABLE = "HPSEARCH_PARAMS"
VERTEX_FOLDERS = {
    "AIP_MODEL_DIR": "model",
    "AIP_CHECKPOINT_DIR": "checkpoints",
    "AIP_TENSORBOARD_LOG_DIR": "logs",
}
_BYTES_READ = 2**24


def refuse_unused_parameters(line: CommandLine, space: FreeSpace, search_path: str) -> None:
    """The "best" value of a parameter that the program never gets would be noise."""
    known = [name for names in space.names() for name in names]

    def known_as(name: str) -> str:
        return max((each for each in known if f".{name}".endswith(f".{each}")), key=len, default=name)

    def is_used(name: str, dimension: Dimension) -> bool:
        """A choice also shows in which of its settings are passed."""
        branches = dimension.settings.items() if isinstance(dimension, Choice) else ()
        return line.passes(known_as(name)) or any(
            is_used(f"{name}.{value}.{key}", each)
            for value, nested in branches
            for key, each in nested.items()
        )

    unused = dict.fromkeys(
        known_as(name) for name, each in space.dimensions().items() if not is_used(name, each)
    )
    if unused and not _mentioned([PARAMS_VARIABLE], line, _files_named(line, search_path)):
        first = next(iter(unused))
        raise SettingError(
            ("command",),
            f"the space searches {', '.join(unused)}, which the program is never given. "
            f"Add --{first}={{{first}}}, or {{args}} for every parameter. If the program takes a file of "
            f"settings, name that under `config`, and write {{config}} in its place. If the program reads "
            f"{PARAMS_VARIABLE}, say so: name that variable in a comment of its script, "
            f"or start the command with: env READS={PARAMS_VARIABLE}",
        )


def vertex_folders_used(line: CommandLine, search_path: str) -> list[str]:
    """Only these are made. Any other program may want an empty folder, or a `model` of its own in it."""
    return [VERTEX_FOLDERS[name] for name in _mentioned(VERTEX_FOLDERS, line, _code_of(line, search_path))]


def reads_with_omegaconf(line: CommandLine, search_path: str) -> bool:
    """Which resolves ${...} in a value. To any other reader, its escape would be part of the text."""
    return bool(_mentioned(["OmegaConf.load", "@hydra.main"], line, _code_of(line, search_path)))


def _code_of(line: CommandLine, search_path: str) -> set[Path]:
    scripts = list(_files_named(line, search_path))
    modules = {each for script in scripts if script.suffix == ".py" for each in script.parent.glob("*.py")}
    return {*scripts, *modules}


def _mentioned(variables: Collection[str], line: CommandLine, files: Iterable[Path]) -> set[str]:
    found = {name for name in variables if name in " ".join(line.words)}
    for path in files:
        with suppress(OSError), path.open("rb") as file:
            content = file.read(_BYTES_READ)
            found.update(name for name in variables if name.encode() in content)
    return found


def _files_named(line: CommandLine, search_path: str) -> Iterator[Path]:
    """What each word could name: a file, a program, or a module for `python -m`. Also inside `sh -c`."""
    for word in {*line.words, *re.findall(r"[\w./-]+", " ".join(line.words))}:
        module = word.replace(".", "/").strip("/")
        paths = (line.folder / name for name in (word, f"{module}.py", f"{module}/__main__.py"))
        yield from filter(os.path.isfile, paths)
        if program := shutil.which(word, path=search_path):
            yield Path(program)

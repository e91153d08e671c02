"""Finds the Python script in a command, and an interpreter that runs it as one plain process."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpsearch.trials.command.trainer import search_path

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_ENVIRONMENTS = {"env", "uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "mamba", "micromamba"}
"""They decide which packages the script finds, so the probe runs under them too."""
_WRAPPERS = {"nice", "nohup", "time", "timeout", "taskset", "numactl", "xvfb-run"}
_AROUND_PYTHON = {"mpirun", "mpiexec", "srun", "horovodrun"}
_LAUNCHERS = {"torchrun", "accelerate", "deepspeed"}
_LAUNCHER_MODULES = {"torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch"}


@dataclass(frozen=True)
class Script:
    interpreter: tuple[str, ...]
    target: tuple[str, ...]
    """A file, or `-m` and a module."""
    arguments_from: int
    """Where its own arguments start in the command."""
    has_ranks: bool = False

    def file(self, folder: Path) -> Path | None:
        """None for a module that is not in the folder."""
        module = self.target[-1].replace(".", "/")
        names = [f"{module}.py", f"{module}/__main__.py"] if self.target[1:] else self.target
        return next((folder / name for name in names if (folder / name).is_file()), None)


def script_in(words: Sequence[str], folder: Path) -> Script | None:
    names = [Path(word).name for word in words]
    at = 0
    if names[0] in _ENVIRONMENTS | _WRAPPERS | _AROUND_PYTHON:
        starts = (
            at
            for at, name in enumerate(names)
            if (_PYTHON.fullmatch(name) or name in _LAUNCHERS or name.endswith(".py"))
            and words[at - 1] not in ("--python", "--with", "-p", "--name")
        )
        if (at := next(starts, -1)) < 0:
            return None
    before = tuple(words[:at]) if names[0] in _ENVIRONMENTS else ()
    has_ranks = not _AROUND_PYTHON.isdisjoint(names[:at])
    if _PYTHON.fullmatch(names[at]):
        return _after_python(words, at, before, has_ranks)
    if before and names[0] != "env":
        path, interpreter = words[at], ("python",)
    else:
        program = folder / words[at] if "/" in words[at] else words[at]
        path = str(shutil.which(program, path=search_path(os.environ)) or "")
        if not path or not (interpreter := _interpreter_of(Path(path))):  # type: ignore[assignment]
            return None
    if names[at] in _LAUNCHERS:
        return _after_launcher(words, at + 1, before + interpreter)
    return Script(before + interpreter, (path,), at + 1, has_ranks)


def _after_python(words: Sequence[str], at: int, before: tuple[str, ...], has_ranks: bool) -> Script | None:
    end = at + 1
    while end < len(words) and words[end].startswith("-") and words[end] not in ("-m", "-c"):
        end += 2 if words[end] in ("-W", "-X") else 1
    interpreter, rest = (*before, *words[at:end]), words[end:]
    if not rest or rest[0] == "-c" or list(rest) == ["-m"]:
        return None
    if rest[0] == "-m" and rest[1] in _LAUNCHER_MODULES:
        return _after_launcher(words, end + 2, interpreter)
    target = tuple(rest[: 2 if rest[0] == "-m" else 1])
    return Script(interpreter, target, end + len(target), has_ranks)


def _after_launcher(words: Sequence[str], start: int, interpreter: tuple[str, ...]) -> Script | None:
    for at in range(start, len(words)):
        if words[at].endswith(".py"):
            return Script(interpreter, (words[at],), at + 1, has_ranks=True)
        if words[at - 1] in ("-m", "--module") and not words[at].startswith("-"):
            return Script(interpreter, ("-m", words[at]), at + 1, has_ranks=True)
    return None


def _interpreter_of(program: Path) -> tuple[str, ...]:
    """From its first line, or from the second where pip had to start a long path through `sh`."""
    with program.open("rb") as file:
        start = file.read(2000).decode(errors="replace")
    if found := re.match(r"#!(?:/bin/sh\n'''exec' (.*) \"\$0\".*|(.*))", start):
        words = shlex.split(found[1]) if found[1] else found[2].split()
        if any(_PYTHON.fullmatch(Path(word).name) for word in words):
            return tuple(words)
    return ()

"""`command`: a program's words, with placeholders for a trial's parameters. No shell ever reads them."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.config.section import Text

_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}
_BRACES = "Write {{ and }} for braces of its own."


@dataclass(frozen=True)
class CommandLine:
    words: tuple[str, ...]
    folder: Path
    """Where it runs."""
    seed_is_parameter: bool = False
    """Then {seed} is never the trial's seed, even in a trial that lacks the parameter."""

    def placeholders(self) -> set[str]:
        return {name for word in self.words for name in _names(word)}

    def check(self, always: Collection[str], sometimes: Collection[str]) -> None:
        """Refuses a placeholder that some trial could not fill, given the names that trials have."""
        known = [*always, *sometimes, "args", "trial_dir", "seed"]
        for word in self.words:
            for name in _names(word):
                if name not in known:
                    problem = (
                        f"{{{name}}} is not a parameter of the space. {did_you_mean(name, known)} {_BRACES}"
                    )
                elif name == "args" and word != "{args}":
                    problem = "{args} stands for several words, so it must be a word by itself."
                elif name in sometimes and not word.startswith("-"):
                    problem = (
                        f"not every trial has {name}. Write --option={{{name}}}, which the others leave out."
                    )
                else:
                    continue
                raise SettingError(("command",), problem)

    def arguments(self, params: Mapping[str, Any], trial_dir: Path, seed: int) -> list[str]:
        """An option is left out where the trial lacks its value, or that is None."""
        values = {"seed": None if self.seed_is_parameter else seed, **params, "trial_dir": str(trial_dir)}
        arguments = []
        for word in self.words:
            if word == "{args}":
                arguments += [
                    f"--{key}={_spelt(value)}" for key, value in params.items() if value is not None
                ]
            elif all(values.get(name) is not None for name in _names(word)) or not word.startswith("-"):
                parts = Formatter().parse(word)
                arguments.append("".join(a + (_spelt(values.get(b), c) if b else "") for a, b, c, _ in parts))
        return arguments


def _names(word: str) -> Iterator[str]:
    return (name for _, name, _, _ in Formatter().parse(word) if name is not None)


def _spelt(value: Any, form: str | None = None) -> str:
    try:
        if form and value is not None:
            return format(value, form)
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        )
    except (ValueError, TypeError) as error:
        raise SettingError(("command",), f'the format "{form}" does not fit {value!r}: {error}.') from None


def _parse(given: Any) -> CommandLine:
    if isinstance(given, CommandLine):
        return given
    if isinstance(given, str):
        try:
            words = shlex.split(given.replace("\\\n", " "))
        except ValueError as error:
            raise ValueError(f"{str(error).lower()}.") from None
        if found := _SHELL_WORDS.intersection(shlex.split(given, posix=False)):
            raise ValueError(f'no shell runs it, so "{min(found)}" would be an argument. Put it in a script.')
    elif isinstance(given, list | tuple) and all(
        isinstance(each, str | int | float | Path) for each in given
    ):
        words = [str(each) if isinstance(each, Path) else _spelt(each) for each in given]
    else:
        raise ValueError(
            'expected a line, or a list of words. In a list, put a placeholder in quotes: "{lr}".'
        )
    if not words or "\0" in "".join(words):
        raise ValueError("expected a program and its arguments, such as: python train.py {args}")
    for word in words:
        try:
            list(_names(word))
        except ValueError:
            raise ValueError(f'the braces in "{word}" do not match. {_BRACES}') from None
    first = given if isinstance(given, str) else given[0]
    return CommandLine(tuple(words), first.folder if isinstance(first, Text) else Path.cwd())


Words = Annotated[
    CommandLine,
    PlainValidator(_parse),
    PlainSerializer(lambda line: list(line.words)),
    WithJsonSchema({"type": ["string", "array"]}),
]

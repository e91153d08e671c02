"""`command`: a program's words, with placeholders for a trial's parameters. No shell ever reads them."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.trial_folder import OURS
from hpsearch.config.section import Text
from hpsearch.trials.command.config_file import ConfigFile
from hpsearch.trials.command.spelling import as_flag, as_override, spelt, without_interpolation

_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}
_BRACES = "Write {{ and }} for braces of its own."
_MANY_WORDS = ("args", "flags", "overrides")
_ASSIGNMENT = re.compile(r"\+{0,2}\w[\w./@-]*=")
_FOLDER = "{trial_dir}"


@dataclass(frozen=True)
class CommandLine:
    words: tuple[str, ...]
    folder: Path
    """Where it runs."""
    parameters: frozenset[str] = frozenset()
    """Of the space. One that is named `seed`, say, is what {seed} means, even in a trial that lacks it."""
    config: ConfigFile | None = None
    is_config_interpolated: bool = False
    """Whether the program reads it with OmegaConf."""

    def placeholders(self) -> set[str]:
        return {name for word in self.words for name in _names(word)}

    def uses(self, placeholder: str) -> bool:
        """One of ours, and not a parameter of that name."""
        return placeholder in self.placeholders() - self.parameters

    def passes(self, name: str) -> bool:
        """Whether the parameter reaches the program, through its words or the file that they name."""
        return name in self.placeholders() or self._is_in_config(name) or self._has_many_words

    def check(self, always: Collection[str], sometimes: Collection[str]) -> None:
        """Refuses a placeholder that some trial could not fill, given the names that trials have."""
        known = [*always, *sometimes, *_MANY_WORDS, "config", "trial_dir", "seed"]
        for word in self.words:
            for name in _names(word):
                if name not in known:
                    problem = (
                        f"{{{name}}} is not a parameter of the space. {did_you_mean(name, known)} {_BRACES}"
                    )
                elif name in _MANY_WORDS and self.uses(name) and word != f"{{{name}}}":
                    problem = f"{{{name}}} stands for several words, so it must be a word by itself."
                elif name in sometimes and not (word.startswith("-") or _ASSIGNMENT.match(word)):
                    problem = (
                        f"not every trial has {name}. Write --option={{{name}}}, which the others leave out."
                    )
                else:
                    continue
                raise SettingError(("command",), problem)
        if self.config:
            self._check_config(self.config, [*always, *sometimes])

    def arguments(self, params: Mapping[str, Any], trial_dir: Path, seed: int) -> list[str]:
        """An option or a key=value is left out where the trial lacks its value; an option also for None."""
        ours = {"seed": seed, "config": str(self.config_path(trial_dir)), "trial_dir": str(trial_dir)}
        values = {name: value for name, value in ours.items() if name not in self.parameters} | dict(params)
        rest = {
            name: value
            for name, value in _in_folder(params, trial_dir).items()
            if not (self._is_in_config(name) or self._has_own_option(name))
        }
        arguments, is_override = [], False
        for word in self.words:
            many = word[1:-1] if word == f"{{{word[1:-1]}}}" and self.uses(word[1:-1]) else None
            names, assigned = list(_names(word)), _ASSIGNMENT.match(word)
            if many == "args":
                arguments += [f"--{key}={spelt(value)}" for key, value in params.items() if value is not None]
            elif many == "flags":
                arguments += [each for key, value in rest.items() for each in as_flag(key, value)]
            elif many == "overrides":
                arguments += [f"{key}={as_override(value)}" for key, value in rest.items()]
            elif assigned and values.keys() >= set(names):
                arguments.append(assigned[0] + _filled(word[assigned.end() :], values, is_override))
            elif not assigned and (None not in map(values.get, names) or not word.startswith("-")):
                arguments.append(_filled(word, values))
            # Before the program, key=value sets a variable.
            is_override |= self.uses("overrides") and not assigned and word != "env"
        return arguments

    def config_path(self, trial_dir: Path) -> Path:
        """Its name keeps it out of `best/`, and from counting as something that the trial has saved."""
        return trial_dir / f"{OURS}config{self.config.path.suffix if self.config else '.json'}"

    def config_text(self, params: Mapping[str, Any], trial_dir: Path) -> str:
        values = _in_folder(params, trial_dir)
        values = without_interpolation(values) if self.is_config_interpolated else values
        try:
            return self.config.with_values(values) if self.config else json.dumps(values, indent=2) + "\n"
        except (ValueError, TypeError) as error:
            raise SettingError(("config",), f"a value cannot be written in this format: {error}.") from None

    def write_config(self, params: Mapping[str, Any], trial_dir: Path) -> None:
        if self.uses("config"):
            (path := self.config_path(trial_dir)).touch(0o600)  # It may hold secrets.
            path.write_text(self.config_text(params, trial_dir), "utf-8")

    def _is_in_config(self, name: str) -> bool:
        return name in self.config.paths if self.config else self.uses("config") and not self._has_many_words

    @property
    def _has_many_words(self) -> bool:
        return any(map(self.uses, _MANY_WORDS))

    def _has_own_option(self, name: str) -> bool:
        """As in --lr={lr:.3g} or optimizer.lr={lr}, but not --run-name={lr}."""
        key = "[-_]".join(map(re.escape, re.split("[-_]", name)))
        option = rf"\0(?:--?|\+*(?:[\w./]+\.)?){key}[=\0]\{{{re.escape(name)}[:}}]"
        return bool(re.search(option, "\0".join(self.words)))

    def _check_config(self, config: ConfigFile, names: Collection[str]) -> None:
        if not self.uses("config"):
            problem = "the command is never given it. Write {config} where it takes the file's path."
            raise SettingError(("config",), problem + " Rename the parameter config." * ("config" in names))
        for name in names:
            if path := config.paths.get(name):
                for outer in (each for each in names if each != name and each in config.paths):
                    if path[: len(config.paths[outer])] == config.paths[outer]:
                        raise SettingError(("space", name), f"it is a part of {outer}, which is set whole.")
            elif name not in self.placeholders() and ("." in name or not self._has_many_words):
                nested = [each for each in config.paths if each.endswith(f".{name}")]
                hint = did_you_mean(nested[0] if nested else name, config.paths, otherwise="It has")
                raise SettingError(("space", name), f'{config.path.name} has no "{name}". {hint}')


def _names(word: str) -> Iterator[str]:
    return (name for _, name, _, _ in Formatter().parse(word) if name is not None)


def _filled(word: str, values: Mapping[str, Any], is_override: bool = False) -> str:
    parts = list(Formatter().parse(word))
    if is_override and (names := list(_names(word))) and word == f"{{{names[0]}}}":
        return as_override(values[names[0]])
    text = "".join(a + (spelt(values.get(b), c) if b else "") for a, b, c, _ in parts)
    return as_override(text) if is_override and word.startswith(_FOLDER) else text


def _in_folder(params: Mapping[str, Any], trial_dir: Path) -> dict[str, Any]:
    """So that a setting which only a config file has can point into the trial's folder."""
    return {
        name: f"{trial_dir}{value.removeprefix(_FOLDER)}"
        if isinstance(value, str) and value.startswith(_FOLDER)
        else value
        for name, value in params.items()
    }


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
        words = [str(each) if isinstance(each, Path) else spelt(each) for each in given]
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

"""Decides what a script's first space file holds: the command, what is searched, and the objective."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hpsearch.base.errors import InputError
from hpsearch.base.objective import Direction
from hpsearch.trials.command.config_file import ConfigFile, read_config
from hpsearch.trials.command.line import CommandLine, Words
from hpsearch.trials.command.options.launch import Script, script_in
from hpsearch.trials.command.options.metrics import Reported, best_objective, direction_of_name, reported_in
from hpsearch.trials.command.options.reading import Option, Reading, options_in, read_options
from hpsearch.trials.command.options.usual import outputs_among, usual_search
from hpsearch.trials.command.reports.words import words_of

_CONFIG_OPTION = re.compile(r"(config|cfg|conf|hparams|params)([-_](file|path))?|c")
_DIRECTIONS: dict[str, Direction] = {"min": "minimize", "max": "maximize"}


@dataclass
class Draft:
    words: list[str]
    """With placeholders."""
    reading: Reading
    script: Script | None
    config: str | None = None
    searched: dict[str, dict[str, Any]] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)
    """Settings of the config file that point into the trial's folder."""
    others: list[Option] = field(default_factory=list)
    has_folder: bool = False
    """Whether the script is told to write in the trial's folder."""
    objective: Reported | None = None
    direction: Direction = "minimize"

    @property
    def is_ready(self) -> bool:
        return bool(self.searched and self.objective)


def draft_for(command: str, folder: Path, config: Path | None, objective: str | None) -> Draft:
    """`folder` is where the command runs."""
    words = _words_of(command)
    wanted = _objective_from(objective) if objective is not None else None
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder. The command runs in the space file's own.")
    script = script_in(words, folder)
    reading = read_options(script, words, folder)
    start = script.arguments_from if script else 1
    line = _Arguments(words[start:], reading.takes_the_rest)
    draft = Draft([], reading, script)
    file = _config_of(config, reading, folder)
    if file:
        _use_config(draft, line, file, folder)
    elif reading.parser == "Hydra":
        _use_overrides(draft, line)
    else:
        _use_options(draft, line, reading.options, is_by_name=False)
    needed = [each.spellings[-1] for each in reading.options if each.is_missing and not line.has(each)]
    if missing := [each for each in (*reading.missing, *needed) if each.lstrip("-") not in draft.searched]:
        raise InputError(f"--command: the script also needs {', '.join(missing)}. Add that to the line.")
    draft.words = [*map(_literal, words[:start]), *line.words()]
    _settle_objective(draft, wanted)
    return draft


def _literal(word: str) -> str:
    return word.replace("{", "{{").replace("}", "}}")


def _words_of(command: str) -> list[str]:
    try:
        line: CommandLine = TypeAdapter(Words).validate_python(_literal(command))
    except ValidationError as error:
        raise InputError(f"--command: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    words = [word.format() for word in line.words]
    return ["env", *words] if re.match(r"\w+=", words[0]) else words


class _Arguments:
    """The script's own, with some taken out and others added."""

    def __init__(self, given: list[str], takes_the_rest: bool) -> None:
        self.given, self._added, self._takes_the_rest = (
            list(map(_literal, given)),
            list[str](),
            takes_the_rest,
        )

    def has(self, option: Option) -> bool:
        return any(option.places_in(self.given + self._added))

    def is_added(self, option: Option) -> bool:
        """As Hydra's +key=value is."""
        return any(self.given[place][0].startswith("+") for place in option.places_in(self.given))

    def put(self, option: Option | None, *words: str) -> None:
        """In place of whatever gave the option."""
        for place in option.places_in(self.given) if option else ():
            del self.given[place]
        self._added += words

    def words(self) -> list[str]:
        at = 0 if self._takes_the_rest else [*self.given, "--"].index("--")
        return [*self.given[:at], *self._added, *self.given[at:]]


def _spelling(option: Option) -> str:
    return next(each for each in option.spellings if each.lstrip("-") == option.name)


def _sort(draft: Draft, options: list[Option]) -> tuple[list[Option], list[tuple[Option, str]]]:
    """Returns those that are searched, and those that say where to write."""
    outputs, searched = outputs_among(options), []
    for option in options:
        if found := usual_search(option, options):
            draft.searched[option.name] = found
            searched.append(option)
        elif option.name not in outputs:
            draft.others.append(option)
    draft.has_folder |= bool(outputs)
    return searched, [(each, outputs[each.name]) for each in options if each.name in outputs]


def _use_options(draft: Draft, line: _Arguments, options: list[Option], is_by_name: bool) -> None:
    searched, outputs = _sort(draft, options)
    for option, place in outputs:
        line.put(option, _spelling(option), place)
    for option in searched:
        is_named = is_by_name or not _spelling(option).startswith("--")
        line.put(option, *([_spelling(option), f"{{{option.name}}}"] if is_named else []))
    for option in options:
        if (option.name, option.value) == ("eval_strategy", "no") and not line.has(option):
            line.put(option, _spelling(option), "epoch")  # Else Hugging Face's Trainer reports no score.
            draft.others.remove(option)
    if not is_by_name:
        line.put(None, "{flags}")


def _use_overrides(draft: Draft, line: _Arguments) -> None:
    searched, outputs = _sort(draft, draft.reading.options)
    for option, place in [(Option("hydra.run.dir", None, "str"), "{trial_dir}"), *outputs]:
        line.put(option, f"{'++' * line.is_added(option)}{option.name}={place}")
    for option in searched:
        if not line.is_added(option):  # Without its +key=value, the key would not exist.
            line.put(option)
    line.put(None, "{overrides}")
    draft.has_folder = True


def _config_of(given: Path | None, reading: Reading, folder: Path) -> ConfigFile | None:
    if named := given or (reading.config and folder / reading.config):
        try:
            return read_config(named.absolute())
        except ValueError as error:
            raise InputError(f"--config: {error}") from None
    option = _config_option(reading)
    if not option or not isinstance(option.value, str) or reading.parser == "Hydra":
        return None
    try:
        file = read_config(folder / option.value)
    except ValueError:
        return None
    options = list(options_in(file.outline))
    return file if any(usual_search(each, options) for each in options) else None


def _config_option(reading: Reading) -> Option | None:
    return next(
        (each for each in reading.options if each.spellings and _CONFIG_OPTION.fullmatch(each.name)), None
    )


def _use_config(draft: Draft, line: _Arguments, file: ConfigFile, folder: Path) -> None:
    if draft.reading.parser == "Hydra":
        raise InputError(
            "--config: the script uses Hydra, which takes its values as overrides. Leave it out."
        )
    draft.config, option = os.path.relpath(file.path, folder), _config_option(draft.reading)
    paths = [word.rpartition("=")[2] for word in line.given]
    named = [
        at for at, path in enumerate(paths) if os.path.realpath(folder / path) == str(file.path.resolve())
    ]
    for at in named:
        line.given[at] = line.given[at].removesuffix(paths[at]) + "{config}"
    if not named and not option:
        raise InputError(
            f"--config: the command does not name {draft.config}. Write it where the script takes it."
        )
    if not named and option:
        line.put(option, _spelling(option), "{config}")

    def leaf(each: Option) -> tuple[str, ...]:
        return words_of(each.name.rpartition(".")[2])

    # An option that is given overrides the file, and the file overrides an option's default.
    settings = list(options_in(file.outline))
    given = {leaf(each) for each in draft.reading.options if line.has(each)}
    settings = [each for each in settings if leaf(each) not in given]
    draft.fixed = {each.name: place for each, place in _sort(draft, settings)[1]}
    in_file, listed = set(map(leaf, settings)), list(draft.others)
    options = [each for each in draft.reading.options if leaf(each) not in in_file]
    _use_options(draft, line, options, is_by_name=True)
    draft.others = listed


def _objective_from(given: str) -> tuple[str, Direction]:
    name, _, way = given.rpartition(":")
    if name and way in (*_DIRECTIONS, *_DIRECTIONS.values()):
        return name, _DIRECTIONS[way[:3]]
    if not (direction := direction_of_name(given)):
        raise InputError(f'--objective: say which way is better, as "{given}:min" or "{given}:max".')
    return given, direction


def _settle_objective(draft: Draft, wanted: tuple[str, Direction] | None) -> None:
    options = [*draft.reading.options, *draft.others]
    found = [
        each for each in reported_in(draft.reading.sources, options) if draft.has_folder or not each.files
    ]
    if wanted:
        name, draft.direction = wanted
        alike = [each for each in found if words_of(each.name) == words_of(name)]
        place = min(alike, key=lambda each: each.files is not None, default=Reported(name, ""))
        draft.objective = place._replace(name=name)
    elif best := best_objective(found, options):
        draft.objective, draft.direction = best, direction_of_name(best.name) or "minimize"

"""What a script's options are, as the probe or a file of settings tells."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError
from hpsearch.base.redaction import redacted
from hpsearch.config.contents import is_installed_file
from hpsearch.config.documents import parse_document
from hpsearch.config.program import Program
from hpsearch.trials.command.options.launch import Script
from hpsearch.trials.command.trainer import search_path

PROBE_SECONDS = 120.0
"""Enough to import a framework from a cold network disk."""
_PROBE = str(Path(__file__).with_name("probe.py"))
_PARSERS = re.compile(
    r"(?m)^\s*(?:import|from)\s[^#\n]*\b(?:\w*argparse|click|typer|hydra|tyro|fire|absl)\b"
    r"|ArgumentParser|parse_args|LightningCLI"
)
_SCALAR = re.compile(r"(?i)true|false|null|~|-?\.?\d[\d_]{0,20}\.?\d{0,20}(e[-+]?\d\d?)?")
_ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"} | {
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
}


@dataclass(frozen=True)
class Option:
    name: str
    """Without its dashes. In a tree of settings, its dotted path."""
    value: Any
    """What the script gets from the command as it is."""
    kind: str
    """The name of its type, or `flag`, `repeated`, `truthy` for argparse's `type=bool`, or `opaque`
    where no word is known that gives the value."""
    spellings: Sequence[str] = ()
    help: str = ""
    choices: Sequence[Any] = ()
    is_missing: bool = False
    """Required, and not in the command."""

    def places_in(self, words: Sequence[str]) -> Iterator[slice]:
        """Where it is given with a value, from the last place to the first."""
        for at, word in reversed(list(enumerate(words))):
            if word in self.spellings and at + 1 < len(words):
                yield slice(at, at + 2)
            elif "=" in word and word.partition("=")[0].lstrip("+") in (self.spellings or [self.name]):
                yield slice(at, at + 1)


@dataclass
class Reading:
    parser: str = ""
    """Empty if the options could not be read."""
    problem: str = ""
    """Why not."""
    options: list[Option] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """The positional arguments that the command lacks."""
    takes_the_rest: bool = False
    """Whether all after the first positional argument is taken as more of them."""
    config: str | None = None
    """A file that was read in place of options."""
    sources: list[Path] = field(default_factory=list)
    """The script, and the user's other modules."""


def read_options(script: Script | None, words: Sequence[str], folder: Path) -> Reading:
    if script is None:
        return Reading(problem="it is not a Python script")
    sources = list(Program.of_command(script.target, folder).scripts)
    if file := script.file(folder):
        sources = [file, *sources]
        texts = (each.read_text("utf-8", errors="replace") for each in sources)
        # Without a parser to stop it at, running it would be training it.
        if file.suffix == ".py" and not any(map(_PARSERS.search, texts)):
            return Reading(problem="it uses no parser of options that hpsearch knows", sources=sources)
    elif not script.target[1:]:
        raise InputError(f"--command: there is no {script.target[0]} in {folder}, where the command runs.")
    arguments = words[script.arguments_from :]
    answer = _ask_probe(script, arguments, folder)
    if refusal := answer.get("refusal"):
        raise InputError(f"--command: the script does not accept it: {redacted(refusal).rstrip('.')}.")
    packages = _packages_behind(script, file)
    for path in map(Path, answer.pop("files", ())):
        is_own = path.is_relative_to(folder) and not is_installed_file(str(path))
        if packages.intersection(path.parts[:-1]) or (is_own and "site-packages" not in path.parts):
            sources.append(path)
    options = [_as_given(Option(**each), arguments) for each in answer.pop("options", ())]
    options += options_in(answer.pop("tree", {}))
    return Reading(**answer, options=options, sources=list(dict.fromkeys(sources)))


def _packages_behind(script: Script, file: Path | None) -> set[str]:
    """An installed program only calls its package, which is where its metrics are reported."""
    if file is None:
        return {script.target[-1].partition(".")[0]}
    imported = re.findall(r"(?m)^(?:import|from) (\w+)", file.read_text("utf-8", errors="replace"))
    return set() if file.suffix else set(imported) - sys.stdlib_module_names


def options_in(tree: Mapping[str, Any], path: str = "") -> Iterator[Option]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from options_in(value, f"{path}{key}.")
            continue
        value = _typed(value)
        yield Option(f"{path}{key}", value, type(value).__name__)


def _typed(value: Any) -> Any:
    """The outline of a YAML file has each value as a text."""
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, str) and _SCALAR.fullmatch(value):
        return parse_document(value, "", Path()).value
    return json.loads(json.dumps(value, default=str))


def _as_given(option: Option, arguments: Sequence[str]) -> Option:
    """Some parsers tell only their defaults."""
    place = next(option.places_in(arguments), None)
    if place and option.kind in ("int", "float"):
        with suppress(ValueError):
            given = arguments[place][-1].rpartition("=")[2]
            return replace(option, value=int(given) if option.kind == "int" else float(given))
    return option


def _ask_probe(script: Script, arguments: Sequence[str], folder: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="hpsearch-probe-") as scratch:
        answer, log = Path(scratch, "answer.json"), Path(scratch, "log")
        variables = {**os.environ, **(_ONE_RANK if script.has_ranks else {})}
        variables |= {"PATH": search_path(os.environ), "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": scratch}
        variables["MPLCONFIGDIR"] = scratch
        line = [*script.interpreter, _PROBE, str(answer), *script.target, *arguments]
        with log.open("wb") as output:
            try:
                process = subprocess.Popen(
                    line,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=folder,
                    env=variables,
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"--command: {line[0]} cannot be run: {error.strerror}.") from None
        try:
            process.wait(PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            return {"problem": f"it had read no options after {PROBE_SECONDS:g} s"}
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        found: dict[str, Any] = (
            json.loads(answer.read_bytes())
            if answer.exists()
            else {"problem": f"{line[0]} ended with status {process.returncode}"}
        )
        if found.get("problem", "").startswith((line[0], "it exited")):
            last_words = log.read_bytes()[-400:].decode(errors="replace").split("\n")
            found["problem"] += f". It said: {' '.join(' '.join(last_words[-6:]).split()) or 'nothing'}"
        return found

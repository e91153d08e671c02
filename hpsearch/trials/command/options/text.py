"""A draft as the text of a space file, and as a few lines for the terminal."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from hpsearch.base.redaction import redacted
from hpsearch.config.study import DEFAULT_TRIALS
from hpsearch.config.writing import SCHEMA_LINE, as_yaml, study_name
from hpsearch.trials.command.options.draft import Draft
from hpsearch.trials.command.options.reading import Option
from hpsearch.trials.command.reports.words import ROLES, words_of

_WIDTH = 110
_MOST_LISTED = 300
_NO_FOLDER = (
    "No option for an output folder was found. If the script saves files, trials overwrite each other's."
)
_NO_OBJECTIVE = "Its source does not show which metric should rank the trials, so val_loss stands in for it."


def notes_on(draft: Draft) -> Iterator[str]:
    if not draft.reading.parser and not draft.config:
        yield f"The options could not be read, so this is a template: {_problem(draft)}."
    elif draft.searched:
        yield f"Searches {_printable(', '.join(draft.searched))}."
    else:
        yield "None of its options is one of the usual settings, so choose what to search."
    if not (objective := draft.objective):
        yield f"{_NO_OBJECTIVE} Name it with --objective, or in the file."
    else:
        yield _printable(f"Ranks by {objective.name} ({draft.direction}){_whence(draft)}.")
        if "test" in words_of(objective.name):
            yield "That is a test score. The winner's will be too good, so keep other rows for a final test."
        elif ROLES.isdisjoint(words_of(objective.name)) and objective.source:
            yield "If that is measured on the training rows, choose another with --objective."
    if redacted(draft.words) != draft.words:
        yield "The command that you gave holds a secret, and so does the file. Keep it private."
    if not draft.has_folder:
        yield _NO_FOLDER


def text_of(draft: Draft) -> str:
    objective = draft.objective
    name = study_name(Path(draft.script.target[-1]).name if draft.script else "")
    lines = [SCHEMA_LINE]
    if not draft.reading.parser and not draft.config:
        lines += _comment(f"This is a template. The options could not be read: {_problem(draft)}.")
        lines += _comment(
            "TODO: {flags} passes --name value. {args} passes --name=value, {overrides} name=value."
        )
    lines += [f"command: {_command(draft.words)}"]
    lines += (
        [] if draft.has_folder else _comment(f"{_NO_FOLDER} Each has a folder of its own, {{trial_dir}}.")
    )
    if draft.config:
        lines += [f"config: {as_yaml(draft.config)}  # each trial gets a copy, with its own values in it"]
    lines += [""]
    if objective:
        lines += _comment(f"The metric that ranks the trials{_whence(draft)}.")
    else:
        lines += _comment(f"TODO: {_NO_OBJECTIVE} `hpsearch check --try` lists the metrics that it prints.")
    ranked = {"name": objective.name if objective else "val_loss", "direction": draft.direction}
    lines += [f"objective: {as_yaml(ranked)}"]
    if objective and objective.files:
        lines += [f"reports: {as_yaml(objective.files)}"]
    elif not objective:
        lines += ['# reports: "{trial_dir}/**/metrics.csv"  # if it writes them to a file']
    lines += [
        "",
        "space:",
        *_space(draft),
        "",
        "study:",
        f"  name: {as_yaml(name)}  # the results go to runs/{name}",
    ]
    if draft.script and draft.script.has_ranks:
        lines += ["  workers: 1  # the launcher starts several processes, which take the GPUs and a port"]
    lines += [
        f"  # The search ends at the first of these limits. With neither, it runs {DEFAULT_TRIALS} trials.",
        "  # timeout: 2h",
        "  # trials: 200",
    ]
    return "\n".join(lines) + "\n"


def _space(draft: Draft) -> Iterator[str]:
    if draft.searched:
        yield "  # The first trial runs the defaults, which are the script's present settings."
    else:
        yield "  # TODO: give each setting to search a range or a list, like these:"
        yield "  # lr: {min: 1e-5, max: 1e-2, log: true}"
        yield "  # batch_size: [32, 64, 128]"
    for name, value in (draft.searched | draft.fixed).items():
        yield f"  {as_yaml(name)}: {as_yaml(value)}"
    if draft.others:
        yield "  # The others, as they are now. To search one, uncomment it and give it a range or a list."
    yield from map(_listed, draft.others[:_MOST_LISTED])
    if draft.others[_MOST_LISTED:]:
        yield f"  # ... and {len(draft.others) - _MOST_LISTED} more."


def _listed(option: Option) -> str:
    """Uncommenting it leaves the run as it is. So what cannot be passed is a comment twice over."""
    value, remark = option.value, redacted(option.help)
    if redacted(value, name=option.name) != value:
        return f"  # # {as_yaml(option.name)} is a secret, so its value is left out."
    if not option.spellings and ("${" in str(value) or value == "???"):
        return f"  # # {as_yaml(option.name)} is filled in by the script, from {as_yaml(value)}."
    if option.kind == "truthy":
        value = "1" if value else ""
        remark = 'type=bool takes any text for true, even "false". So search ["", "1"].'
    elif option.kind == "opaque":
        value, remark = None, f"null keeps {as_yaml(value)}. Write others as on the command line."
    elif option.spellings and not any(each.startswith("--") for each in option.spellings):
        remark = f"Also add {option.spellings[0]} {{{option.name}}} to the command."
    elif option.kind == "repeated":
        value, remark = None, "It takes several values, so write it in the command."
    elif option.kind == "bool" and option.spellings:
        value = str(value)  # It takes a word, where {flags} would pass a bare option or nothing.
    elif option.choices:
        remark = f"one of {as_yaml(redacted(list(option.choices), name=option.name))}"
    line = f"  # {as_yaml(option.name)}: {as_yaml({'values': [value]} if isinstance(value, list) else value)}"
    remark = textwrap.shorten(_printable(remark), max(_WIDTH - len(line) - 4, 75), placeholder=" ...")
    return f"{line}  # {remark}" if remark else line


def _command(words: list[str]) -> str:
    line = " ".join(word if re.fullmatch(r"[\w@%+=:,./{}-]+", word) else shlex.quote(word) for word in words)
    is_plain = re.fullmatch(r"[a-zA-Z./][\w@%+=,./{} -]* [\w@%+=,./{}-]+", line, re.ASCII)
    return line if is_plain else as_yaml(words if "\\\n" in line else line)


def _whence(draft: Draft) -> str:
    if not draft.objective or not draft.objective.source:
        return ""
    return f", which {draft.objective.source} {'writes to a file' if draft.objective.files else 'prints'}"


def _problem(draft: Draft) -> str:
    return _printable(redacted(draft.reading.problem))[:600]


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_printable(text), _WIDTH - 2, break_on_hyphens=False)]

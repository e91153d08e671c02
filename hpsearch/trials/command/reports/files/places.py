"""`reports.files`: which files those are, and what their paths say about the numbers in them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path, PurePosixPath

from hpsearch.base.trial import LOG_FILE
from hpsearch.base.trial_folder import OURS
from hpsearch.trials.command.reports.files.formats import SUFFIXES, parser_for
from hpsearch.trials.command.reports.files.records import Record
from hpsearch.trials.command.reports.words import PARTS, ROLES, TRAINING, words_of

FOLDER = "{trial_dir}"
MOST_NAMED = 3
"""Of the files that could not be read."""
_COUNTED = {"epoch": "epoch", "step": "step", "iter": "step", "checkpoint": "step"}


def checked_glob(given: str) -> str:
    first, *rest = PurePosixPath(given).parts or ("",)
    if first != FOLDER or ".." in rest:
        raise ValueError(
            f"trials would share this file, and could read each other's results. Have the program write "
            f'into {FOLDER}, and start the path with that, as in "{FOLDER}/{PurePosixPath(given).name}".'
        )
    if re.search(r"\{\w*\}", "/".join(rest)):
        raise ValueError(f"only {FOLDER} is filled in. Write * for a part of the path that varies.")
    if any("**" in part and part != "**" for part in rest):
        raise ValueError("** stands for any folders, so it must be alone between slashes, as in **/*.csv.")
    return given


def matching(globs: Sequence[str], folder: Path, *, of_any_format: bool = False) -> list[Path]:
    """The oldest first. A folder stands for the TensorBoard events under it."""
    found, changed_at = set[Path](), {}
    for glob in globs:
        with suppress(OSError):  # The program may remove a folder meanwhile.
            pattern = str(PurePosixPath(glob).relative_to(FOLDER))
            for path in [folder] if pattern == "." else folder.glob(pattern):
                found.update(path.rglob("*tfevents*") if path.is_dir() else [path])
    for path in found if of_any_format else filter(parser_for, found):
        with suppress(OSError, RuntimeError):
            # A link may lead to a file that other trials write too.
            is_own = (real := path.resolve()).is_relative_to(folder) and not path.name.startswith(OURS)
            if is_own and real != folder / LOG_FILE and real.is_file():
                changed_at[path] = real.stat().st_mtime_ns
    return sorted(changed_at, key=lambda path: (changed_at[path], len(str(path)), path))


def nothing_matches(globs: Sequence[str], folder: Path) -> str:
    others = [str(path.relative_to(folder)) for path in matching(globs, folder, of_any_format=True)]
    return (
        f"No file that can be read matches {' or '.join(globs)}. "
        f"Those are TensorBoard events, and files that end in {', '.join(SUFFIXES)}."
        + (f" The format of {' and '.join(others[:MOST_NAMED])} is none of these." if others else "")
    )


@lru_cache(1024)
def said_by(path: Path) -> Record:
    """As by validation/events, fold_1/results.json or checkpoint-500/results.json."""
    names = [words_of(each) for each in (*path.parent.parts, *[path.stem] * ("tfevents" not in path.name))]
    numbered = [pair for words in names for pair in pairwise(words) if pair[1].isdecimal()]
    # train_log.csv is the log of all the training, its validation included.
    roles = [word for words in names for word in words if word in (ROLES - TRAINING if words[1:] else ROLES)]
    return Record(
        {},
        {_COUNTED[word]: float(number) for word, number in numbered if word in _COUNTED and len(number) < 10},
        tuple(roles[-1:]),
        tuple(f"{word} {int(number)}" for word, number in numbered if word in PARTS),
    )

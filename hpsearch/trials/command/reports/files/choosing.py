"""Which of the numbers in files a metric's name means, by the rules for printed ones."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from hpsearch.trials.command.reports.files.records import HISTORY, Key
from hpsearch.trials.command.reports.kinds import Match, contenders, match_of
from hpsearch.trials.command.reports.lines import Reading
from hpsearch.trials.command.reports.words import ROLES, Words, words_of

_WAIT_SECONDS = 1.0
_MOST_SHOWN = 6


class Label(NamedTuple):
    key: Key
    tags: Words
    parts: Words

    def __str__(self) -> str:
        return " ".join((*self.parts, *self.tags, ".".join(self.key)))

    def match(self, name: str) -> Match | None:
        # The index of a list's item is no name.
        at = max((at for at, each in enumerate(self.key) if not each.isdigit()), default=0)
        near = words_of(" ".join((*self.key[:at], *self.key[at + 1 :])))
        reading = Reading(self.key[at], (words_of(self.key[at]),), near, self.tags, "", 0)
        # In history.loss, the first word only says how to read a list.
        names = dict.fromkeys((name, name.removeprefix(f"{HISTORY}."))) if reading.own[0] else ()
        return next(
            filter(None, (match_of(each, reading, str(self), self.parts, False) for each in names)), None
        )

    @property
    def unnumbered(self) -> "Label":
        """That of the list which it is an item of, or else itself."""
        return self._replace(key=tuple(each for each in self.key if not each.isdigit()))

    def within(self, tags: Words) -> "Label":
        """With the role that its file's path gives, unless it has its own."""
        has_role = not ROLES.isdisjoint((*self.tags, *words_of(" ".join(self.key))))
        return self if has_role else self._replace(tags=(*tags, *self.tags))


def meant_by(name: str, labels: Sequence[Label]) -> list[Label]:
    """It is ambiguous if there are several."""
    matches = {label: match for label in labels if (match := label.match(name))}
    plain = [each for each in matches.values() if not (each.is_remark or each.kind.is_fragment)]
    left = contenders([each for each in matches.values() if not (plain and each.is_remark)])
    meant = [label for label, match in matches.items() if match in left]
    if len({each.kind for each in left}) == 1:
        return [label for label in meant if name in (str(label), f"{HISTORY}.{label}")] or meant
    return meant


class Doubt:
    """Numbers that one name matches, though they are not the same thing."""

    def __init__(self, message: str) -> None:
        self._message, self._ends_at = message, time.monotonic() + _WAIT_SECONDS

    @property
    def is_fully_seen(self) -> bool:
        return time.monotonic() > self._ends_at

    def message(self) -> str:
        return self._message

    @classmethod
    def among(cls, name: str, meant: Sequence[Label], files: dict[Label, str]) -> "Doubt":
        direction = getattr(name, "direction", "minimize")
        whole = meant[0].unnumbered
        if all(whole == label.unnumbered != label and files[label].endswith(".json") for label in meant):
            return cls(
                f'"{name}" is a list in {files[meant[0]]}, which could hold epochs, folds or classes.\n'
                "  If it has a value for each epoch or step, say so:\n"
                f"      objective: {{name: {HISTORY}.{whole}, direction: {direction}}}\n"
                "  If not, have the program write one value, such as the mean, under a name of its own."
            )
        lines = [f'"{name}" matches different things in the files. Say which you mean.']
        for label in meant[:_MOST_SHOWN]:
            lines.append(f"  {label}, in {files[label]}")
            if meant_by(str(label), list(files)) == [label]:
                lines.append(f"      objective: {{name: {label}, direction: {direction}}}")
        return cls("\n".join(lines))

    @classmethod
    def between(cls, name: str, *values: tuple[str, str]) -> "Doubt":
        """Each value comes with its file."""
        advice = (
            "Name one file under `reports`, or write the overall value under a name of its own."
            if len({file for _, file in values}) > 1
            else "Have the program write each step once, when its value is final. If the two are different "
            "things, add a field that tells them apart, such as `split`, `fold` or `step`."
        )
        shown = "".join(f"  {value}, in {file}\n" for value, file in values)
        return cls(f'"{name}" has two values for one step.\n{shown}{advice}')

"""The errors that users are meant to read. Any other exception is a bug."""

from collections.abc import Iterable
from difflib import get_close_matches

KeyPath = tuple[str | int, ...]


class HpsearchError(Exception):
    """The base of every error that hpsearch raises on purpose."""


class InputError(HpsearchError):
    """The space file, the data or an argument is wrong. Exit status 2."""


class RunError(HpsearchError):
    """The input was right, but the run failed. Exit status 1."""


class DataWarning(UserWarning):
    """Something about the data that its owner should know, such as rows that were left out."""


class SettingError(InputError, ValueError):
    """One setting is wrong. `spec.origins` adds the file and line that set it.

    Inside a validator, `key` is relative to the value being validated.
    """

    def __init__(self, key: KeyPath, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        dotted = ".".join(part for part in self.key if isinstance(part, str))
        return f"{dotted}: {self.problem}" if dotted else self.problem


def did_you_mean(given: object, known: Iterable[str], *, otherwise: str = "The choices are") -> str:
    """A sentence that names the nearest known word, or lists them when none is near."""
    by_folded = {word.casefold(): word for word in known}
    if near := get_close_matches(str(given).casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[near[0]]}"?'
    words = list(by_folded.values())
    more = f" and {len(words) - 30} more" if len(words) > 30 else ""
    return f"{otherwise}: {', '.join(words[:30])}{more}."


def missing_extra(package: str, extra: str, needed_for: str) -> InputError:
    from hpsearch.base.distribution import own_name  # here, as importlib.metadata loads slowly

    advice = f'In your copy of hpsearch, run: pip install ".[{extra}]"'
    if own_name() == "hpsearch-core":  # It may have come from a URL. pip finds it among what is installed.
        advice = f'Run: pip install "hpsearch-core[{extra}]"'
    return InputError(f"{needed_for} needs {package}, which is not installed. {advice}")


def printable(text: str, limit: int = 60) -> str:
    """Text from the data, short and with nothing in it that a terminal would act on."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:limit])
    return shown + "..." * (len(text) > limit)


def quoted(text: object) -> str:
    return f'"{printable(str(text))}"'


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def listed(names: list[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more

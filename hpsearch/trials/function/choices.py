"""The scalars under which a study stores an objective's choices, which may be any objects."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum
from typing import Any

from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Scalar
from hpsearch.config.contents import ADDRESS

_LONGEST_LABEL = 1000
_SET = re.compile(r"\{([^{}:]+)\}")


def labelled(choices: Iterable[Any], name: str = "") -> dict[Scalar, Any]:
    """The same in every process. Those that would share a label, as 1 and 1.0 do, are numbered."""
    distinct = {}
    for choice in choices:
        is_plain = isinstance(scalar := _as_scalar(choice), Scalar)
        distinct[(type(scalar), scalar) if is_plain else id(choice)] = choice
    labels = [redacted(_label(choice), name=name) for choice in distinct.values()]
    uses, found = Counter(labels), {}
    for place, (label, choice) in enumerate(zip(labels, distinct.values(), strict=True), 1):
        found[label if uses[label] == 1 else f"{label} #{place}"] = choice
    return found


def labelled_by_release(choices: Iterable[Any]) -> dict[Scalar, Any]:
    """As 357a2f5 stored them: None as text, and of those that shared a name only the last."""
    return {
        choice if isinstance(choice, str | int | float) else _name(choice) or repr(choice): choice
        for choice in choices
    }


def _as_scalar(choice: Any) -> Any:
    """NumPy's scalars, and classes that derive from Python's, as Python's own."""
    if getattr(choice, "shape", None) == ():
        return choice.item()
    if isinstance(choice, Enum) and isinstance(choice, Scalar):
        return choice.value
    kind = next((each for each in (bool, int, float, str) if isinstance(choice, each)), None)
    return kind(choice) if kind else choice


def _name(choice: Any) -> str | None:
    return name if isinstance(name := getattr(choice, "__name__", None), str) else None


def _label(choice: Any) -> Scalar:
    if isinstance(scalar := _as_scalar(choice), Scalar):
        return scalar if scalar == scalar else "nan"
    text = repr(choice)
    if text.startswith("<") and not isinstance(choice, Enum):  # It has an address, or a running number.
        text = type(choice).__name__
    text = _SET.sub(lambda found: f"{{{', '.join(sorted(found[1].split(', ')))}}}", ADDRESS.sub("", text))
    return _name(choice) or text[:_LONGEST_LABEL]

"""What a line says besides its metrics: how far training is, which rank or fold speaks, and clutter.

Whatever is read is blanked out and not removed, so that each number stays at its place in the line.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from hpsearch.trials.command.reports.words import PARTS, UNITS, may_name, split_unit

NUMBER = r"[-+]?(?:(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:e[-+]?\d{1,4})?|nan|inf(?:inity)?)"
WRAPPED = re.compile(
    rf"""(?:\b(?:\w{{1,20}}\.)?(?:\w{{0,9}}(?:tensor|array)|b?float\d*|u?int\d+|decimal)\(\[{{0,3}} ?'?"""
    rf"""|<tf\.Tensor: [^<>]{{0,60}}numpy=|\[)"""
    rf"""({NUMBER})(?:'?\]{{0,3}}(?:, ?[a-z_]+=(?:[^()]|\([^()]*\)){{0,200}}?)?\)|[>\]])""",
    re.IGNORECASE,
)
"""As NumPy, PyTorch, JAX and TensorFlow print one number."""

_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3}){1,9}(?:\.\d{1,400})?"
_DECIMAL_COMMA = r"(?:[1-9]\d{0,2}(?:\.\d{3}){1,9}(?=,\d\d?\b)|\d{1,99}),\d{1,99}(?:e[-+]?\d{1,4})?"
_CURRENCY = "[$€£¥₹]"
WRITTEN = rf"[-+]?(?:{_CURRENCY} ?-?)?(?:{_THOUSANDS}|{_DECIMAL_COMMA}|(?![-+]){NUMBER})"
"""A number as it is written for people."""
NULL = r"(?:null|none|n/a)\b"
ODD = rf"[-+]?{_CURRENCY}?\.?\d(?:[\w.,:/]{{0,99}}\w)?"
"""Whatever else starts as a number does."""
_ALSO_NAMES = ("min", "second", "h", "k", "m", "g", "b")
_UNIT = "|".join(rf"{unit}(?! \w)" if unit in _ALSO_NAMES else unit for unit in UNITS)
_VALUE = re.compile(
    rf"(?P<number>{WRITTEN})(?: ?/ ?(?P<whole>{_THOUSANDS}|[1-9]\d{{0,99}}))?"
    rf"(?: ?(?P<unit>{_UNIT})(?![\w-]| ?[=:])|(?!\w|[.,:]\d| ?/ ?\d| (?:h|min|m) \d+ ?(?:s|sec|m|min)\b))",
    re.IGNORECASE,
)

_SMALL_STEPS = (
    "iter|iteration|it|batch|batch_idx|global_step|num_updates|updates?|samples|tokens|round|episode"
)
_COUNTER = re.compile(
    r"(?<![\w/.-])(?<!per )(?<!best )"
    rf"""(?P<name>epoch|step|{_SMALL_STEPS}|(?:local_|global_)?rank|{"|".join(PARTS)})"""
    r"""["']?[ =:#\[_-]{0,9}["']?(?P<number>\d{1,12}(?:,\d{3})*(?:\.\d{1,20})?(?:e[-+]?\d\d?)?)"""
    r"""(?![\w%]|\.\d| ?[MG]i?B)(?: ?(?:/|of) ?\d{1,12})?["'\]]?""",
    re.IGNORECASE,
)
_BOOSTING_ROUND = re.compile(r"(?:\[(\d{1,9})\]|(\d{1,9}):)\t")
_TQDM = r"(?<![\w.])\d{1,3}%\|[^|a-zA-Z.]{0,500}\|"
_BAR = re.compile(rf"{_TQDM}|[━█╸╺]|\[[=>.]{{5,200}}\]|[\d?] ?(?:it/s|s/it)\b|^ *\d+/\d+ - \d+s - ")
"""The last is Keras's `verbose=2`, which prints each bar's last state without the bar."""
_PROGRESS = re.compile(r"(?<![\w./])(?<!\d,)(?<![=:] )(?<![=:])(\d{1,12}) ?/ ?(\d{1,12})(?![\w./])")
_CLUTTER = re.compile(
    rf"{_TQDM}|(?<![\w.])\d{{1,2}}:\d\d(?::\d\d(?:[.,]\d{{1,9}})?)?"
    r"|(?<![\w./-])[\w./-]{1,200}\.(?:py|cc)\b(?::\d+)?"
)
_LOGGED_FUNCTION = re.compile(r"\| [\w.]{1,99}:[\w<>]{1,99}(:\d+) - ")


class Value(NamedTuple):
    printed: str
    number: str | None
    """As Python writes it. None if there is none, or it cannot be read."""
    unit: str = ""

    @property
    def is_null(self) -> bool:
        return bool(re.match(NULL, self.printed, re.IGNORECASE))

    def number_for(self, name: str) -> str | None:
        """In the unit that the name ends in. With none, only seconds and bytes are safe to compare."""
        if not self.unit or self.number is None:
            return self.number
        measure, size = UNITS[self.unit]
        if not (wanted := split_unit(name)[1]):
            return self.number if size == 1 else None
        wanted_measure, wanted_size = UNITS[wanted]
        return f"{float(self.number) * size / wanted_size:.15g}" if measure == wanted_measure else None


def value_at(text: str, at: int = 0) -> Value:
    if not (found := _VALUE.match(text, at)):
        return Value(re.split(r"(?<=\w)[,;\"')}\]]*(?:\s|$)|,\D", text[at : at + 100])[0], None)
    number = re.sub(f"{_CURRENCY} ?", "", found["number"])
    if "," in number and not re.fullmatch(f"[-+]*{_THOUSANDS}", number):
        number = number.replace(".", "").replace(",", ".")
    number = re.sub(r"^[-+](?=-)|,", "", number)
    if found["whole"]:
        number = repr(float(number) / float(found["whole"].replace(",", "")))
    return Value(found[0], number, (found["unit"] or "").casefold())


@dataclass
class Counters:
    steps: dict[str, str] = field(default_factory=dict)
    """As printed, under `epoch`, `step`, and `within` for whatever else counts up."""
    parts: dict[str, int] = field(default_factory=dict)
    progress: tuple[int, int] | None = None
    is_bar: bool = False

    @property
    def step(self) -> float | None:
        given = self.steps.get("step") or self.steps.get("epoch")
        return float(given) if given and float(given) < 2**31 else None

    @property
    def position(self) -> tuple[float, ...]:
        return tuple(float(self.steps[name]) for name in ("epoch", "step", "within") if name in self.steps)


def blanked(text: str, start: int, end: int, mark: str = "") -> str:
    return text[:start] + mark.ljust(end - start) + text[end:]


def take_counters(line: str, metrics: Collection[str] = ()) -> tuple[Counters, str]:
    """And the rest of the line. The words in `metrics` name metrics here, whatever they mostly mean."""
    counters = Counters(is_bar=bool(bar := _BAR.search(line)))
    if found := _BOOSTING_ROUND.match(line):
        counters.steps["step"], line = found[1] or found[2], blanked(line, *found.span())
    line = WRAPPED.sub(_unwrapped, line)
    if found := _LOGGED_FUNCTION.search(line):
        line = blanked(line, *found.span(1))

    def note(found: re.Match[str]) -> str:
        name, number = found["name"].lower(), found["number"].replace(",", "")
        is_part = (part := name.rpartition("_")[2]) in PARTS
        if name in metrics or (is_part and not number.isdigit()):
            return found[0]
        if is_part and not (bar and bar.start() < found.start()):
            counters.parts[part] = int(number)
        elif not is_part:
            counters.steps.setdefault(name if name in ("epoch", "step") else "within", number)
        return " " * len(found[0])

    def clear(found: re.Match[str]) -> str:
        is_a_value = ":" in found[0][:3] and _ends_in_a_label(line[: found.start()], metrics)
        return found[0] if is_a_value else "|".ljust(len(found[0]))

    line = _COUNTER.sub(note, _CLUTTER.sub(clear, line))
    if (found := _PROGRESS.search(line)) and not _ends_in_a_label(line[: found.start()], metrics):
        counters.progress, line = (int(found[1]), int(found[2])), blanked(line, *found.span(), "|")
        if not counters.is_bar:
            counters.steps.setdefault("within", found[1])
    return counters, line


def _ends_in_a_label(text: str, metrics: Collection[str]) -> bool:
    return text.rstrip().endswith((":", "=")) and may_name(text[-100:], metrics)


def _unwrapped(found: re.Match[str]) -> str:
    is_index = found[0][0] == "[" and found[1].isdigit()
    return found[0] if is_index else (" " * (found.start(1) - found.start()) + found[1]).ljust(len(found[0]))

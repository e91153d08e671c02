"""The settings that are usually worth a search, by their names, and a range around each one's default."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from hpsearch.trials.command.options.reading import Option
from hpsearch.trials.command.reports.words import words_of

Searched = dict[str, Any]
"""As the space file writes a parameter."""


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _around(value: float, factor: float, most: float = float("inf")) -> Searched | None:
    if value <= 0:
        return None
    return {
        "min": _rounded(value / factor),
        "max": max(min(_rounded(value * factor), most), value),
        "log": True,
    }


def _decay(value: float) -> Searched | None:
    return _around(value, 10, most=1) if value else {"values": [0.0, 1e-5, 1e-4, 1e-3, 1e-2]}


def _dropout(value: float) -> Searched | None:
    if not 0 <= value < 0.9:
        return None
    return {"min": max(0.0, _rounded(value - 0.2)), "max": min(0.9, _rounded(max(value + 0.2, 0.3)))}


def _momentum(value: float) -> Searched | None:
    return {"min": min(0.5, value), "max": max(0.99, value)} if 0 < value < 1 else None


def _halved_and_doubled(value: float) -> Searched | None:
    if not isinstance(value, int) or value < 1:
        return None
    return {"values": [value // 2] * (value % 2 == 0) + [value, value * 2]}


class _Usual(NamedTuple):
    names: str
    """A pattern for the words of a name, with a space between them."""
    around: Callable[[Any], Searched | None]
    typical: float | None = None
    """For a required option, which has no default."""


_WIDTHS = (
    r"((n|num) )?hidden( (size|dim|units|channels|features))?|n?hid|(mlp |model |net )?width"
    r"|(n|num) units|units|d model|n embd|emsize|(embed|embedding|emb) (dim|size)|(lin|fc|layer) \d size"
)
_USUAL = (
    _Usual(
        r"((base|init|initial|max|peak|actor|critic|policy|q|head|backbone|encoder|decoder) )?"
        r"(lr|learning ?rate)",
        lambda value: _around(value, 10),
        1e-3,
    ),
    _Usual(r"weight ?decay|wd|wdecay|l 2( reg)?", _decay, 1e-4),
    _Usual(
        r"((hidden|attention|attn|embed|emb|input|resid|classifier|mlp|head) )?"
        r"(dropout|drop out)( (rate|prob|p))?"
        r"|drop( (rate|prob))?|p drop",
        _dropout,
        0.1,
    ),
    _Usual(r"(sgd )?momentum", _momentum, 0.9),
    _Usual(
        r"(per (device|gpu) )?(train )?batch ?size( per (device|gpu))?( train)?|bs", _halved_and_doubled, 32
    ),
    _Usual(_WIDTHS, _halved_and_doubled),
)
_OF_SOMETHING_ELSE = {
    "eval",
    "val",
    "valid",
    "validation",
    "test",
    "scheduler",
    "callbacks",
    "ema",
    "bn",
    "norm",
}
_OUTPUTS = (
    r"(out|output|outputs)( ?(dir|directory|folder|root))?",
    r"(save|saving|result|results|run|runs|work|exp|experiment|job|checkpoint|checkpoints|ckpt) ?"
    r"(dir|directory|folder|root)|default root dir|outf",
    r"(log|logs|logging|tensorboard|tb) ?(dir|directory|folder)|logs",
)
_OUTPUT_FILES = r"(out|output|save|results?|metrics)( (path|file|model|to))?"


def _words(option: Option) -> str:
    return " ".join(words_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", option.name.rpartition(".")[2])))


def usual_search(option: Option, others: Sequence[Option]) -> Searched | None:
    """With the option's present value as the default."""
    usual = next((each for each in _USUAL if re.fullmatch(each.names, _words(option))), None)
    if (
        not usual
        or option.choices
        or _OF_SOMETHING_ELSE.intersection(words_of(option.name.rpartition(".")[0]))
    ):
        return None
    value = usual.typical if option.is_missing else option.value
    if not (option.is_missing or option.kind in ("int", "float")) or not isinstance(value, int | float):
        return None
    if usual.around is _momentum and any(map(_is_adam, others)):
        return None
    is_whole = usual.around is _halved_and_doubled
    if is_whole and usual.names == _WIDTHS and not _may_change_width(option, others):
        return None
    if option.kind == "int" and option.spellings and not is_whole:  # The parser would refuse a fraction.
        return None
    value = value if is_whole else float(value)
    searched = usual.around(value)
    return searched and searched | {"default": value}


def _is_adam(option: Option) -> bool:
    return bool(re.fullmatch(r"opt|optim|optimizer", _words(option))) and "adam" in str(option.value).lower()


def _may_change_width(option: Option, others: Sequence[Option]) -> bool:
    """A width must stay a multiple of the number of heads, and one beside a height is an image's."""
    for other in others:
        if re.fullmatch(r"((n|num) ?)?(attention )?heads?", _words(other)) and isinstance(other.value, int):
            if not isinstance(option.value, int) or option.value % (2 * other.value or 1):
                return False
        elif _words(option) == "width" and _words(other) == "height":
            return False
    return True


def outputs_among(options: Iterable[Option]) -> dict[str, str]:
    """What each option that says where the script writes is set to, by its name."""
    found = {}
    for option in options:
        value = option.value if isinstance(option.value, str) else ""
        if option.kind not in ("str", "NoneType") or "${" in value or option.choices:
            continue
        file = re.search(r"[\w-][\w.-]*\.[a-z]\w{0,10}$", value)
        if file and re.fullmatch(_OUTPUT_FILES, _words(option)):
            found[option.name] = f"{{trial_dir}}/{file[0]}"
        elif any(re.fullmatch(each, _words(option)) for each in (*_OUTPUTS, "(out|output|save) path")):
            found[option.name] = "{trial_dir}"
    return found

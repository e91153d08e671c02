"""Tells from a script's source which metric should rank the trials, and where it is reported."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from string import Formatter
from typing import NamedTuple

from hpsearch.base.objective import Direction
from hpsearch.trials.command.options.reading import Option
from hpsearch.trials.command.reports.lines import LineReader
from hpsearch.trials.command.reports.words import REMARKS, ROLES, TRAINING, VALIDATION, words_of

_LOWER = "loss nll ppl perplexity bpc rmse mse mae mape error err wer cer fid logloss"
_HIGHER = "accuracy acc f auc auroc map iou miou dice bleu rouge psnr ssim top score reward return returns r"
_DIRECTIONS: dict[str, Direction] = {
    **dict.fromkeys(_LOWER.split(), "minimize"),
    **dict.fromkeys(_HIGHER.split(), "maximize"),
}
"""The earlier is preferred."""
_NEED_A_ROLE = {"loss", "error", "err", "map", "top"}
"""Alone, these are mostly a training batch's, or no metric at all."""
_PRINTS = {"print", "info", "echo", "secho", "write", "print0", "master_print", "print_rank_0"}
_RESULTS = re.compile(
    r"(?:^|/)([\w-]*(?:result|metric|score|history|log|eval|summary)[\w-]*\.(?:jsonl?|csv))$"
)
_EVENTS = "{trial_dir}/**/events.out.tfevents.*"
_PHASE = re.compile(r"stage|split|phase|mode\b|prefix")
_COUNT = re.compile(r"epoch|step|iter|idx|len\(|rank|samples|^i\b")
_PERCENT = re.compile(r"%(?:\(\w+\))?[-+ 0#]*\d*(?:\.\d+)?([dfgesr])")


class Reported(NamedTuple):
    name: str
    source: str
    """The script's file and line."""
    files: str | None = None
    """None if it is printed."""

    @property
    def is_validation(self) -> bool:
        return not VALIDATION.isdisjoint(words_of(self.name))


def direction_of_name(name: str) -> Direction | None:
    """None for a name that is no known metric."""
    return _DIRECTIONS.get(_measure(name) or "")


def _measure(name: str) -> str | None:
    words = words_of(name)
    found = [
        word for word in words if word in _DIRECTIONS and (len(word) > 1 or re.search(rf"{word}\d", name))
    ]
    return min(found, key=list(_DIRECTIONS).index, default=None)


def best_objective(found: Sequence[Reported], options: Sequence[Option]) -> Reported | None:
    """A validation metric, best the one that the script watches; then a test metric; then any other."""
    watched = [
        words_of(each.value)
        for each in options
        if isinstance(each.value, str) and re.search(r"monitor|(optimized|eval).metric", each.name)
    ]

    def rank(each: Reported) -> tuple[bool | int, ...]:
        words = words_of(each.name)
        return (
            not each.is_validation,
            words not in watched,
            ROLES.isdisjoint(words),
            bool(REMARKS.intersection(words)),
            list(_DIRECTIONS).index(_measure(each.name) or ""),
            each.files is not None,
        )

    def may_rank(each: Reported) -> bool:
        words, measure = words_of(each.name), _measure(each.name)
        is_unclear = measure in _NEED_A_ROLE and ROLES.isdisjoint(words)
        return bool(measure) and TRAINING.isdisjoint(words) and not is_unclear

    return min(filter(may_rank, found), key=rank, default=None)


def reported_in(sources: Sequence[Path], options: Sequence[Option]) -> list[Reported]:
    trees = {}
    for path in sources:
        with suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trees[path] = ast.parse(path.read_bytes())
    everything = " ".join([*map(ast.unparse, trees.values()), *(str(each.value) for each in options)])
    found = []
    for path, tree in trees.items():
        nodes = sorted((each for each in ast.walk(tree) if hasattr(each, "lineno")), key=_line_of)
        texts = (text for each in nodes if (text := _rendered(each)))
        results = next((file[1] for text in texts if (file := _RESULTS.search(text))), None)
        for node in nodes:
            for name, files in _names_in(node, everything, options, results):
                found.append(Reported(name, f"{path.name}:{_line_of(node)}", files))
    return list({each[::2]: each for each in reversed(found)}.values())[::-1]


def _line_of(node: ast.AST) -> int:
    return int(getattr(node, "lineno", 0))


def _names_in(
    node: ast.AST, everything: str, options: Sequence[Option], results: str | None
) -> Iterator[tuple[str, str | None]]:
    if results and (keys := list(_keys_in(node))):
        yield from ((key, f"{{trial_dir}}/**/{results}") for key in keys)
    if not isinstance(node, ast.Call):
        return
    called = ast.unparse(node.func)
    last, first = called.rpartition(".")[2], next(iter(node.args), None)
    if called in ("self.log", "self.log_dict") and "Lightning" in everything and first:
        files = _lightning_files(everything)
        yield from ((name, files) for name in [_rendered(first), *_keys_in(first)] if name)
    elif last == "add_scalar" and first and (name := _rendered(first)):
        yield name, _EVENTS
    elif last.endswith("Trainer") and any(each.arg == "eval_dataset" for each in node.keywords):
        chosen = [each.value for each in options if words_of(each.name) == ("metric", "for", "best", "model")]
        chosen += re.findall(r"metric_for_best_model='(\w+)'", everything)
        yield "eval_" + str(next(filter(None, chosen), "loss")).removeprefix("eval_"), None
    elif last == "fit" and any(each.arg in ("validation_data", "validation_split") for each in node.keywords):
        yield "val_loss", None
    elif last in _PRINTS or last == "log":
        reader = LineReader(())
        for line in map(reader.read, _printed_by(node).splitlines()):
            if line.counters.progress and "epoch" in line.counters.steps:
                continue  # Part of the way through the rows, it is not yet the epoch's score.
            for each in line.readings:
                if _measure(each.name):
                    yield each.label, None
                elif subject := next(filter(_measure, map(" ".join, each.own)), None):
                    # As in "Accuracy on the test images: 55".
                    yield " ".join([*sorted(ROLES.intersection(each.words)), subject]), None


def _lightning_files(everything: str) -> str | None:
    """Lightning's default logger depends on what is installed, so with none named its bar is read."""
    if "CSVLogger" in everything:
        return "{trial_dir}/**/metrics.csv"
    return _EVENTS if "TensorBoardLogger" in everything else None


def _keys_in(node: ast.AST) -> Iterator[str]:
    keys: Sequence[ast.AST | None] = []
    if isinstance(node, ast.Dict):
        keys = node.keys
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        keys = [node.slice]
    elif isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        yield from (each.arg for each in node.keywords if each.arg)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".writerow") and node.args:
        keys = getattr(node.args[0], "elts", [])
    yield from (text for key in keys if key and (text := _rendered(key)))


def _printed_by(call: ast.Call) -> str:
    """A line like those that it prints."""
    first = _rendered(call.args[0]) if call.args else None
    if first and call.args[1:] and _PERCENT.search(first):
        return _with_percents(first, call.args[1:])
    mappings = [each for each in ast.walk(call) if isinstance(each, ast.Dict)]
    if mappings and not first and not ast.unparse(call.func).endswith("log"):
        return " ".join(f"{key}=0.25" for key in _keys_in(mappings[0]))
    return " ".join(_rendered(each) or _stand_in(each) for each in call.args)


def _rendered(node: ast.AST) -> str | None:
    """The text that it makes, with a likely value for each blank."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(_rendered(each) or _stand_in(getattr(each, "value", each)) for each in parts)
        case ast.BinOp(left, ast.Add(), right) if _rendered(left) or _rendered(right):
            return "".join(_rendered(each) or _stand_in(each) for each in (left, right))
        case ast.BinOp(left, ast.Mod(), right) if form := _rendered(left):
            return _with_percents(form, getattr(right, "elts", [right]))
        case ast.Call(ast.Attribute(left, "format"), given) if form := _rendered(left):
            values = map(_stand_in, given)
            with suppress(ValueError):
                return "".join(
                    text + ("" if name is None else _stand_in(name) if name else next(values, "0.25"))
                    for text, name, _, _ in Formatter().parse(form)
                )
    return None


def _with_percents(form: str, given: Sequence[ast.AST]) -> str:
    values = map(_stand_in, given)
    return _PERCENT.sub(lambda _: next(values, "0.25"), form)


def _stand_in(blank: ast.AST | str) -> str:
    source = blank if isinstance(blank, str) else ast.unparse(blank)
    if _measure(source):
        return "0.25"
    return "val" if _PHASE.search(source) else "1" if _COUNT.search(source) else "0.25"

"""The commands that use an exported model: predict and evaluate."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from typing import Annotated, Any

import typer

from hpsearch.base.errors import DataWarning, InputError
from hpsearch.cli.options import Json

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL_DIR", help="An exported model: <output>/best.")]
Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="Tables, or globs that match them.")]
ReadingSets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="data.KEY=VALUE", help="How to read DATA, such as data.date_order=dmy."),
]


def predict(
    model_dir: ModelFolder,
    data: Data,
    out: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="CSV, or NAME.parquet. Default: standard output."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy an input column in front of the predictions. Repeatable."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add base, and each column's contribution on top of it.")
    ] = False,
    sets: ReadingSets = None,
) -> None:
    """Write one prediction for each input row, in order."""
    from hpsearch.models.export.model import Model
    from hpsearch.tabular.data.writing import write_frames

    _refuse_replacing(data, out)
    with _interruptible(), only_data_warnings():
        model, options = Model(model_dir), _options(sets)
        write_frames(model.predict_batches(data, keep=keep or (), options=options, explain=explain), out)


def evaluate(
    model_dir: ModelFolder,
    data: Data,
    losses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write each row's loss, as CSV or NAME.parquet.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="OTHER_DIR", help="Compare with this model, on the same rows.")
    ] = None,
    sets: ReadingSets = None,
    as_json: Json = False,
) -> None:
    """Score the model on labelled rows."""
    from hpsearch.models.export.model import Model

    _refuse_replacing(data, losses)
    with _interruptible(), only_data_warnings():
        scores = Model(model_dir).evaluate(data, losses=losses, options=_options(sets), against=against)
    print(json.dumps(scores, indent=2) if as_json else _comparison(scores) if against else _listing(scores))


def _listing(scores: dict[str, float]) -> str:
    from hpsearch.reporting.listing import number

    return "\n".join(f"{name:<{max(9, *map(len, scores))}} {number(each)}" for name, each in scores.items())


def _comparison(scores: dict[str, dict[str, Any]]) -> str:
    from hpsearch.reporting.listing import number

    lines: list[tuple[str, ...]] = [("metric", "model", "against", "difference", "95% interval", "")]
    for name, each in scores.items():
        figures = (number(each[key]) for key in ("value", "against", "difference"))
        lines.append((name, *figures, " to ".join(map(number, each["interval"])), each["verdict"] or ""))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _options(sets: list[str] | None) -> dict[str, Any] | None:
    if not sets:
        return None
    from hpsearch.tabular.settings.reading import reading_options

    return reading_options(sets).model_dump(exclude_defaults=True)


def _refuse_replacing(data: list[str], out: Path | None) -> None:
    inputs = [*data, *(path for pattern in data for path in glob(pattern, recursive=True))]  # noqa: PTH207
    places = {Path(path).resolve() for path in inputs}
    if out and out.is_file() and (out.resolve() in places or out.parent.resolve() in places):
        raise InputError(f"{out}: this is an input, which the output would replace. Choose another name.")


@contextmanager
def _interruptible() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, which removes a half-written output."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


@contextmanager
def only_data_warnings() -> Iterator[None]:
    from hpsearch.models.export.native_logs import without_native_logs

    os.environ["KERAS_BACKEND"] = "tensorflow"
    with warnings.catch_warnings(record=True) as caught, without_native_logs():
        warnings.simplefilter("always", DataWarning)
        yield
    for message in dict.fromkeys(str(each.message) for each in caught if each.category is DataWarning):
        print(message, file=sys.stderr)

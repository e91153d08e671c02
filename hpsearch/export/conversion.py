"""Adds the formats that need a converter to a finished model folder.

Each is a job of its own, so that not even a crash in a converter's native code costs the other formats.
"""

import importlib
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hpsearch.data.examples import Examples
from hpsearch.errors import RunError, SettingError, missing_extra
from hpsearch.export.folder import INFO_FILE, read_folder, write_json


@dataclass(frozen=True)
class Converter:
    file_name: str
    module: str
    """Has `write(saved_model, path)` and `run(path, inputs)`."""
    packages: tuple[str, ...]


CONVERTERS = {
    "litert": Converter("model.tflite", "hpsearch.export.to_litert", ("ai_edge_litert",)),
    "onnx": Converter("model.onnx", "hpsearch.export.to_onnx", ("tf2onnx", "onnx", "onnxruntime")),
}


def require_converters(formats: Sequence[str]) -> None:
    for name in CONVERTERS.keys() & set(formats):
        for package in CONVERTERS[name].packages:
            if find_spec(package) is None:
                raise SettingError(("export", "formats"), str(missing_extra(package, name, name)))


def add_converted(
    folder: Path,
    info: dict[str, Any],
    formats: Sequence[str],
    sample: Examples,
    run_jobs: Callable[[list[Callable[[], None]]], object],
) -> dict[str, Any]:
    """Returns the new info.json, whose `failed_formats` says why a format is not there."""
    wanted = [name for name in CONVERTERS if name in formats]
    if not wanted:
        return info
    failed = {}
    for name in wanted:
        try:
            run_jobs([partial(convert, name, folder, sample)])
        except RunError as error:
            (folder / CONVERTERS[name].file_name).unlink(missing_ok=True)
            failed[name] = str(error)
    info = info | {"formats": [*info["formats"], *(name for name in wanted if name not in failed)]}
    info |= {"failed_formats": failed} if failed else {}
    write_json(folder / INFO_FILE, info)
    return info


def refuse_failed_formats(info: Mapping[str, Any], folder: Path) -> None:
    if failed := info.get("failed_formats"):
        causes = "".join(f"\n{name}: {cause}" for name, cause in failed.items())
        raise RunError(
            f"The model could not be converted to {' or '.join(failed)}. The study is saved, and {folder} "
            f"holds it as {', '.join(info['formats'])}. `hpsearch export` tries again.{causes}"
        )


def convert(name: str, folder: Path, sample: Examples) -> None:
    """In a worker: write the format, and compare it in its own runtime with the SavedModel."""
    import keras

    from hpsearch.export.formats import FORMATS
    from hpsearch.export.verification import verify, with_awkward_rows

    _, info, encoding = read_folder(folder)
    converter, path = importlib.import_module(CONVERTERS[name].module), folder / CONVERTERS[name].file_name
    inputs = {info["inputs"][column]: values for column, values in with_awkward_rows(sample.inputs).items()}
    source, scratch = FORMATS["saved_model"], Path(tempfile.mkdtemp())
    try:
        if not (saved_model := folder / source.file_name).exists():
            saved_model = scratch / source.file_name
            source.write(keras.saving.load_model(folder / FORMATS["keras"].file_name), saved_model)
        expected = encoding.label.scored(source.run(saved_model, inputs))
        converter.write(saved_model, path)
    finally:
        shutil.rmtree(scratch)
    # One row too, since a converter can fix the size of a batch by mistake.
    for rows in (slice(None), slice(1)):
        outputs = converter.run(path, {key: values[rows] for key, values in inputs.items()})
        verify(name, outputs, expected[rows], encoding.label)

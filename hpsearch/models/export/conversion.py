"""Adds the formats that need a converter to a finished model folder.

Each is a job of its own, so that not even a crash in a converter's native code costs the other formats.
"""

import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hpsearch.base.errors import RunError, SettingError, missing_extra
from hpsearch.models.export.folder import read_folder
from hpsearch.models.export.formats import FORMATS
from hpsearch.models.settings.model import ModelSettings
from hpsearch.storage.export_folder import INFO_FILE, write_json
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.examples import Examples

EXPECTED_FILE = "expected.npz"
"""The SavedModel's outputs for the sample, kept until the converters are done. It is slow to load again."""
_QUICK = "litert"
_MOST_COLUMNS = 200
"""Past this, converting would take seconds from the search."""


def converted(formats: Sequence[str]) -> list[str]:
    return [name for name, each in FORMATS.items() if each.converts_with and name in formats]


def optional_formats(settings: ModelSettings, encoding: Encoding) -> list[str]:
    """What `auto` adds where it can, so that predicting needs no TensorFlow. Not for a user's layers."""
    export, features = settings.export, encoding.features
    is_wanted = "auto" in export.formats and _QUICK not in export.formats and not settings.model
    is_possible = len(features) <= _MOST_COLUMNS and all(
        _QUICK not in each.refusing_formats for each in features
    )
    return [_QUICK] if is_wanted and is_possible else []


def require_converters(formats: Sequence[str]) -> None:
    for name in converted(formats):
        for package in FORMATS[name].converts_with:
            if find_spec(package) is None:
                raise SettingError(("export", "formats"), str(missing_extra(package, name, name)))


def add_converted(
    folder: Path,
    info: dict[str, Any],
    formats: Sequence[str],
    sample: Examples,
    run_jobs: Callable[[list[Callable[[], None]]], object],
    optional: Sequence[str] = (),
) -> dict[str, Any]:
    """Returns the new info.json. `failed_formats` says why a format is not there, or `skipped_formats`."""
    wanted, failed = converted(formats), {}
    for name in wanted:
        try:
            run_jobs([partial(convert, name, folder, sample)])
        except RunError as error:
            (folder / FORMATS[name].file_name).unlink(missing_ok=True)
            failed[name] = str(error)
    (folder / EXPECTED_FILE).unlink(missing_ok=True)
    if "saved_model" not in info["formats"]:  # It was written only for the converters.
        shutil.rmtree(folder / FORMATS["saved_model"].file_name, ignore_errors=True)
    info = info | {"formats": [*info["formats"], *(name for name in wanted if name not in failed)]}
    skipped = {name: failed.pop(name) for name in optional if name in failed}
    info |= {key: each for key, each in (("failed_formats", failed), ("skipped_formats", skipped)) if each}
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
    from hpsearch.models.export.arrays import convert_for_arrays
    from hpsearch.models.export.verification import verify, with_awkward_rows

    _, info, encoding = read_folder(folder)
    converter, path = FORMATS[name].module, folder / FORMATS[name].file_name
    saved_model = folder / FORMATS["saved_model"].file_name
    if not encoding.features:
        convert_for_arrays(name, saved_model, path)
        return
    inputs = {info["inputs"][column]: values for column, values in with_awkward_rows(sample.inputs).items()}
    expected = dict(np.load(folder / EXPECTED_FILE))
    converter.write(saved_model, path)
    # One row too, since a converter can fix the size of a batch by mistake.
    for rows in (slice(None), slice(1)):
        outputs = converter.run(path, {key: values[rows] for key, values in inputs.items()})
        verify(name, outputs, {key: each[rows] for key, each in expected.items()}, encoding.label)

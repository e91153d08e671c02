"""The versions of a served model, each loaded once and shared by all requests."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hpsearch.base.errors import InputError
from hpsearch.models.export import runtimes
from hpsearch.models.export.folder import read_folder
from hpsearch.models.server.protocol import PredictRequest, signature_def
from hpsearch.models.server.warning_log import WarningLog
from hpsearch.tabular.data.few_rows import Cells, FewRows
from hpsearch.tabular.data.readers.part import TablePart
from hpsearch.tabular.data.readers.records import from_objects


class Version:
    def __init__(self, folder: Path) -> None:
        folder, info, self._encoding = read_folder(folder)
        if not self._encoding.features:
            raise InputError(f"{folder}: the model takes arrays, and `serve` is for models of tables.")
        self._names: dict[str, str] = info["inputs"]
        self._log = WarningLog(str(folder))
        self._reader = FewRows(self._encoding)
        self._runner = runtimes.quickest_runner(folder, info["formats"], lambda: runtimes.load_keras(folder))
        missing = {
            self._names[each.column]: np.array([""], object)
            if each.is_text
            else np.full(1, np.nan, np.float32)
            for each in self._encoding.features
        }
        self.signature = signature_def(missing, runtimes.in_batches(self._runner, missing))

    def predict(self, body: bytes) -> dict[str, Any]:
        request = PredictRequest.parse(body, self._names)
        examples = self._reader.read(request.columns, partial(_part_without, request.columns))
        inputs = {self._names[column]: values for column, values in examples.inputs.items()}
        answer = request.answer(runtimes.in_batches(self._runner, inputs))
        for note in examples.notes:
            self._log.add("how cells were read", note)
        for drift in examples.drifts:
            if drift.is_notable:
                self._log.add(drift.key, str(drift))
        return answer | ({"warnings": warnings} if (warnings := examples.warnings) else {})


def _part_without(cells: Cells, names: Collection[str]) -> TablePart:
    columns = {column: from_objects(values) for column, values in cells.items() if column not in names}
    return TablePart("The request", columns, range(1, len(next(iter(cells.values()))) + 1))


def load_versions(folder: Path) -> dict[int, Version]:
    """A model's folder is version 1. As for TensorFlow Serving, it may instead hold numbered ones."""
    inside = [each for each in folder.glob("*/") if re.fullmatch(r"[0-9]+", each.name)]
    return {int(each.name): Version(each) for each in inside} or {1: Version(folder)}

"""An export as an MLflow model. It carries a copy of hpsearch."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from hpsearch.models.export.mlflow_signature import signature_of
from hpsearch.reporting.tracking.keys import fit_params


def log_model(client: Any, experiment: str, run: str, folder: Path, info: Mapping[str, Any]) -> str:
    """Returns the URI to load it by."""
    from mlflow import pyfunc
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model

    params, signature = fit_params(info.get("params", {})), signature_of(folder)
    model_id = client.create_logged_model(experiment, "model", run, params=params).model_id
    try:
        with tempfile.TemporaryDirectory() as scratch:
            pyfunc.save_model(
                path := f"{scratch}/model",
                loader_module="hpsearch.reporting.tracking.mlflow_model",
                data_path=str(folder),
                # With its own copy, the model reads rows as it was trained to, whatever is installed.
                code_paths=[str(Path(__file__).parents[2])],
                pip_requirements=_requirements(),
                mlflow_model=Model(run_id=run, model_id=model_id, signature=signature),
            )
            client.log_model_artifacts(model_id, path)
    except Exception:
        with suppress(Exception):  # The first error is the one to tell.
            client.delete_logged_model(model_id)
        raise
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run, [LoggedModelOutput(model_id, step=0)])
    return f"models:/{model_id}"


def _requirements() -> list[str]:
    needed = [line for line in metadata.requires("hpsearch") or () if ";" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in needed]
    return [f"{name}=={metadata.version(name)}" for name in names]


class PyfuncModel:
    def __init__(self, folder: str) -> None:
        from hpsearch.models.export.model import Model

        self._model = Model(folder)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """From a pandas frame of raw columns, or a loader's arrays, to the columns of `hpsearch predict`."""
        import pandas

        if "arrays" in self._model.info:
            return pandas.DataFrame({each.name: each.to_numpy() for each in self._model.predict(model_input)})
        frame = pandas.DataFrame(model_input)
        if len(frame) == 1 and all(isinstance(cell, list) for cell in frame.iloc[0]):
            frame = pandas.DataFrame(frame.iloc[0].to_dict())  # MLflow makes one row of lists of strings.
        columns = {column.name: column.to_numpy() for column in self._model.predict(frame)}
        return pandas.DataFrame(columns, index=frame.index)

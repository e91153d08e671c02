"""Models that have been logged to MLflow name this module as their loader, so it must stay here."""

import pkgutil
from typing import Any


def _load_pyfunc(path: str) -> Any:
    """MLflow calls this, by this name."""
    return pkgutil.resolve_name("hpsearch.models.export.mlflow_model:PyfuncModel")(path)

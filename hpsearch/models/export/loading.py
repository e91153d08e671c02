"""`hpsearch.load`. It is apart from `api`, whose Optuna takes as long to import as all that predicts."""

import os
from typing import TYPE_CHECKING

from hpsearch.config.kinds import require_packages

if TYPE_CHECKING:
    from hpsearch.models.export.model import Model


def load(model_dir: str | os.PathLike[str]) -> "Model":
    """Open an exported model: a `best/` folder, or the output folder that holds it."""
    require_packages("data")
    from hpsearch.models.export.model import Model

    return Model(model_dir)

"""How closely the exported formats agree, each in a process that cannot import hpsearch.

python -m benchmarks.formats MODEL_DIR DATA
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from hpsearch.models.export.folder import read_folder
from tests.data.tables import read_examples
from tests.export.standalone import outputs_of


def main() -> None:
    folder, info, encoding = read_folder(Path(sys.argv[1]))
    columns = read_examples(sys.argv[2:], encoding, labelled=False).inputs
    inputs = {info["inputs"][column]: values for column, values in columns.items()}
    key = "probabilities" if info["classes"] else "prediction"
    with tempfile.TemporaryDirectory() as scratch:
        outputs = {name: outputs_of(folder, name, inputs, Path(scratch))[key] for name in info["formats"]}
    expected = outputs.pop("keras")
    for name, got in outputs.items():
        worst = np.max(np.abs(got - expected) / np.maximum(np.abs(expected), np.finfo(np.float32).tiny))
        print(f"{name}: at most {worst:.1e} from keras, relative, over {len(got):,} rows")


if __name__ == "__main__":
    main()

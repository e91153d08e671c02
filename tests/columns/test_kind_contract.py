"""What every kind of column promises."""

from itertools import count

import keras
import numpy as np
import pytest

from hpsearch.models.built_in.mlp.input_layers import embed_inputs
from hpsearch.models.export.encoding_layers import EncodedColumns
from hpsearch.models.export.end_to_end import as_tensors
from hpsearch.models.export.verification import with_awkward_rows
from hpsearch.models.settings.space import Space
from hpsearch.networks.tensors import network_inputs
from hpsearch.tabular.columns.registry import KINDS
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.transform import encode_inputs
from tests.data.tables import load, read_examples, trips

TRIPS = trips()
CELLS = {"numeric": "price", "datetime": "start", "ordinal": "member", "one_hot": "town", "embedding": "zone"}
TRIPS["remark"] = [f"From {a}, zone {b}!" for a, b in zip(TRIPS["town"], TRIPS["zone"], strict=True)]
CELLS["text"] = CELLS["short_text"] = "remark"


@pytest.fixture(params=KINDS)
def name(request):
    return request.param


@pytest.fixture
def dataset(name, tmp_path):
    """Two columns of the kind, which go through its layers together."""
    cells = TRIPS[CELLS[name]]
    table = load(tmp_path, {"a": cells, "b": cells[::-1], "y": TRIPS["fare"]}, features={name: ["a", "b"]})
    return table.encode(tmp_path, ["robust"])


@pytest.fixture
def inputs(dataset):
    return read_examples(str(dataset.folder / "table.csv"), dataset.encoding, labelled=False).inputs


def test_it_is_the_kind_that_was_named_and_is_stored_whole(name, dataset):
    encoding = dataset.encoding
    assert {(type(each), each.kind) for each in encoding.features} == {(KINDS[name], name)}
    assert Encoding.model_validate_json(encoding.model_dump_json()) == encoding
    assert encoding.after(encoding) == encoding


def test_a_declared_column_is_never_left_out(name, tmp_path):
    columns = {"same": TRIPS[CELLS[name]][1:2] * 60, "empty": [None] * 60, "y": TRIPS["fare"]}
    table = load(tmp_path, columns, features={name: ["same", "empty"]})
    assert len(table.features) == 2
    assert np.isfinite(table.encode(tmp_path, ["robust"]).numbers("robust")).all()


def test_new_rows_are_encoded_as_the_training_rows_were(dataset, inputs):
    numbers, categories = encode_inputs(inputs, dataset.encoding, "robust")
    np.testing.assert_array_equal(numbers, dataset.numbers("robust"))
    np.testing.assert_array_equal(categories, dataset.categories())
    assert numbers.any() or categories.any()


def test_its_layers_give_what_its_arrays_do(dataset, inputs):
    encoding, inputs = dataset.encoding, with_awkward_rows(inputs)
    raw = {
        each.column: keras.Input((), dtype="string" if each.is_text else "float32", name=each.column)
        for each in encoding.features
    }
    served = keras.Model(raw, EncodedColumns(raw, encoding).network_inputs("robust"))(as_tensors(inputs))
    for key, array in zip(("numbers", "categories"), encode_inputs(inputs, encoding, "robust"), strict=True):
        np.testing.assert_allclose(served.get(key, array[:, :0]), array, atol=1e-5)


def test_its_size_is_known_before_it_is_built(dataset):
    encoding, config = dataset.encoding, Space(category_embedding=5).configure({})
    vector = embed_inputs(inputs := network_inputs(encoding), config, dataset, count())
    assert vector.shape[1] == encoding.number_count + sum(len(f.vector_names(5)) for f in encoding.features)
    weights = keras.Model(inputs, vector + 1).count_params()
    assert weights == sum(each.parameter_count(5) for each in encoding.features)
